"""The least-squares line, which every run is compared with. It is solved in NumPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_RIDGE = 1.0
_MOST_STEPS = 1024  # The cost grows with the square of the steps.
_VALUES_AT_ONCE = 4_000_000
_BLOCK = 256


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
    is_whole = observed is None or observed.all()
    if is_whole and len(origins) * values.shape[1] > 4 * len(values):
        return _moments_by_lags(values, origins, seen, seen + horizon)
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


def _moments_by_lags(values: np.ndarray, origins: np.ndarray, seen: int, width: int) -> np.ndarray:
    """Multiplies each pair of rows once, and not again for each window that holds both."""
    rows = np.pad(values - values.mean(axis=0, dtype=np.float64), [(0, _BLOCK + width), (0, 0)])
    starts = np.bincount(origins - seen + width - 1, minlength=len(rows) + width).astype(float)
    # `uses[row, step]` counts the windows that have this row at that step.
    uses, by_lag = sliding_window_view(starts, width)[:, ::-1], np.zeros((width, width))
    for first in range(0, len(values), _BLOCK):
        if (own := np.ascontiguousarray(uses[first : first + _BLOCK])).any():
            pairs = rows[first : first + _BLOCK] @ rows[first : first + _BLOCK + width].T
            by_lag += own.T @ sliding_window_view(pairs.ravel(), width)[:: _BLOCK + width + 1]
    steps = np.arange(width)
    moments = by_lag[np.minimum.outer(steps, steps), abs(steps[:, None] - steps)]
    moments -= moments[:, :seen].mean(axis=1, keepdims=True)
    return np.asarray(moments[:seen] - moments[:seen].mean(axis=0))


def line_of(moments: np.ndarray) -> np.ndarray:
    """Returns the ``[seen, horizon]`` map between windows less their history's mean."""
    seen = len(moments)
    return np.asarray(np.linalg.solve(moments[:, :seen] + _RIDGE * np.eye(seen), moments[:, seen:]))


def line_forecast(kernel: np.ndarray, history: np.ndarray) -> np.ndarray:
    """Takes ``[windows, context, targets]`` values, and returns those over the horizon."""
    history = history[:, -len(kernel) :].astype(np.float64)
    level = history.mean(axis=1, keepdims=True)
    history -= level
    wide = history.shape[2] > 16  # Then it is not worth moving the targets' axis.
    ahead = kernel.T @ history if wide else np.tensordot(history, kernel, (1, 0)).swapaxes(1, 2)
    return np.asarray(level + ahead)
