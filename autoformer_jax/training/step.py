"""The update step: alone, several in a dispatch, and as the program that runs share."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from autoformer_jax import ops
from autoformer_jax.batch import Batch, Shapes
from autoformer_jax.data.windows import ScaledRows, cut_windows
from autoformer_jax.errors import UserError
from autoformer_jax.models import Model
from autoformer_jax.models.weights import Params, buffers_of, with_params
from autoformer_jax.ops.precision import Work, full_precision
from autoformer_jax.ops.shard import on_each_part
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.objective import window_losses
from autoformer_jax.training.sharding import AXIS, DeviceMesh, padded
from autoformer_jax.training.state import (
    Hyperparams,
    TrainState,
    learning_rate_at,
    make_optimizer,
    with_current_rates,
    with_raw_keys,
    with_typed_keys,
)

Update = Callable[[TrainState, Batch, Hyperparams], tuple[TrainState, jax.Array]]
# The sum of the losses, the count of windows, and that sum's gradient.
Sums = tuple[jax.Array, jax.Array, Params]

# The origin of a window that only fills a batch. No real one can be 0, for lack of history.
PADDING = 0


def make_update(
    model: Model, config: TrainConfig, *, steps_per_epoch: ArrayLike, axis_name: str | None = None
) -> Update:
    """Returns the training step as a pure function, for a training loop of your own.

    Args:
        model: The model, which gives only the architecture. The weights and the buffers come from
            the state.
        config: The loss, the optimiser, the schedule and the options that save memory.
        steps_per_epoch: The number of steps in an epoch, which the learning rate schedule needs.
        axis_name: The axis of `jax.pmap` or `jax.shard_map` over which the batch is split. Every
            device then takes the same step as one device would with the whole batch. A batch that
            is sharded over a mesh needs no axis name.

    Returns:
        A function that takes ``(state, batch, hyperparams)``, and returns ``(state, loss)``.

    Example:
        >>> import jax
        >>> from flax import nnx
        >>> import autoformer_jax as af
        >>> dataset = af.data.load_dataset(af.DataConfig(rows=600, context=48, horizon=12))
        >>> model = af.models.DLinearConfig().build(dataset.shapes, rngs=nnx.Rngs(0))
        >>> config = af.TrainConfig(epochs=1)
        >>> update = jax.jit(af.training.make_update(model, config, steps_per_epoch=50))
        >>> hyperparams = af.training.Hyperparams.from_configs(model.config, config)
        >>> state, losses = af.training.initial_state(model), []
        >>> for batch in dataset.batches(batch_size=32)[:50]:
        ...     state, loss = update(state, batch, hyperparams)
        ...     losses.append(float(loss))
        >>> losses[-1] < losses[0]
        True
        >>> trained = af.training.with_params(model, state.params)
    """

    @full_precision()  # For the products in a user's loss, optimiser or gradient rule.
    def of_part(batch: Batch, shared: Any, devices: ops.Shard) -> tuple[None, Any]:
        (state, hyperparams), axis_name = shared, devices.axis_name
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)
        options = {name: getattr(hyperparams, name) for name in ("dropout", "window", "lags")}
        options |= {"settings": hyperparams.settings, "training": True, "remat": config.remat}
        # Without this, shard_map adds up the gradient of weights that all devices share.
        params, buffers = arrays = state.params, state.buffers
        if axis_name:
            params, buffers = lax.pcast(arrays, axis_name, to="varying")

        def sums_of(buffers: Params, part: Batch, key: jax.Array) -> tuple[Sums, Params]:
            shard = ops.Shard(mask=part.mask, axis_name=axis_name)
            part = _with_flips(part, key, shard) if config.sign_flips else part

            def total(params: Params) -> tuple[jax.Array, tuple[jax.Array, Params]]:
                current = with_params(model, params, buffers)
                outputs = current(part.inputs, key=key, shard=shard, **options)
                weight = config.spectrum_weight
                losses = window_losses(config.loss, outputs, part, spectrum_weight=weight)
                after = jax.tree.map(lambda x, y: x.astype(y.dtype), buffers_of(current), buffers)
                return shard.local_sum(losses), (shard.local_sum(jnp.ones_like(losses)), after)

            (loss, (count, after)), gradients = jax.value_and_grad(total, has_aux=True)(params)
            return (loss, count, gradients), after

        sums, buffers = _accumulated(sums_of, buffers, batch, key, config.microbatches)
        loss, gradients = _means(sums, axis_name)
        if axis_name:
            buffers = jax.tree.map(devices.agreed, state.buffers, buffers)
        rate = learning_rate_at(config, steps_per_epoch, state.step, hyperparams.learning_rate)
        optimizer = make_optimizer(config, rate, hyperparams.weight_decay)
        state = apply_gradients(config, optimizer, state, gradients, loss)
        return None, (dataclasses.replace(state, buffers=buffers), loss)

    def update(state: TrainState, batch: Batch, hyperparams: Hyperparams) -> Any:
        return on_each_part(of_part, batch, (state, hyperparams), ops.Shard(axis_name=axis_name))[1]

    return update


def _with_flips(batch: Batch, key: jax.Array, shard: ops.Shard) -> Batch:
    """Negates a random half of the windows: the same half, however many devices share them."""
    ones = jnp.ones((len(batch.target), 1, 1), batch.target.dtype)
    signs = ops.dropout(ones, jax.random.fold_in(key, 2**29), rate=0.5, part=shard.index()) - 1
    inputs = dataclasses.replace(batch.inputs, history=signs * batch.inputs.history)
    return dataclasses.replace(batch, inputs=inputs, target=signs * batch.target)


def apply_gradients(
    config: TrainConfig, optimizer: Any, state: TrainState, gradients: Params, loss: jax.Array
) -> TrainState:
    """Returns the state with the next weights, their average, and the optimiser's state."""
    moments, own = state.optimizer_state, not isinstance(config.optimizer, str)
    if own != ("own" in moments) or bool(config.average) != (state.average is not None):
        raise UserError("The state was made for another config. Pass config= to initial_state.")
    with jax.numpy_dtype_promotion("standard"):  # Optax raises a float to an integer power.
        if own:
            fresh = optimizer.init(state.params)
            moments = with_typed_keys(moments, fresh)
            moments = with_current_rates(moments, fresh) if callable(config.optimizer) else moments
        changes, moments = optimizer.update(gradients, moments, state.params, value=loss)
    step, params, average = state.step + 1, optax.apply_updates(state.params, changes), None
    if config.average:
        # The weights of the steps so far add up to 1, so the starting weights have no share.
        share = (1 - config.average) / -jnp.expm1(step.astype(float) * math.log(config.average))
        average = jax.tree.map(
            lambda a, x: a + share.astype(a.dtype) * (x - a), state.average, params
        )
    return dataclasses.replace(
        state, step=step, params=params, optimizer_state=with_raw_keys(moments), average=average
    )


