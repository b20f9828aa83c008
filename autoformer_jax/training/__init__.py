"""The parts of a training loop of your own: the update step, its state, a loss and scoring."""

# One compiled call takes several steps, reusing the state's buffers. `training/feeds.py` gives it
# its windows. A table's scaled rows go to the device once, grain yields only the rows at which
# windows start, and the call cuts them. A stream's windows are cut on the host.
#
# Settings that change shapes are static, in frozen configs. The learning rate, its schedule's
# length, weight decay and the dropout rate are traced, and in a sweep so are the model's `traced`
# settings that differ.
#
# One `Trainer` serves runs, sweeps and `Forecaster.fit`, and touches no file: it yields each
# dispatch, and `runs/` or `sweeps/` writes what is due. For one run it puts the step under
# `shard_map` over the batch, on one device too. For a sweep it puts it under `vmap`, and that under
# `shard_map` over the members.

from autoformer_jax.models.weights import buffers_of, params_of, with_params
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.objective import pinball_loss
from autoformer_jax.training.scores import score
from autoformer_jax.training.sharding import split_batch
from autoformer_jax.training.state import Hyperparams, TrainState, initial_state
from autoformer_jax.training.step import make_update
from autoformer_jax.training.trainer import Report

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
