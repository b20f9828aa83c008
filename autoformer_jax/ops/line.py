"""The least-squares line, which every run is compared with. It is solved in NumPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_RIDGE = 1.0
_MOST_STEPS = 1024  # The cost grows with the square of the steps.
_VALUES_AT_ONCE = 4_000_000


def steps_seen(context: int) -> int:
    """Returns how many of the context's last steps the line maps."""
    return min(context, _MOST_STEPS)


def line_moments(
    values: np.ndarray, observed: np.ndarray | None, origins: np.ndarray, seen: int, horizon: int
) -> np.ndarray:
    """Returns what `line_of` needs of some windows. That of more windows is the sum.

    Args:
        values: ``[rows, targets]``. All targets share the map.
        observed: Shaped like them. A target's window is left out if its horizon has a gap.
        origins: The rows at which the windows' horizons start.
        seen: Steps of history.
        horizon: Steps to forecast.
    """
    windows = sliding_window_view(values.astype(np.float64), seen + horizon, axis=0)
    moments = np.zeros((seen, seen + horizon))
    for part in np.array_split(origins, len(origins) * windows[0].size // _VALUES_AT_ONCE + 1):
        rows = windows[part - seen]
        if observed is not None:
            rows = rows[observed[part[:, None] + np.arange(horizon)].all(axis=1)]
        rows = rows.reshape(-1, seen + horizon)
        rows = rows - rows[:, :seen].mean(axis=1, keepdims=True)
        moments += rows[:, :seen].T @ rows
    return moments


def line_of(moments: np.ndarray) -> np.ndarray:
    """Returns the ``[seen, horizon]`` map between windows less their history's mean."""
    seen = len(moments)
    return np.asarray(np.linalg.solve(moments[:, :seen] + _RIDGE * np.eye(seen), moments[:, seen:]))


def line_forecast(kernel: np.ndarray, history: np.ndarray) -> np.ndarray:
    """Takes ``[windows, context, targets]`` values, and returns those over the horizon."""
    history = history[:, -len(kernel) :].astype(np.float64)
    level = history.mean(axis=1, keepdims=True)
    return np.asarray(level + np.einsum("bsc,sh->bhc", history - level, kernel, optimize=True))
