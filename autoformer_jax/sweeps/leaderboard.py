"""Where each member of a sweep stands: the checkpoint that holds it, and the two tables."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.runs.stored_values import stored_value
from autoformer_jax.runs.sweep_config import SweepConfig
from autoformer_jax.sweeps.members import Member
from autoformer_jax.training.checkpoint import Checkpoint
from autoformer_jax.training.progress import Progress
from autoformer_jax.training.snapshot import Snapshot
from autoformer_jax.training.trainer import Slot

DIVERGED = "divergence"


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
    """All members' standings, and the arrays of those under way and of those that are kept."""

    def __init__(
        self, members: Sequence[Member], checkpoint: Checkpoint | None, *, keeps_all: bool = False
    ) -> None:
        self.members, self._keeps_all = members, keeps_all
        self.settings: dict[int, list[Member]] = {}
        for member in members:
            self.settings.setdefault(member.setting, []).append(member)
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
        """Returns the settings in which no seed diverged, best first. The first wins a tie."""
        means = {
            setting: np.mean([self[member.number].progress.chosen_score for member in members])
            for setting, members in self.settings.items()
            if all(self[member.number].stopped_by != DIVERGED for member in members)
        }
        return sorted(means, key=lambda setting: float(means[setting]))

    def kept(self) -> list[int]:
        """Returns the members whose weights are still wanted, those of the best setting first."""
        ranked = self.ranked()
        ended = [x for x in ranked if all(self[own.number].stopped_by for own in self.settings[x])]
        dropped = set() if self._keeps_all else set(ended[1:]) | (self.settings.keys() - ranked)
        every = [x for x in dict.fromkeys([*ranked, *self.settings]) if x not in dropped]
        numbers = (member.number for setting in every for member in self.settings[setting])
        return [number for number in numbers if self[number].stopped_by != DIVERGED]

    def prune(self, count: int) -> bool:
        """Ends the members of all but the best so many settings. Says whether there were any."""
        best = set(self.ranked()[:count])
        others = [
            x for x in self.members if x.setting not in best and not self[x.number].stopped_by
        ]
        for member in others:
            progress = dataclasses.replace(self[member.number].progress, stop_requested=True)
            self._standings[member.number] = Standing(progress=progress, stopped_by="pruned")
        return bool(others)

    def restart_dropped(self) -> bool:
        """Starts the kept members again whose weights are gone. Says whether there were any.

        That happens if more seeds make a winner of a setting that had lost.
        """
        dropped = [number for number in self.kept() if number not in self._arrays]
        for number in dropped:
            self._standings[number] = Standing()
        return bool(dropped)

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
        kept = set(self.kept())
        self._arrays = {
            number: arrays
            for number, arrays in self._arrays.items()
            if self[number].stopped_by is None or number in kept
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

    def _by_group(self, held: np.ndarray) -> dict[int, list[int]]:
        groups: dict[int, list[int]] = {}
        for number in np.flatnonzero(held).tolist():
            groups.setdefault(self.members[number].group, []).append(number)
        return groups

    def _restore(self, checkpoint: Checkpoint) -> None:
        self.saves = checkpoint.number
        for number, stored in enumerate(checkpoint.metadata["members"]):
            self._standings[number] = Standing(
                **stored | {"progress": Progress(**stored["progress"])}
            )
        for group, numbers in self._by_group(checkpoint.arrays["held"]).items():
            for row, number in enumerate(numbers):
                self._arrays[number] = {
                    name.removeprefix(f"{group}."): np.asarray(stack[row])
                    for name, stack in checkpoint.arrays.items()
                    if name.startswith(f"{group}.")
                }


def member_table(leaderboard: Leaderboard, sweep: SweepConfig) -> pd.DataFrame:
    """Returns what results.csv holds. A member has the rank of its setting."""
    rows, is_numbered = [], sweep.repeats > 1 or sweep.points
    for rank, members in _in_order(leaderboard):
        for member in members:
            standing = leaderboard[member.number]
            progress = None if standing.stopped_by == DIVERGED else standing.progress
            rows.append(
                {
                    "rank": rank,
                    "member": member.number,
                    **({"setting": member.setting} if is_numbered else {}),
                    **_cells(member.values),
                    **_scores(leaderboard, member),
                    "best_step": progress and progress.chosen_step,
                    "steps": progress and progress.step,
                    "stopped_by": standing.stopped_by,
                    "note": standing.note or "",
                }
            )
    return _frame(rows)


def summary_table(leaderboard: Leaderboard) -> pd.DataFrame:
    """Returns what summary.csv holds: each setting's mean and sample deviation over its seeds."""
    rows = []
    for rank, members in _in_order(leaderboard):
        scores = pd.DataFrame([_scores(leaderboard, member) for member in members])
        values = {
            k: x for k, x in members[0].values.items() if k != "train.seed" or not members[1:]
        }
        reasons = dict.fromkeys(str(leaderboard[member.number].stopped_by) for member in members)
        row = {"rank": rank, "setting": members[0].setting, **_cells(values), "seeds": len(members)}
        for name, own in scores.items():
            row |= {f"{name}_mean": own.mean(skipna=False), f"{name}_std": own.std(skipna=False)}
        rows.append(row | {"stopped_by": " ".join(reasons)})
    return _frame(rows)


def _in_order(leaderboard: Leaderboard) -> list[tuple[int | None, list[Member]]]:
    """Returns each setting's rank and members. Those that diverged come last, with no rank."""
    ranks = {setting: rank for rank, setting in enumerate(leaderboard.ranked(), start=1)}
    others = [setting for setting in leaderboard.settings if setting not in ranks]
    return [(ranks.get(setting), leaderboard.settings[setting]) for setting in [*ranks, *others]]


def _scores(leaderboard: Leaderboard, member: Member) -> dict[str, Any]:
    standing = leaderboard[member.number]
    scores = {"validation_mse": standing.progress.chosen_mse}
    if member.config.train.select_by != "mse":
        scores["validation_score"] = standing.progress.chosen_score
    return dict.fromkeys(scores, np.nan) if standing.stopped_by == DIVERGED else scores


def _cells(values: dict[str, Any]) -> dict[str, Any]:
    """Returns swept values as a table shows them: a function by its name, and a tuple as text."""
    stored = stored_value(values)
    return {name: str(x) if isinstance(x, list | dict) else x for name, x in stored.items()}


def _frame(rows: list[dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    # Next to a gap, pandas would turn whole numbers into floats.
    whole = [
        name
        for name in table.columns[table.isna().any()]
        if all(row[name] is None or type(row[name]) is int for row in rows)
    ]
    return table.astype(dict.fromkeys(whole, "Int64"))
