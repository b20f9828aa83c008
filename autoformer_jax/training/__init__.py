"""The update step, the losses, and the scoring of a model."""

from autoformer_jax.models.weights import buffers_of, params_of, with_params
from autoformer_jax.training.callbacks import Report
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.evaluation import score
from autoformer_jax.training.objective import pinball_loss
from autoformer_jax.training.sharding import split_batch
from autoformer_jax.training.state import Hyperparams, TrainState, initial_state
from autoformer_jax.training.step import make_update

__all__ = [
    "Hyperparams",
    "Report",
    "TrainConfig",
    "TrainState",
    "buffers_of",
    "initial_state",
    "make_update",
    "params_of",
    "pinball_loss",
    "score",
    "split_batch",
    "with_params",
]
