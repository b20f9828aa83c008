"""The update step, alone and several in a dispatch."""

import dataclasses
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.flatten_util import ravel_pytree

from autoformer_jax import ops
from autoformer_jax.data.windows import Batch, Series, Shapes, cut_windows
from autoformer_jax.models import Autoformer
from autoformer_jax.training.config import Loss, TrainConfig
from autoformer_jax.training.optimizer import make_optimizer, make_schedule
from autoformer_jax.training.state import Hyperparams, Params, TrainState, with_params

Update = Callable[[TrainState, Batch, Hyperparams], tuple[TrainState, jax.Array]]
Dispatch = Callable[
    [TrainState, Series, jax.Array, int, Hyperparams], tuple[TrainState, jax.Array, jax.Array]
]

# The origin of a window that only fills a batch. No real one can be 0, for lack of history.
PADDING = 0


def window_losses(
    forecast: jax.Array, target: jax.Array, kind: Loss, observed: jax.Array | None = None
) -> jax.Array:
    """``[batch]``: each window's mean squared or absolute error. It refuses to broadcast."""
    chex.assert_equal_shape([forecast, target])
    error = forecast - target.astype(forecast.dtype)
    losses = error**2 if kind == "mse" else jnp.abs(error)
    if observed is None:
        return losses.mean(axis=(1, 2))
    counts = jnp.maximum(observed.sum(axis=(1, 2)), 1).astype(losses.dtype)
    return losses.sum(axis=(1, 2), where=observed) / counts


def make_update(
    model: Autoformer, config: TrainConfig, *, steps_per_epoch: int, axis_name: str | None = None
) -> Update:
    """Returns the pure function ``(state, batch, hyperparams) -> (next state, loss)``.

    Args:
        model: Gives the architecture. The weights come from the state.
        config: Gives the loss, the schedule and the clipping.
        steps_per_epoch: The schedule's unit of time.
        axis_name: The axis of `jax.pmap` or `jax.shard_map` over which the batch is split. Every
            device then takes the step that one device takes with the whole batch.
    """
    schedule = make_schedule(config, steps_per_epoch)

    def update(
        state: TrainState, batch: Batch, hyperparams: Hyperparams
    ) -> tuple[TrainState, jax.Array]:
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)
        shard = ops.Shard(mask=batch.mask, axis_name=axis_name)

        def losses_at(params: Params) -> jax.Array:
            outputs = with_params(model, params)(
                batch.inputs,
                training=True,
                key=key,
                dropout=hyperparams.dropout,
                window=hyperparams.window,
                lags=hyperparams.lags,
                shard=shard,
            )
            return window_losses(outputs.forecast, batch.target, config.loss, batch.observed)

        loss, gradients = _mean_and_gradient(losses_at, state.params, shard)
        rate = schedule(state.step) * hyperparams.learning_rate
        optimizer = make_optimizer(rate, hyperparams.weight_decay, config.clip_norm)
        with jax.numpy_dtype_promotion("standard"):  # Optax raises a float to an integer power.
            changes, moments = optimizer.update(gradients, state.optimizer_state, state.params)
        return dataclasses.replace(
            state,
            step=state.step + 1,
            params=optax.apply_updates(state.params, changes),
            optimizer_state=moments,
        ), loss

    return update


def _mean_and_gradient(
    losses_at: Callable[[Params], jax.Array], params: Params, shard: ops.Shard
) -> tuple[jax.Array, Params]:
    """Of the whole batch: each device differentiates its own sum, and the sums are added.

    A sum across devices inside the gradient would count once under `jax.shard_map`, and once for
    each device under `jax.pmap`.
    """

    def own_sum(params: Params) -> tuple[jax.Array, jax.Array]:
        losses = losses_at(params)
        return shard.local_sum(losses), shard.local_sum(jnp.ones_like(losses))

    if shard.axis_name is not None:
        # Without this, shard_map adds up the gradient of weights that all devices share.
        params = lax.pcast(params, shard.axis_name, to="varying")
    sums = jax.value_and_grad(own_sum, has_aux=True)(params)
    if shard.axis_name is not None:
        with jax.numpy_dtype_promotion("standard"):
            flat, unflatten = ravel_pytree(sums)  # One message, not one for each array.
        sums = unflatten(shard.across_devices(flat))
    (total, count), gradients = sums
    return total / count, jax.tree.map(lambda x: x / count.astype(x.dtype), gradients)


def make_dispatch(update: Update, shapes: Shapes) -> Dispatch:
    """Returns a run of steps that cuts its own windows.

    It takes ``[batch, most steps]`` origins and the count of steps to take. That count is traced,
    so the short run at an epoch's end compiles nothing new, and a step's result does not depend
    on where the runs divide. It returns the state, each step's loss, and whether the state is
    still finite.
    """

    def dispatch(
        state: TrainState, series: Series, origins: jax.Array, count: int, hyperparams: Hyperparams
    ) -> tuple[TrainState, jax.Array, jax.Array]:
        def one_step(i: int, carry: tuple[TrainState, jax.Array]) -> tuple[TrainState, jax.Array]:
            state, losses = carry
            batch = cut_windows(series, origins[:, i], shapes)
            batch = dataclasses.replace(batch, mask=origins[:, i] != PADDING)
            state, loss = update(state, batch, hyperparams)
            return state, losses.at[i].set(loss.astype(losses.dtype))

        state, losses = lax.fori_loop(0, count, one_step, (state, jnp.zeros(origins.shape[1])))
        finite = [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(state.params)]
        return state, losses, jnp.stack(finite).all()

    return dispatch
