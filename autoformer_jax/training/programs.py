"""The trainer's program on the devices, which runs that differ only in traced numbers share."""

import dataclasses
import functools
from typing import Any

from autoformer_jax.models import Model
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.sharding import AXIS, DeviceMesh
from autoformer_jax.training.step import make_dispatch, make_update

# All other settings of training reach the step as traced numbers, or never reach it.
_COMPILED_IN = (
    *("schedule", "optimizer", "clip_norm", "loss", "spectrum_weight", "average"),
    *("sign_flips", "batch_size", "microbatches", "remat"),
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
    step_config = TrainConfig(epochs=1, **{name: getattr(config, name) for name in _COMPILED_IN})
    settings = vars(model.config) | {"dropout": None}
    architecture = type(model), tuple(settings.items()), model.shapes
    program = _Program(model, architecture, step_config, mesh, has_members)
    # A user's code may read a variable that has changed since it was last traced.
    ours = model.config.is_built_in and not step_config.own_parts()
    return _cached_jit(program) if ours else _jit(program)


def has_large_arrays(model: Model) -> bool:
    """Says whether a network has a wide token for every step, as the paper's has."""
    config = model.config
    return getattr(config, "patch", 1) == 1 and getattr(config, "d_model", 0) >= 64


def _jit(program: _Program) -> Any:
    model, mesh, axis_name = program.model, program.mesh, None if program.has_members else AXIS

    def dispatch(state: Any, rows: Any, windows: Any, count: Any, traced: Any) -> Any:
        hyperparams, period = traced
        update = make_update(model, program.config, steps_per_epoch=period, axis_name=axis_name)
        return make_dispatch(update, model.shapes)(state, rows, windows, count, hyperparams)

    options: dict[str, Any] = {"donate": [0], "is_large": has_large_arrays(model)}
    if program.has_members:  # They never exchange a number, so neither do the devices.
        return mesh.jit_members(dispatch, stacked=(True, False, True, True, True), **options)
    return mesh.jit(dispatch, split=(False, False, True, False, False), **options)


_cached_jit = functools.lru_cache(maxsize=16)(_jit)