def _accumulated(
    sums_of: Callable[[Params, Batch, jax.Array], tuple[Sums, Params]],
    buffers: Params,
    batch: Batch,
    key: jax.Array,
    parts: int,
) -> tuple[Sums, Params]:
    """Deals the windows out like cards, so that the devices do not change who shares lags."""
    if parts == 1:
        return sums_of(buffers, batch, key)
    dealt = jax.tree.map(
        lambda x: x.reshape(len(x) // parts, parts, *x.shape[1:]), padded(batch, parts)
    )

    @jax.jit  # So that the model is traced once, and not again for the shapes.
    def part(i: jax.Array, buffers: Params) -> tuple[Sums, Params]:
        return sums_of(buffers, jax.tree.map(lambda x: x[:, i], dealt), jax.random.fold_in(key, i))

    def add(i: jax.Array, carry: tuple[Sums, Params]) -> tuple[Sums, Params]:
        sums, buffers = part(i, carry[1])
        return jax.tree.map(jnp.add, carry[0], sums), buffers

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(part, 0, buffers)[0])
    total: tuple[Sums, Params] = lax.fori_loop(0, parts, add, (zeros, buffers))
    return total


def _means(sums: Sums, axis_name: str | tuple[str, ...] | None) -> tuple[jax.Array, Params]:
    """Returns the whole batch's loss and gradient, from each device's gradient of its own sum.

    A sum across devices inside the gradient would count once under `jax.shard_map`, and once for
    each device under `jax.pmap`.
    """
    if axis_name is not None:
        with jax.numpy_dtype_promotion("standard"):
            flat, unflatten = ravel_pytree(sums)  # One message, not one for each array.
        sums = unflatten(lax.psum(flat, axis_name))
    total, count, gradients = sums
    return total / count, jax.tree.map(lambda x: x / count.astype(x.dtype), gradients)


