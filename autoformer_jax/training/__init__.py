"""The update step, and the scoring of a model."""

from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.evaluation import score
from autoformer_jax.training.sharding import split_batch
from autoformer_jax.training.state import (
    Hyperparams,
    TrainState,
    initial_state,
    params_of,
    with_params,
)
from autoformer_jax.training.step import make_update

__all__ = [
    "Hyperparams",
    "TrainConfig",
    "TrainState",
    "initial_state",
    "make_update",
    "params_of",
    "score",
    "split_batch",
    "with_params",
]
