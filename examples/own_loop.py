"""Two training loops of your own: plain optax under vmap, and the commands' step under pmap."""

import jax
import jax.numpy as jnp
import optax
from flax import nnx

import autoformer_jax as af
from autoformer_jax.training import params_of, with_params

dataset = af.data.load_dataset(af.DataConfig(name="sines", rows=1000, context=48, horizon=12))
loader = af.data.shuffled_origins(dataset.splits.train, batch_size=32, epochs=1, seed=0)
model = af.Autoformer(af.AutoformerConfig(patch=1), dataset.shapes, rngs=nnx.Rngs(0))
optimizer = optax.sgd(0.1, momentum=0.9)


# For a model with buffers, such as batch statistics, pass those to `with_params` too, and return
# `af.training.buffers_of` of the called model beside the loss.
def step(params, optimizer_state, window, batch, key):
    def loss_at(params):
        out = with_params(model, params)(batch.inputs, training=True, key=key, window=window)
        return optax.huber_loss(out.forecast, batch.target).mean()

    loss, gradients = jax.value_and_grad(loss_at)(params)
    changes, optimizer_state = optimizer.update(gradients, optimizer_state)
    return optax.apply_updates(params, changes), optimizer_state, loss


# The model's call also takes a traced `dropout`, `lags` and `settings`. To forecast, pass the same
# values again.
step_all = jax.jit(jax.vmap(step, in_axes=(0, 0, 0, None, None)))
windows = jnp.array([7, 25, 49])
params = jax.tree.map(lambda x: jnp.stack([x] * len(windows)), params_of(model))
optimizer_state = jax.vmap(optimizer.init)(params)
history = []
for i, origins in enumerate(loader):  # a grain data set of the rows at which forecasts start
    batch, key = dataset.windows(origins), jax.random.key(i)
    params, optimizer_state, losses = step_all(params, optimizer_state, windows, batch, key)
    history.append(losses)
print(history[0], history[-1])

# With an `axis_name`, each device takes the step that one would take with the whole batch. A step
# of your own gets that from `shard=af.ops.Shard(mask=..., axis_name=...)` in the model's call.
config, devices = af.TrainConfig(epochs=1), jax.local_device_count()
update = af.training.make_update(model, config, steps_per_epoch=len(loader), axis_name="devices")
update = jax.pmap(update, "devices", in_axes=(None, 0, None), out_axes=None)
hyperparams = af.training.Hyperparams.from_configs(model.config, config)

state = af.training.initial_state(model, seed=0)
for origins in loader:
    batch = af.training.split_batch(dataset.windows(origins), devices)
    state, loss = update(state, batch, hyperparams)

scores = af.training.score(with_params(model, state.params), dataset, dataset.splits.validation)
print(scores["mse"])
