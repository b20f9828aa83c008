"""Generates seeded hourly series, which need no download."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

# NumPy freezes the streams of RandomState, but not those of its newer generators. A stored run
# must get the same series again under any later NumPy.

JUMP = 3


def sines(rows: int, seed: int) -> pd.DataFrame:
    """Returns a sum of three sines, plus noise with a standard deviation of 0.2.

    Their periods are 24, 48 and 168, and their amplitudes 1, 0.6 and 0.8.
    """
    random = np.random.RandomState(seed)
    steps = np.arange(rows)
    waves = [
        amplitude * np.sin(2 * np.pi * (steps / period + random.uniform()))
        for period, amplitude in [(24, 1.0), (48, 0.6), (168, 0.8)]
    ]
    return _hourly(np.sum(waves, axis=0) + random.normal(0, 0.2, rows))


def random_walk(rows: int, seed: int) -> pd.DataFrame:
    """Returns a sum of standard normal steps. No forecast beats its last value for long."""
    return _hourly(np.random.RandomState(seed).normal(size=rows).cumsum())


def jump(rows: int, seed: int) -> pd.DataFrame:
    """Returns `sines` plus a trend that rises by 2 in total, with a jump of 3 at the midpoint."""
    share = np.arange(rows) / rows
    return _hourly(sines(rows, seed)["value"].to_numpy() + 2 * share + JUMP * (share >= 0.5))


def slope_change(rows: int, seed: int) -> pd.DataFrame:
    """Returns `sines` plus a slope of 0.01 per step, which doubles midway through the test rows."""
    steps = np.arange(rows)
    trend = 0.01 * (steps + np.maximum(steps - slope_doubles_at(rows), 0))
    return _hourly(sines(rows, seed)["value"].to_numpy() + trend)


def slope_doubles_at(rows: int) -> int:
    """Returns the row at which the slope of `slope_change` doubles."""
    return int(0.9 * rows)


def _hourly(values: NDArray[np.float64]) -> pd.DataFrame:
    times = pd.date_range("2024-01-01", periods=len(values), freq="h", unit="s")
    return pd.DataFrame({"value": values}, index=times)
