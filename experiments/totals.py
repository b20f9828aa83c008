"""Measures how often the pretrained model's 80% bands hold the totals of real panels.

The folder is that of `experiments.leaderboard`. Beside our bands it scores two shortcuts: summing
each step's quantiles, and adding variances as if the steps and the series were independent.

python -m experiments.totals FOLDER rossmann_daily favorita_daily [--develop]
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import autoformer_jax as af

# The grouping of each kind of total, and the steps that it sums.
_KINDS = {"each series": ("series", "horizon"), "all by step": (None, None)}


def coverages(table: pd.DataFrame, task: dict[str, Any], develop: bool) -> Iterator[pd.Series]:
    """Yields them for each of the last horizons, or to ``develop`` for as many before those."""
    roles = {role: task[role] for role in ("future", "past", "static") if role in task}
    horizon, span = task["horizon"], task["horizon"] * task["windows"]
    forecaster = af.Forecaster.pretrained(
        horizon, time="time", targets="y", series_id="series", verbose=False, **roles
    )
    table = table.sort_values(["series", "time"])
    left = table.groupby("series", observed=True).cumcount(ascending=False) - span * develop
    for cut in range(span, 0, -horizon):
        past, ahead = table[left >= cut], table[left.between(cut - horizon, cut - 1)]
        future = ahead[["series", "time", *roles["future"]]] if "future" in roles else None
        given: dict[str, Any] = {"future": future, "levels": 80}
        steps = forecaster.predict(past, mean=True, **given).merge(ahead[["series", "time", "y"]])
        steps["variance"] = ((steps["hi_80"] - steps["lo_80"]) / 2) ** 2
        found = {"steps": _share_within(steps["y"], steps)}
        for kind, (by, over) in _KINDS.items():
            key, columns = by or "time", ["y", "mean", "lo_80", "hi_80", "variance"]
            sums = steps.groupby(key, observed=True)[columns].sum()
            ours = forecaster.totals(past, by=by, over=over, **given).set_index(key)
            found[kind] = _share_within(sums["y"], ours.loc[sums.index])
            found[f"{kind}, summed"] = _share_within(sums["y"], sums)
            is_near = (sums["y"] - sums["mean"]) ** 2 <= sums["variance"]
            found[f"{kind}, independent"] = is_near.mean()
        yield pd.Series(found)


def _share_within(actual: pd.Series, bands: pd.DataFrame) -> float:
    return float(actual.between(bands["lo_80"], bands["hi_80"]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--develop", action="store_true", help="Score the rows before the test's.")
    arguments = parser.parse_args()
    tasks = json.loads((arguments.folder / "tasks.json").read_text())
    for name in arguments.names:
        table = pd.read_parquet(arguments.folder / f"{name}.parquet")
        shares = pd.DataFrame(coverages(table, tasks[name], arguments.develop)).mean()
        print(name, json.dumps(shares.round(3).to_dict()), flush=True)


if __name__ == "__main__":
    main()
