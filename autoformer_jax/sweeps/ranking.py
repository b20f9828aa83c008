"""A sweep's two tables: of its members, and of its settings."""

from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.runs.stored_values import stored_value
from autoformer_jax.runs.sweep_config import SweepConfig
from autoformer_jax.sweeps.leaderboard import DIVERGED, Leaderboard
from autoformer_jax.sweeps.members import Member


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
