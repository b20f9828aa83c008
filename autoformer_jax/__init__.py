"""Autoformer in JAX and Flax."""

from autoformer_jax import data, interop, ops, runs, sweeps, training
from autoformer_jax.data import DataConfig, Inputs, Shapes
from autoformer_jax.errors import DivergenceError, Stopped, UserError
from autoformer_jax.models import Autoformer, AutoformerConfig, Outputs
from autoformer_jax.runs import Config
from autoformer_jax.runs.sweep_config import Range, SweepConfig
from autoformer_jax.training import TrainConfig

__all__ = [
    "Autoformer",
    "AutoformerConfig",
    "Config",
    "DataConfig",
    "DivergenceError",
    "Inputs",
    "Outputs",
    "Range",
    "Shapes",
    "Stopped",
    "SweepConfig",
    "TrainConfig",
    "UserError",
    "data",
    "interop",
    "ops",
    "runs",
    "sweeps",
    "training",
]
