"""Autoformer in JAX and Flax."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from autoformer_jax import (
        data,
        interop,
        layers,
        leaderboards,
        models,
        ops,
        runs,
        sweeps,
        training,
    )
    from autoformer_jax.analysis.changes import find_change
    from autoformer_jax.batch import Inputs, Outputs, Shapes
    from autoformer_jax.config_fields import traced
    from autoformer_jax.data import DataConfig
    from autoformer_jax.data.periods import find_periods
    from autoformer_jax.errors import DivergenceError, Stopped, UserError
    from autoformer_jax.forecaster import Backtest, Forecaster
    from autoformer_jax.models import Autoformer, AutoformerConfig
    from autoformer_jax.runs import Config
    from autoformer_jax.runs.sweep_config import Range, SweepConfig
    from autoformer_jax.training import TrainConfig

__all__ = [
    "Autoformer",
    "AutoformerConfig",
    "Backtest",
    "Config",
    "DataConfig",
    "DivergenceError",
    "Forecaster",
    "Inputs",
    "Outputs",
    "Range",
    "Shapes",
    "Stopped",
    "SweepConfig",
    "TrainConfig",
    "UserError",
    "data",
    "find_change",
    "find_periods",
    "interop",
    "layers",
    "leaderboards",
    "models",
    "ops",
    "runs",
    "sweeps",
    "traced",
    "training",
]

# Names are imported on first use, so that the command can set up Ctrl-C before JAX loads.
_HOMES = {
    "analysis.changes": ("find_change",),
    "data.periods": ("find_periods",),
    "batch": ("Inputs", "Outputs", "Shapes"),
    "config_fields": ("traced",),
    "data": ("DataConfig",),
    "errors": ("DivergenceError", "Stopped", "UserError"),
    "forecaster": ("Backtest", "Forecaster"),
    "models": ("Autoformer", "AutoformerConfig"),
    "runs": ("Config",),
    "runs.sweep_config": ("Range", "SweepConfig"),
    "training": ("TrainConfig",),
}

if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        if name in __all__:
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
