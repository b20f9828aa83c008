"""Successive halving: the epochs at which a sweep compares its settings, and how many go on."""

import dataclasses
from collections.abc import Sequence

from autoformer_jax.errors import UserError
from autoformer_jax.training.schedule import StepSchedule


@dataclasses.dataclass(frozen=True)
class Rung:
    """Each member trains for ``share`` of its epochs, and then the best ``kept`` settings go on."""

    share: float
    kept: int

    def step(self, schedule: StepSchedule) -> int:
        """Returns the end of the epoch at which a run pauses."""
        return max(int(self.share * _epochs(schedule) + 0.5), 1) * schedule.per_epoch


def rungs(prune: int | None, settings: int, schedules: Sequence[StepSchedule]) -> list[Rung]:
    """Returns as many rungs as the settings and the epochs allow, and a last for the whole run."""
    count, epochs = 0, min(map(_epochs, schedules))
    while prune and epochs > 1 and prune ** (count + 1) <= min(settings, epochs + 1):
        count += 1
    if prune and not count:
        raise UserError(
            f"sweep.prune is {prune}, which needs {prune} settings and {max(prune - 1, 2)} epochs."
            f" There are {settings} and {epochs}, counting those within train.max_steps."
            " Lower it, or give more and shorter epochs."
        )
    factor = prune or 1
    early = [Rung(factor ** (i - count), -(-settings // factor ** (i + 1))) for i in range(count)]
    return [*early, Rung(1, settings)]


def _epochs(schedule: StepSchedule) -> int:
    return -(-schedule.last_step // schedule.per_epoch)
