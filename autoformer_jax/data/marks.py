"""Calendar marks: what a model knows of each step's time."""

import bisect
from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from autoformer_jax.batch import Marks
from autoformer_jax.errors import UserError, require_choice
from autoformer_jax.tables.frequency import DAY, YEAR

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
_MOST_HARMONICS = 12


def calendar_marks(
    times: pd.Index, kind: Marks, cycles: Sequence[str], step: float, resolution: Resolution
) -> NDArray[np.float32]:
    """Returns ``[rows, marks]`` of this kind, for rows that are ``step`` microseconds apart."""
    if not isinstance(times, pd.DatetimeIndex) and (cycles or kind == "indices"):
        raise UserError(
            "The table has no dates, which data.calendar and the learned and fixed embeddings need."
            " Name its time column in data.time, or leave those settings out."
        )
    if kind in ("features", "indices"):
        make = time_features if kind == "features" else time_indices
        return make(pd.DatetimeIndex(times), resolution)
    harmonics = harmonics_of(cycles, step) if kind == "cycles" else [1] * len(cycles)
    return cycle_marks(times, cycles, harmonics)


def resolution_of(step: float) -> Resolution:
    """Returns the resolution that the original picks for a step of so many microseconds."""
    below = DAY / 1440, DAY / 24, DAY, 7 * DAY, 28 * DAY
    resolution: Resolution = get_args(Resolution)[bisect.bisect_right(below, step)]
    return resolution


def harmonics_of(cycles: Sequence[str], step: float) -> list[int]:
    """Returns how many harmonics each cycle gets at a step of this length.

    The day and the shortest cycle get all that the step resolves, up to 12. The others get one: a
    longer cycle is seen fewer times, and more would learn its noise.
    """
    detailed = ("day", min(cycles, key=CYCLES.__getitem__, default=None))
    return [
        min(max(round(CYCLES[name] / step) // 2, 1), _MOST_HARMONICS) if name in detailed else 1
        for name in cycles
    ]


def cycle_marks(
    times: pd.Index, cycles: Sequence[str], harmonics: Sequence[int]
) -> NDArray[np.float32]:
    """Returns a sine and a cosine for each harmonic of each cycle, on the wall clock.

    The week also marks Saturday and Sunday.
    """
    marks = np.empty((len(times), 2 * sum(harmonics) + cycles.count("week")), np.float32)
    columns = iter(marks.T)
    for name, count in zip(cycles, harmonics, strict=True):
        # Counted from a Monday that is 1 January.
        clock = pd.DatetimeIndex(times).tz_localize(None).to_numpy("M8[us]")
        share = (clock - np.datetime64("2001-01-01")).view(np.int64) / CYCLES[name] % 1
        which, shares = pd.factorize(share)  # Most cycles have few steps, whatever the rows.
        for harmonic in range(1, count + 1):
            next(columns)[:] = np.sin(2 * np.pi * harmonic * shares)[which]
            next(columns)[:] = np.cos(2 * np.pi * harmonic * shares)[which]
        if name == "week":
            next(columns)[:] = share > 5 / 7 - 1e-9
    return marks


def time_features(times: pd.DatetimeIndex, resolution: Resolution) -> NDArray[np.float32]:
    """Returns the paper's calendar features, for the ``timeF`` embedding.

    Args:
        times: The time of each row.
        resolution: The finest unit to show, which also sets the others that are shown.

    Returns:
        ``[rows, marks]`` values within ``[-0.5, 0.5]``.

    Example:
        >>> import pandas as pd
        >>> import autoformer_jax as af
        >>> af.data.time_features(pd.DatetimeIndex(["2024-01-01 23:00"]), "hour").tolist()
        [[0.5, -0.5, -0.5, -0.5]]
    """
    require_choice("resolution", resolution, _CHOSEN)
    columns = [np.asarray(_FEATURES[name](times), float) - 0.5 for name in _CHOSEN[resolution]]
    return np.stack(columns, axis=1).astype(np.float32)


def time_indices(times: pd.DatetimeIndex, resolution: Resolution) -> NDArray[np.float32]:
    """Returns the rows of the tables of the ``learned`` and ``fixed`` embeddings.

    Args:
        times: The time of each row.
        resolution: That of the data.

    Returns:
        ``[rows, marks]``: month, day, weekday, hour and, below the hour, the quarter hour.
    """
    require_choice("resolution", resolution, _CHOSEN)
    columns = [times.month, times.day, times.day_of_week, times.hour]
    if resolution in ("second", "minute"):
        columns.append(times.minute // 15)
    return np.stack(columns, axis=1).astype(np.float32)
