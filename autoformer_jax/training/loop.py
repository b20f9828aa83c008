"""The training loop, as a generator that touches no file."""

import dataclasses
import math
from collections.abc import Iterator

import jax
import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.loader import batches_per_epoch, shuffled_origins
from autoformer_jax.errors import DivergenceError
from autoformer_jax.models import Autoformer
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.evaluation import model_errors
from autoformer_jax.training.optimizer import make_schedule
from autoformer_jax.training.progress import Progress
from autoformer_jax.training.state import Hyperparams, TrainState, with_params
from autoformer_jax.training.step import make_dispatch, make_update


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    """What one dispatch did.

    Attributes:
        state: The state after it. The next dispatch reuses its buffers, so copy it to keep it.
        progress: The step reached, and the validation MSE if it was measured there.
        last_step: The step at which the run ends, unless it stops early.
        epoch: The epoch that it belongs to, counted from 1.
        train_loss: The mean over its steps.
        learning_rate: That of its last step.
        checkpoint_due: Whether this state is one to save.
    """

    state: TrainState
    progress: Progress
    last_step: int
    epoch: int
    train_loss: float
    learning_rate: float
    checkpoint_due: bool


def run_steps(
    model: Autoformer, dataset: Dataset, config: TrainConfig, state: TrainState, progress: Progress
) -> Iterator[Report]:
    """Trains on from ``state``, which it consumes, and reports after each dispatch.

    Raises:
        DivergenceError: In place of a report on a state that is not finite.
    """
    splits = dataset.splits
    per_epoch = batches_per_epoch(len(splits.train), config.batch_size)
    loader = shuffled_origins(
        splits.train, batch_size=config.batch_size, epochs=config.epochs, seed=config.seed
    )
    last_step = min(len(loader), config.max_steps or len(loader))
    dispatch = make_dispatch(make_update(model, config, steps_per_epoch=per_epoch), dataset.shapes)
    schedule = jax.jit(make_schedule(config, per_epoch))
    hyperparams = Hyperparams.from_configs(model.config, config)

    while not progress.stop_reason(config, per_epoch):
        start = progress.step
        intervals = (config.steps_per_dispatch, config.checkpoint_every, per_epoch)
        stop = min(last_step, *((start // every + 1) * every for every in intervals))
        origins = np.zeros((config.steps_per_dispatch, config.batch_size), np.int32)
        origins[: stop - start] = [loader[step] for step in range(start, stop)]

        state, all_losses, finite = dispatch(
            state, dataset.series, jax.device_put(origins), stop - start, hyperparams
        )
        losses = np.asarray(all_losses)[: stop - start]
        if (bad := np.flatnonzero(~np.isfinite(losses))).size:
            raise DivergenceError(f"The loss turned {losses[bad[0]]} at step {start + bad[0] + 1}.")
        if not finite:
            raise DivergenceError(f"The weights are not finite after step {stop}.")

        epoch_ends, mse = stop % per_epoch == 0, None
        if epoch_ends or stop == last_step:
            trained = with_params(model, state.params)
            errors = model_errors(trained, dataset, splits.validation, config.batch_size)
            if not math.isfinite(mse := float(errors[0].mean())):
                raise DivergenceError(f"The validation MSE is {mse} after step {stop}.")
        progress = dataclasses.replace(progress, step=stop, validation_mse=mse)
        if epoch_ends:
            progress = progress.after_epoch()
        yield Report(
            state=state,
            progress=progress,
            last_step=last_step,
            epoch=start // per_epoch + 1,
            train_loss=float(losses.mean()),
            learning_rate=config.learning_rate * float(schedule(stop - 1)),
            checkpoint_due=mse is not None or stop % config.checkpoint_every == 0,
        )
