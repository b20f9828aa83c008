"""Where each member of a sweep stands: its checkpoint, and its table."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.runs.stored_values import stored_value
from autoformer_jax.sweeps.members import Member
from autoformer_jax.training.checkpoint import Checkpoint
from autoformer_jax.training.progress import Progress
from autoformer_jax.training.snapshot import Snapshot
from autoformer_jax.training.trainer import Slot

_DIVERGED = "divergence"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Standing:
    """Where one member stands.

    Attributes:
        progress: At its last snapshot.
        stopped_by: Why it ended, once it has.
        note: How it diverged, if it did.
    """

    progress: Progress = dataclasses.field(default_factory=Progress)
    stopped_by: str | None = None
    note: str | None = None


class Leaderboard:
    """All members' standings, and the arrays of those under way and of the best that has ended."""

    def __init__(self, members: Sequence[Member], checkpoint: Checkpoint | None) -> None:
        self.members = members
        self.saves = 0
        self._standings = [Standing() for _ in members]
        self._arrays: dict[int, dict[str, np.ndarray]] = {}
        if checkpoint:
            self._restore(checkpoint)

    def __getitem__(self, number: int) -> Standing:
        return self._standings[number]

    def ended(self) -> int:
        """Returns the count of members that have ended."""
        return sum(standing.stopped_by is not None for standing in self._standings)

    def ranked(self) -> list[int]:
        """Returns the members that ended without diverging, best first. The first wins a tie."""
        numbers = [
            n for n, s in enumerate(self._standings) if s.stopped_by not in (None, _DIVERGED)
        ]
        return sorted(numbers, key=lambda number: self[number].progress.chosen_score)

    def snapshot(self, number: int, start: Snapshot) -> Snapshot:
        """Returns where a member stands, given where it started."""
        if number not in self._arrays:
            return start
        progress = dataclasses.asdict(self[number].progress)
        return start.restored(Checkpoint(number=0, arrays=self._arrays[number], metadata=progress))

    def covers(self, row: dict[str, Any]) -> bool:
        """Says whether this line of metrics is of steps that will not be taken again."""
        standing = self[row["member"]]
        return standing.stopped_by is not None or row["step"] <= standing.progress.step

    def update(self, number: int, slot: Slot) -> None:
        """Takes a member's standing from its slot."""
        progress = Progress() if slot.divergence else slot.snapshot.progress
        standing = Standing(progress=progress, stopped_by=slot.stopped_by, note=slot.divergence)
        self._standings[number], self._arrays[number] = standing, slot.snapshot.checkpoint().arrays

    def next_checkpoint(self) -> Checkpoint:
        """Returns all of it. A group's arrays are stacked, since orbax pays by the array."""
        best = self.ranked()[:1]
        self._arrays = {
            number: arrays
            for number, arrays in self._arrays.items()
            if self[number].stopped_by is None or number in best
        }
        held = np.array([member.number in self._arrays for member in self.members])
        stacked = {
            f"{group}.{name}": np.stack([self._arrays[number][name] for number in numbers])
            for group, numbers in self._by_group(held).items()
            for name in self._arrays[numbers[0]]
        }
        self.saves += 1
        metadata = {"members": [dataclasses.asdict(standing) for standing in self._standings]}
        return Checkpoint(number=self.saves, arrays={"held": held, **stacked}, metadata=metadata)

    def table(self) -> pd.DataFrame:
        """Returns what results.csv holds. Members that diverged come last, with no rank."""
        ranks = {number: rank for rank, number in enumerate(self.ranked(), start=1)}
        rows, has_scores = [], self.members[0].config.train.select_by != "mse"
        for number in [*ranks, *(n for n in range(len(self.members)) if n not in ranks)]:
            standing, ranked = self[number], number in ranks
            score = standing.progress.chosen_score if ranked else np.nan
            rows.append(
                {
                    "rank": ranks.get(number),
                    "member": number,
                    **{name: _cell(x) for name, x in self.members[number].values.items()},
                    "validation_mse": standing.progress.chosen_mse if ranked else np.nan,
                    **({"validation_score": score} if has_scores else {}),
                    "best_step": standing.progress.chosen_step if ranked else None,
                    "steps": standing.progress.step if ranked else None,
                    "stopped_by": standing.stopped_by,
                    "note": standing.note or "",
                }
            )
        table = pd.DataFrame(rows)
        # Next to a gap, pandas would turn whole numbers into floats.
        whole = [
            name
            for name in table.columns[table.isna().any()]
            if all(row[name] is None or type(row[name]) is int for row in rows)
        ]
        return table.astype(dict.fromkeys(whole, "Int64"))

    def _by_group(self, held: np.ndarray) -> dict[int, list[int]]:
        groups: dict[int, list[int]] = {}
        for number in np.flatnonzero(held).tolist():
            groups.setdefault(self.members[number].group, []).append(number)
        return groups

    def _restore(self, checkpoint: Checkpoint) -> None:
        self.saves = checkpoint.number
        self._standings = [
            Standing(**stored | {"progress": Progress.from_stored(stored["progress"])})
            for stored in checkpoint.metadata["members"]
        ]
        for group, numbers in self._by_group(checkpoint.arrays["held"]).items():
            for row, number in enumerate(numbers):
                self._arrays[number] = {
                    name.removeprefix(f"{group}."): np.asarray(stack[row])
                    for name, stack in checkpoint.arrays.items()
                    if name.startswith(f"{group}.")
                }


def _cell(value: Any) -> Any:
    """Returns a swept value as the table shows it: a function by its name, and a tuple as text."""
    stored = stored_value(value)
    return str(stored) if isinstance(stored, list | dict) else stored
