"""Solves the least-squares line, which every run is compared with."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from autoformer_jax.data.splits import Origins, at_most
from autoformer_jax.data.transforms import Values
from autoformer_jax.data.windows import Series, Shapes

_RIDGE = 1.0
# The cost grows with the square of the steps, and with the values in all windows.
_MOST_STEPS = 1024
_MOST_VALUES = 1_000_000_000
_VALUES_AT_ONCE = 4_000_000


def steps_seen(shapes: Shapes) -> int:
    """The last steps of the context, which the line maps."""
    return min(shapes.context, _MOST_STEPS)


def solve_line(series: Series, shapes: Shapes, origins: Origins) -> Values:
    """``[steps_seen, horizon]``, for all targets, between windows less their history's mean.

    A target's window is left out if its horizon has a gap.
    """
    seen, horizon = steps_seen(shapes), shapes.horizon
    size = (seen + horizon) * len(shapes.targets)
    rows = at_most(np.asarray(origins), max(_MOST_VALUES // size, 1))
    windows = sliding_window_view(_targets(series, shapes), seen + horizon, axis=0)
    moments = np.zeros((seen, seen + horizon))
    for part in np.array_split(rows, len(rows) * size // _VALUES_AT_ONCE + 1):
        values = windows[part - seen]
        if series.observed is not None:
            values = values[np.asarray(series.observed)[part[:, None] + np.arange(horizon)].all(1)]
        values = values.reshape(-1, seen + horizon)
        values = values - values[:, :seen].mean(axis=1, keepdims=True)
        moments += values[:, :seen].T @ values
    return np.asarray(np.linalg.solve(moments[:, :seen] + _RIDGE * np.eye(seen), moments[:, seen:]))


def line_forecast(kernel: Values, series: Series, shapes: Shapes, origins: Origins) -> Values:
    """``[windows, horizon, targets]``, scaled."""
    rows = np.asarray(origins)[:, None] + np.arange(-len(kernel), 0)
    history = np.asarray(series.values)[rows][..., shapes.targets].astype(np.float64)
    level = history.mean(axis=1, keepdims=True)
    return np.asarray(level + np.einsum("bsc,sh->bhc", history - level, kernel, optimize=True))


def _targets(series: Series, shapes: Shapes) -> Values:
    return np.asarray(series.values)[:, shapes.targets].astype(np.float64)
