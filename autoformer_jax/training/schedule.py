"""The host's side of a run: which windows come next, and what each dispatch came to."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from autoformer_jax.data.shuffling import shuffled_origins
from autoformer_jax.data.splits import Origins
from autoformer_jax.errors import DivergenceError
from autoformer_jax.training.config import Schedule, TrainConfig
from autoformer_jax.training.optimizer import make_schedule
from autoformer_jax.training.progress import Progress


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    """What one dispatch did.

    Attributes:
        progress: The step reached, and the validation MSE if it was measured there.
        metrics: Its line of metrics.jsonl.
        checkpoint_due: Whether this state is one to save.
    """

    progress: Progress
    metrics: dict[str, Any]
    checkpoint_due: bool


class StepSchedule:
    """The plan of one run, alone or in a sweep.

    Args:
        config: Its settings.
        origins: Those of the training windows.
        own_rows: Picks this process's rows from a batch of origins.
    """

    def __init__(
        self,
        config: TrainConfig,
        origins: Origins,
        own_rows: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> None:
        self.config = config
        self.per_epoch = config.epoch_length(len(origins))
        self._loader = shuffled_origins(
            origins,
            batch_size=config.batch_size,
            epochs=config.epochs,
            seed=config.seed,
            steps_per_epoch=config.steps_per_epoch,
        ).map(own_rows)
        self.last_step = min(len(self._loader), config.max_steps or len(self._loader))

    def next_origins(self, start: int) -> tuple[np.ndarray, int]:
        """The ``[batch, steps_per_dispatch]`` origins from ``start``, and the steps to take."""
        most = self.config.steps_per_dispatch
        intervals = (most, self.config.checkpoint_every, self.per_epoch)
        stop = min(self.last_step, *((start // every + 1) * every for every in intervals))
        origins = np.stack([self._loader[step] for step in range(start, stop)], axis=1)
        return np.pad(origins, [(0, 0), (0, most - (stop - start))]), stop - start

    def validates_at(self, step: int) -> bool:
        return step % self.per_epoch == 0 or step == self.last_step

    def report(
        self, before: Progress, losses: np.ndarray, finite: bool, validate: Callable[[], float]
    ) -> Report:
        """Takes stock after the steps that had these losses.

        Raises:
            DivergenceError: A loss, a weight or the validation MSE is not finite.
        """
        start, stop = before.step, before.step + len(losses)
        if (bad := np.flatnonzero(~np.isfinite(losses))).size:
            raise DivergenceError(f"The loss turned {losses[bad[0]]} at step {start + bad[0] + 1}.")
        if not finite:
            raise DivergenceError(f"The weights are not finite after step {stop}.")
        mse = validate() if self.validates_at(stop) else None
        if mse is not None and not math.isfinite(mse):
            raise DivergenceError(f"The validation MSE is {mse} after step {stop}.")

        progress = dataclasses.replace(before, step=stop, validation_mse=mse)
        share = _share(self.config.schedule, self.config.epochs, self.per_epoch, stop - 1)
        metrics = {
            "step": stop,
            "last_step": self.last_step,
            "epoch": start // self.per_epoch + 1,
            "train_loss": float(losses.mean(dtype=np.float64)),
            "learning_rate": self.config.learning_rate * float(share),
        }
        return Report(
            progress=progress.after_epoch() if stop % self.per_epoch == 0 else progress,
            metrics=metrics if mse is None else metrics | {"validation_mse": mse},
            checkpoint_due=mse is not None or stop % self.config.checkpoint_every == 0,
        )


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _share(schedule: Schedule, epochs: int, per_epoch: int, step: int) -> jax.Array:
    return make_schedule(TrainConfig(schedule=schedule, epochs=epochs), per_epoch)(step)
