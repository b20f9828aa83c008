"""The update step, alone and several in a dispatch."""

import dataclasses
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
import optax
from jax import lax

from autoformer_jax.data.windows import Batch, Series, Shapes, cut_windows
from autoformer_jax.models import Autoformer
from autoformer_jax.training.config import Loss, TrainConfig
from autoformer_jax.training.optimizer import make_optimizer, make_schedule
from autoformer_jax.training.state import Hyperparams, Params, TrainState, with_params

Update = Callable[[TrainState, Batch, Hyperparams], tuple[TrainState, jax.Array]]
Dispatch = Callable[
    [TrainState, Series, jax.Array, int, Hyperparams], tuple[TrainState, jax.Array, jax.Array]
]


def mean_loss(forecast: jax.Array, target: jax.Array, kind: Loss) -> jax.Array:
    """The mean squared or absolute error. It refuses to broadcast."""
    chex.assert_equal_shape([forecast, target])
    error = forecast - target.astype(forecast.dtype)
    return jnp.mean(error**2 if kind == "mse" else jnp.abs(error))


def make_update(model: Autoformer, config: TrainConfig, *, steps_per_epoch: int) -> Update:
    """Returns the pure function ``(state, batch, hyperparams) -> (next state, loss)``.

    Args:
        model: Gives the architecture. The weights come from the state.
        config: Gives the loss, the schedule and the clipping.
        steps_per_epoch: The schedule's unit of time.
    """
    schedule = make_schedule(config, steps_per_epoch)

    def update(
        state: TrainState, batch: Batch, hyperparams: Hyperparams
    ) -> tuple[TrainState, jax.Array]:
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)

        def loss_at(params: Params) -> jax.Array:
            outputs = with_params(model, params)(
                batch.inputs, training=True, key=key, dropout=hyperparams.dropout
            )
            return mean_loss(outputs.forecast, batch.target, config.loss)

        loss, gradients = jax.value_and_grad(loss_at)(state.params)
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


def make_dispatch(update: Update, shapes: Shapes) -> Dispatch:
    """Compiles a run of steps that cuts its own windows and reuses the state's buffers.

    The result takes ``[most steps, batch]`` origins and the count of them to use. That count is
    traced, so the short run at an epoch's end compiles nothing new, and a step's result does not
    depend on where the runs divide. It returns the state, each step's loss, and whether the
    state is still finite.
    """

    def dispatch(
        state: TrainState, series: Series, origins: jax.Array, count: int, hyperparams: Hyperparams
    ) -> tuple[TrainState, jax.Array, jax.Array]:
        def one_step(i: int, carry: tuple[TrainState, jax.Array]) -> tuple[TrainState, jax.Array]:
            state, losses = carry
            state, loss = update(state, cut_windows(series, origins[i], shapes), hyperparams)
            return state, losses.at[i].set(loss.astype(losses.dtype))

        state, losses = lax.fori_loop(0, count, one_step, (state, jnp.zeros(len(origins))))
        finite = [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(state.params)]
        return state, losses, jnp.stack(finite).all()

    return jax.jit(dispatch, donate_argnums=0)
