"""Finds cells that would wreck a scale or a forecast, and names them."""

import dataclasses
import logging

import numpy as np
import pandas as pd

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.scaled_panel import ScaledPanel
from autoformer_jax.data.scaling import Scaler
from autoformer_jax.data.transforms import Values
from autoformer_jax.ops.limits import UNFAMILIAR
from autoformer_jax.tables.panel import Indices, Panel

_log = logging.getLogger(__name__)

# A value is suspect if it is so many times the size of all others, when it is alone or repeats
# exactly, as a fill value does. Several that differ may be real peaks, and need the second ratio.
_RATIOS = 50, 1000
# At most this share of a series is suspect, and at least so many other values are not 0.
_MOST_SUSPECT, _FEWEST_OTHERS = 0.05, 7
# No measurement is this large, and float32 could not square it.
_ABSURD = 1e30
# So many large values at a series' end are a launch.
_LAUNCH = 3
# In deviations of the training rows.
_ANOTHER_LEVEL = 8


def screened(panel: Panel, config: DataConfig) -> Panel:
    """Returns the panel with a gap for each suspect value, and names the first."""
    if not config.robust:
        return panel
    values = panel.frame.to_numpy()
    sizes = np.nan_to_num(abs(values))
    largest = np.maximum.reduceat(sizes, panel.starts)
    large = panel.count_by_series(sizes > panel.by_row(largest / _RATIOS[0]))
    most = (_MOST_SUSPECT * panel.count_by_series(sizes > 0)).clip(1)
    cells = [
        (panel.starts[series] + row, column)
        for series, column in np.argwhere((large <= most) | (largest > _ABSURD))
        for row in _suspect(values[panel.starts[series] : panel.ends[series], column])
    ]
    if not cells:
        return panel
    more = f" So do {len(cells) - 1:,} more values." if len(cells) > 1 else ""
    _log.warning(
        f"{_cell(panel, *min(cells))}, far from all its other values, so it counts as a gap.{more}"
        " If that is wrong, turn data.robust off."
    )
    values = values.copy()
    values[tuple(np.transpose(cells))] = np.nan
    frame = pd.DataFrame(values, panel.frame.index, panel.frame.columns, copy=False)
    return dataclasses.replace(panel, frame=frame)


def _suspect(x: Values) -> list[int]:
    """Returns the positions of the suspect values in one column of one series."""
    absurd, rows = np.flatnonzero(abs(x) > _ABSURD), np.flatnonzero(abs(x) > 0)
    rows = np.setdiff1d(rows, absurd)
    rows = rows[np.argsort(-abs(x[rows]), kind="stable")]
    most = min(max(int(_MOST_SUSPECT * len(rows)), 1), len(rows) - _FEWEST_OTHERS)
    top = x[rows[: max(most, 0) + 1]]
    ratios = np.where(np.cumprod(top[:-1] == top[:1]), *_RATIOS)
    count = np.flatnonzero(abs(top[:-1]) > ratios * abs(top[1:])).max(initial=-1) + 1
    found = np.sort(rows[:count])
    is_launch = np.isin(np.flatnonzero(~np.isnan(x))[-_LAUNCH:], found[x[found] > 0]).all()
    return [*absurd, *([] if is_launch else found)]


def warn_of_unfamiliar_covariates(panel: Panel, config: DataConfig, scaler: Scaler) -> None:
    """Names the first value of a covariate that is far from those that it was scaled by."""
    first = len(config.targets)
    values = panel.frame.to_numpy()[:, first:]
    mean, deviation = (panel.by_row(x[:, first:]) for x in (scaler.mean, scaler.deviation))
    if len(found := np.argwhere(abs(values - mean) > UNFAMILIAR * deviation)):
        _log.warning(
            f"{_cell(panel, found[0, 0], first + found[0, 1])}. It was never near that before, or"
            " hardly varied, so the model cannot know its effect."
        )


def warn_of_another_level(data: ScaledPanel, origins: Indices) -> None:
    """Names the first history that is nowhere near the rows that it was scaled by."""
    history = data.shapes.select_targets(data.host_windows(origins).inputs.history)
    if len(found := np.argwhere(abs(history).min(axis=1) > _ANOTHER_LEVEL)):
        window, target = found[0]
        _log.warning(
            f"{_cell(data.panel, origins[window] - 1, target)}, and its whole context is far from"
            " the training rows. If it is another series, give it a new id, or fit a model to it."
        )


def _cell(panel: Panel, row: int, column: int) -> str:
    frame, series = panel.frame, panel.describe(int(panel.series_of(row)))
    value = frame.to_numpy()[row, column]
    return f"{frame.columns[column]!r} of {series} is {value:g} at {frame.index[row]}"
