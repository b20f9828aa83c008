"""Calendar marks: what a model knows of each step's time."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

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
