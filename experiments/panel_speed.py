"""Forecasts a large daily panel, and fits and updates the default on it, with times and memory.

The fit leaves the last four weeks for the update.

python -m experiments.panel_speed
"""

import argparse
import resource
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pandas as pd

import autoformer_jax as af

T = TypeVar("T")
_HORIZON = 28


def sales(series: int, rows: int) -> pd.DataFrame:
    """Returns counts with a weekly pattern and a level of each series' own."""
    random, days = np.random.default_rng(0), pd.date_range("2021-01-01", periods=rows)
    week = random.uniform(0.6, 1.4, (series, 7))[:, days.day_of_week]
    counts = random.poisson(random.lognormal(1.5, 1, (series, 1)) * week).astype(float)
    items = pd.Index([f"item {number}" for number in range(series)]).repeat(rows)
    return pd.DataFrame({"item": items, "day": np.tile(days, series), "sales": counts.ravel()})


def timed(name: str, work: Callable[[], T]) -> T:
    """Prints the seconds that the work takes, and the process's peak memory so far, on Linux."""
    start, result = time.perf_counter(), work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{name}: {time.perf_counter() - start:.0f} s, peak {peak:.2f} GB", flush=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=30_000)
    parser.add_argument("--rows", type=int, default=1000)
    arguments = parser.parse_args()
    table = timed("The table", lambda: sales(arguments.series, arguments.rows))
    pretrained = af.Forecaster.pretrained(_HORIZON, series_id="item")
    timed("Pretrained forecast", lambda: pretrained.predict(table, levels=80))
    timed("Its weekly totals", lambda: pretrained.totals(table, by="item", over="W", levels=80))
    is_earlier = table["day"] <= table["day"].max() - pd.Timedelta(days=_HORIZON)
    forecaster = af.Forecaster(_HORIZON, series_id="item")
    timed("Fit", lambda: forecaster.fit(table[is_earlier]))
    timed("Forecast", lambda: forecaster.predict(table, levels=80))
    timed("Update", lambda: forecaster.update(table))


if __name__ == "__main__":
    main()
