"""Early stopping: which weights are the best so far, and whether to go on."""

import dataclasses
import math
from typing import Literal

from autoformer_jax.training.config import TrainConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class Progress:
    """Where a run stands. Each checkpoint stores one.

    Attributes:
        step: The count of steps taken.
        validation_mse: At this step, if it was measured.
        best_step: The end of the epoch with the lowest validation MSE, once there is one.
        best_mse: That MSE.
        stale_epochs: The epochs that have ended since.
    """

    step: int = 0
    validation_mse: float | None = None
    best_step: int | None = None
    best_mse: float | None = None
    stale_epochs: int = 0

    def after_epoch(self) -> "Progress":
        """Counts this step's validation MSE as that of an epoch's end.

        The measurement at ``max_steps`` in mid-epoch is not counted, so that a run which is
        continued from there ends as an unbroken one does.
        """
        if self._beats_best:
            return dataclasses.replace(
                self, best_step=self.step, best_mse=self.validation_mse, stale_epochs=0
            )
        return dataclasses.replace(self, stale_epochs=self.stale_epochs + 1)

    @property
    def chosen_step(self) -> int:
        """The step whose weights stand for the run if it ends here."""
        return self.step if self.best_step is None or self._beats_best else self.best_step

    @property
    def chosen_mse(self) -> float:
        """The validation MSE of those weights. Infinite if none has been measured."""
        measured = [mse for mse in (self.validation_mse, self.best_mse) if mse is not None]
        return min(measured, default=math.inf)

    def stop_reason(
        self, config: TrainConfig, steps_per_epoch: int
    ) -> Literal["epochs", "patience", "max_steps"] | None:
        """The setting that ends the run here, if one does."""
        if self.step >= config.epochs * steps_per_epoch:
            return "epochs"
        if config.patience is not None and self.stale_epochs >= config.patience:
            return "patience"
        if config.max_steps is not None and self.step >= config.max_steps:
            return "max_steps"
        return None

    @property
    def _beats_best(self) -> bool:
        best = math.inf if self.best_mse is None else self.best_mse
        return self.validation_mse is not None and self.validation_mse < best
