"""The host's side of a run: how many steps come next, the best weights, and when to stop."""

import dataclasses
import functools
import math
import sys
from collections.abc import Callable

import jax
import numpy as np

from autoformer_jax.errors import DivergenceError
from autoformer_jax.messages import Metrics
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.evaluation import Validation
from autoformer_jax.training.state import learning_rate_at


@dataclasses.dataclass(frozen=True, kw_only=True)
class Progress:
    """Where a run stands. Each checkpoint stores one.

    Attributes:
        step: The count of steps taken.
        validation_score: What ``train.select_by`` gave at this step, if it was measured.
        validation_mse: The validation MSE there.
        best_step: The end of the epoch with the lowest score, once there is one.
        best_score: That score.
        best_mse: The validation MSE there.
        stale_epochs: The epochs that have ended since.
        stop_requested: Whether a callback has ended the run.
    """

    step: int = 0
    validation_score: float | None = None
    validation_mse: float | None = None
    best_step: int | None = None
    best_score: float | None = None
    best_mse: float | None = None
    stale_epochs: int = 0
    stop_requested: bool = False

    def after_epoch(self) -> "Progress":
        """Counts this step's score as that of an epoch's end.

        The measurement at ``max_steps`` in mid-epoch is not counted, so that a run which is
        continued from there ends as an unbroken one does.
        """
        if not self._beats_best:
            return dataclasses.replace(self, stale_epochs=self.stale_epochs + 1)
        score, mse = self.validation_score, self.validation_mse
        return dataclasses.replace(
            self, best_step=self.step, best_score=score, best_mse=mse, stale_epochs=0
        )

    @property
    def chosen_step(self) -> int:
        """The step whose weights stand for the run if it ends here."""
        return self.step if self.best_step is None or self._beats_best else self.best_step

    @property
    def chosen_score(self) -> float:
        """The score of those weights. It is infinite if none has been measured."""
        score = self.validation_score if self._beats_best else self.best_score
        return math.inf if score is None else score

    @property
    def chosen_mse(self) -> float | None:
        """The validation MSE of those weights, if it has been measured."""
        return self.validation_mse if self._beats_best else self.best_mse

    def stop_reason(self, config: TrainConfig, steps_per_epoch: int) -> str | None:
        """Returns the setting that ends the run here, or ``callback``, or None to go on."""
        reasons = {
            "epochs": self.step >= config.epochs * steps_per_epoch,
            "patience": self.stale_epochs >= (config.patience or math.inf),
            "callback": self.stop_requested,
            "max_steps": self.step >= (config.max_steps or math.inf),
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    @property
    def _beats_best(self) -> bool:
        best = math.inf if self.best_score is None else self.best_score
        return self.validation_score is not None and self.validation_score < best


_learning_rate_at = jax.jit(learning_rate_at, static_argnums=0)


class StepSchedule:
    """The plan of one run over so many training windows, alone or in a sweep."""

    def __init__(self, config: TrainConfig, windows: int) -> None:
        self.config, self.per_epoch = config, config.epoch_length(windows)
        self.last_step = min(config.epochs * self.per_epoch, config.max_steps or sys.maxsize)
        # The rate's schedule as one of a single epoch of this length, which the step takes traced.
        self.period = self.per_epoch * (config.epochs if config.schedule == "cosine" else 1)
        timing = TrainConfig(schedule=config.schedule, epochs=1)
        self._rate_at = functools.partial(_learning_rate_at, timing, self.period)

    def steps_from(self, step: int) -> int:
        """Returns how many steps the dispatch from this one takes."""
        intervals = (self.config.steps_per_dispatch, self.config.checkpoint_every, self.per_epoch)
        return min(self.last_step, *((step // every + 1) * every for every in intervals)) - step

    def is_checkpoint(self, progress: Progress) -> bool:
        """Says whether the state at this progress is one to save."""
        ends = progress.stop_requested or progress.step == self.last_step
        return (
            ends
            or progress.step % self.per_epoch == 0
            or progress.step % self.config.checkpoint_every == 0
        )

    def advance(
        self,
        before: Progress,
        losses: np.ndarray,
        finite: bool,
        validate: Callable[[], Validation | None],
    ) -> tuple[Progress, Metrics]:
        """Returns the progress after steps that had these losses, and its line of metrics.

        Raises:
            DivergenceError: A loss, a weight or a validation score is not finite.
        """
        step = before.step + len(losses)
        if (bad := np.flatnonzero(~np.isfinite(losses))).size:
            at = before.step + bad[0] + 1
            raise DivergenceError(f"The loss turned {losses[bad[0]]} at step {at}.")
        if not finite:
            raise DivergenceError(f"The weights are not finite after step {step}.")
        metrics: Metrics = {
            "step": step,
            "last_step": self.last_step,
            "epoch": before.step // self.per_epoch + 1,
            "train_loss": float(losses.mean(dtype=np.float64)),
        }
        if "schedule" not in self.config.unused_settings():
            base = 1 if callable(self.config.schedule) else self.config.learning_rate
            metrics["learning_rate"] = base * float(self._rate_at(step - 1, 1.0))
        ends_epoch, mse, score = step % self.per_epoch == 0, None, None
        is_due = ends_epoch or step == self.last_step or before.stop_requested
        if is_due and (found := validate()):
            mse, score = found
            if not math.isfinite(mse):
                raise DivergenceError(f"The validation MSE is {mse} after step {step}.")
            if not math.isfinite(score):
                raise DivergenceError(
                    f"train.select_by gave {score} after step {step}, though the validation MSE is"
                    f" {mse:.4g}. Check that function first."
                )
            metrics["validation_mse"] = mse
            if self.config.select_by != "mse":
                metrics["validation_score"] = score
        after = dataclasses.replace(before, step=step, validation_mse=mse, validation_score=score)
        return after.after_epoch() if ends_epoch else after, metrics