def make_dispatch(update: Update, shapes: Shapes) -> Callable[..., Any]:
    """Returns a function that takes several steps in one call.

    It takes the state; the rows and ``[batch, most steps]`` origins to cut from them, or else None
    and a `Batch` of ``[batch, most steps, ...]``; the count of steps; and the `Hyperparams`.
    That count is traced, so the short run at an epoch's end compiles nothing new, and a step's
    result does not depend on where the runs divide. It returns the state, each step's loss, and
    whether the weights are still finite.
    """

    def dispatch(
        state: TrainState, rows: ScaledRows | None, windows: Any, count: int, traced: Any
    ) -> Any:
        def one_step(i: int, carry: tuple[TrainState, jax.Array]) -> tuple[TrainState, jax.Array]:
            (state, losses), batch = carry, jax.tree.map(lambda x: x[:, i], windows)
            if rows is not None:
                batch = dataclasses.replace(cut_windows(rows, batch, shapes), mask=batch != PADDING)
            state, loss = update(state, batch, traced)
            return state, losses.at[i].set(loss.astype(losses.dtype))

        most = jax.tree.leaves(windows)[0].shape[1]
        state, losses = lax.fori_loop(0, count, one_step, (state, jnp.zeros(most)))
        finite = [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(state.params)]
        return state, losses, jnp.array(finite).all()

    return dispatch


# These settings reach the step as traced numbers, or never reach it. All others are compiled in.
_NOT_COMPILED = (
    *("learning_rate", "weight_decay", "select_by", "steps_per_epoch", "patience", "max_steps"),
    *("seed", "steps_per_dispatch", "checkpoint_every", "reader_processes"),
)


@dataclasses.dataclass(frozen=True)
class _Program:
    """All that the program depends on, apart from the shapes of its arguments."""

    model: Model = dataclasses.field(compare=False)
    architecture: Any
    config: TrainConfig
    mesh: DeviceMesh
    has_members: bool


def jitted_dispatch(
    model: Model, config: TrainConfig, mesh: DeviceMesh, *, has_members: bool
) -> Any:
    """Returns `make_dispatch`'s function for the mesh, with or without an axis of members.

    Its last argument is the pair of the `Hyperparams` and the `StepSchedule`'s ``period``.
    """
    defaults = {name: getattr(TrainConfig, name) for name in _NOT_COMPILED}
    step_config = dataclasses.replace(config, epochs=1, **defaults)
    settings = vars(model.config) | {"dropout": None}
    architecture = type(model), tuple(settings.items()), model.shapes
    program = _Program(model, architecture, step_config, mesh, has_members)
    # A user's code may read a variable that has changed since it was last traced.
    ours = model.config.is_built_in and not step_config.own_parts()
    return _cached_jit(program) if ours else _jit(program)


def work_of(model: Model) -> Work:
    """Says what its programs mostly do. Large is a wide token for every step."""
    config = model.config
    is_large = getattr(config, "patch", 1) == 1 and getattr(config, "d_model", 0) >= 64
    return "small" if config.works_by_series else "large" if is_large else "usual"


def _jit(program: _Program) -> Any:
    model, mesh, axis_name = program.model, program.mesh, None if program.has_members else AXIS

    def dispatch(state: Any, rows: Any, windows: Any, count: Any, traced: Any) -> Any:
        hyperparams, period = traced
        update = make_update(model, program.config, steps_per_epoch=period, axis_name=axis_name)
        return make_dispatch(update, model.shapes)(state, rows, windows, count, hyperparams)

    options: dict[str, Any] = {"donate": [0], "work": work_of(model)}
    if program.has_members:  # They never exchange a number, so neither do the devices.
        return mesh.jit_members(dispatch, stacked=(True, False, True, True, True), **options)
    return mesh.jit(dispatch, split=(False, False, True, False, False), **options)


_cached_jit = functools.lru_cache(maxsize=16)(_jit)
