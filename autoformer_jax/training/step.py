"""The update step, alone and several in a dispatch."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.flatten_util import ravel_pytree

from autoformer_jax import ops
from autoformer_jax.data.windows import Batch, Series, Shapes, cut_windows
from autoformer_jax.models import Model
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.losses import window_losses
from autoformer_jax.training.optimizer import make_optimizer, make_schedule
from autoformer_jax.training.sharding import padded
from autoformer_jax.training.state import Hyperparams, Params, TrainState, with_params

Update = Callable[[TrainState, Batch, Hyperparams], tuple[TrainState, jax.Array]]
Dispatch = Callable[
    [TrainState, Series, jax.Array, int, Hyperparams], tuple[TrainState, jax.Array, jax.Array]
]
# The loss and the count of windows, and the loss's gradient.
Sums = tuple[tuple[jax.Array, jax.Array], Params]

# The origin of a window that only fills a batch. No real one can be 0, for lack of history.
PADDING = 0


def make_update(
    model: Model, config: TrainConfig, *, steps_per_epoch: int, axis_name: str | None = None
) -> Update:
    """Returns the pure function ``(state, batch, hyperparams) -> (next state, loss)``.

    Args:
        model: Gives the architecture. The weights come from the state.
        config: Gives the loss, the schedule, the clipping and the options that save memory.
        steps_per_epoch: The schedule's unit of time.
        axis_name: The axis of `jax.pmap` or `jax.shard_map` over which the batch is split. Every
            device then takes the step that one device takes with the whole batch.
    """
    schedule = make_schedule(config, steps_per_epoch)

    def update(
        state: TrainState, batch: Batch, hyperparams: Hyperparams
    ) -> tuple[TrainState, jax.Array]:
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)

        def own_sums(params: Params, part: Batch, key: jax.Array) -> tuple[jax.Array, jax.Array]:
            shard = ops.Shard(mask=part.mask, axis_name=axis_name)
            outputs = with_params(model, params)(
                part.inputs,
                training=True,
                key=key,
                dropout=hyperparams.dropout,
                window=hyperparams.window,
                lags=hyperparams.lags,
                shard=shard,
                remat=config.remat,
            )
            losses = window_losses(
                outputs.forecast,
                part.target,
                config.loss,
                part.observed,
                spectrum_weight=config.spectrum_weight,
            )
            return shard.local_sum(losses), shard.local_sum(jnp.ones_like(losses))

        # Without this, shard_map adds up the gradient of weights that all devices share.
        params = lax.pcast(state.params, axis_name, to="varying") if axis_name else state.params
        sums_of = functools.partial(jax.value_and_grad(own_sums, has_aux=True), params)
        loss, gradients = _means(_accumulated(sums_of, batch, key, config.microbatches), axis_name)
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


def _accumulated(
    sums_of: Callable[[Batch, jax.Array], Sums], batch: Batch, key: jax.Array, parts: int
) -> Sums:
    """Deals the windows out like cards, so that the devices do not change who shares lags."""
    if parts == 1:
        return sums_of(batch, key)
    dealt = jax.tree.map(
        lambda x: x.reshape(len(x) // parts, parts, *x.shape[1:]), padded(batch, parts)
    )

    def part(i: jax.Array | int) -> Sums:
        return sums_of(jax.tree.map(lambda x: x[:, i], dealt), jax.random.fold_in(key, i))

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(part, 0))
    total: Sums = lax.fori_loop(0, parts, lambda i, s: jax.tree.map(jnp.add, s, part(i)), zeros)
    return total


def _means(sums: Sums, axis_name: str | None) -> tuple[jax.Array, Params]:
    """Of the whole batch: each device has differentiated its own sum, and the sums are added.

    A sum across devices inside the gradient would count once under `jax.shard_map`, and once for
    each device under `jax.pmap`.
    """
    if axis_name is not None:
        with jax.numpy_dtype_promotion("standard"):
            flat, unflatten = ravel_pytree(sums)  # One message, not one for each array.
        sums = unflatten(lax.psum(flat, axis_name))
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
