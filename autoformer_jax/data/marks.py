"""Calendar marks: what a model knows of each step's time."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from autoformer_jax.data.frequency import DAY, YEAR
from autoformer_jax.errors import require_choice

Resolution = Literal["second", "minute", "hour", "day", "week", "month"]

# Each feature counts from 0 and is divided by its maximum.
_FEATURES: dict[str, Callable[[pd.DatetimeIndex], Any]] = {
    "second": lambda times: times.second / 59,
    "minute": lambda times: times.minute / 59,
    "hour": lambda times: times.hour / 23,
    "weekday": lambda times: times.day_of_week / 6,
    "day": lambda times: (times.day - 1) / 30,
    "day_of_year": lambda times: (times.day_of_year - 1) / 365,
    "week": lambda times: (times.isocalendar().week - 1) / 52,
    "month": lambda times: (times.month - 1) / 11,
}
_DAILY = ("weekday", "day", "day_of_year")
_CHOSEN = {
    "second": ("second", "minute", "hour", *_DAILY),
    "minute": ("minute", "hour", *_DAILY),
    "hour": ("hour", *_DAILY),
    "day": _DAILY,
    "week": ("day", "week"),
    "month": ("month",),
}

# The length of each cycle that a table's marks can show.
CYCLES = {"hour": DAY / 24, "day": DAY, "week": 7 * DAY, "year": YEAR}


def cycle_marks(times: pd.Index, cycles: Sequence[str]) -> NDArray[np.float32]:
    """``[rows, marks]``: the sine and cosine of each cycle on the wall clock, for a user's table.

    The week also marks Saturday and Sunday.
    """
    marks = np.empty((len(times), sum(2 + (name == "week") for name in cycles)), np.float32)
    columns = iter(marks.T)
    for name in cycles:
        # Counted from a Monday that is 1 January.
        clock = pd.DatetimeIndex(times).tz_localize(None).to_numpy("M8[us]")
        share = (clock - np.datetime64("2001-01-01")).view(np.int64) / CYCLES[name] % 1
        next(columns)[:] = np.sin(2 * np.pi * share)
        next(columns)[:] = np.cos(2 * np.pi * share)
        if name == "week":
            next(columns)[:] = share > 5 / 7 - 1e-9
    return marks


def time_features(times: pd.DatetimeIndex, resolution: Resolution) -> NDArray[np.float32]:
    """``[rows, marks]`` features within ``[-0.5, 0.5]``, for the ``timeF`` embedding."""
    require_choice("resolution", resolution, _CHOSEN)
    columns = [np.asarray(_FEATURES[name](times), float) - 0.5 for name in _CHOSEN[resolution]]
    return np.stack(columns, axis=1).astype(np.float32)


def time_indices(times: pd.DatetimeIndex, resolution: Resolution) -> NDArray[np.float32]:
    """``[rows, marks]`` table rows, for the ``learned`` and ``fixed`` embeddings.

    They are month, day, weekday, hour and, for data finer than hourly, the quarter hour.
    """
    require_choice("resolution", resolution, _CHOSEN)
    columns = [times.month, times.day, times.day_of_week, times.hour]
    if resolution in ("second", "minute"):
        columns.append(times.minute // 15)
    return np.stack(columns, axis=1).astype(np.float32)
