"""Early stopping: which weights are the best so far, and whether to go on."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from autoformer_jax.training.config import TrainConfig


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

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Progress":
        """Undoes `dataclasses.asdict`. In format version 1 the score was always the MSE."""
        scores = {"validation_score": stored["validation_mse"], "best_score": stored["best_mse"]}
        return cls(**scores | dict(stored))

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
