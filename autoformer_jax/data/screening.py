"""Finds cells that would wreck a scale or a forecast, and names them."""

import logging

import numpy as np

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
    cells = suspect_cells(panel, config, np.arange(len(panel.starts)), panel.ends)
    if not len(cells):
        return panel
    warn_of_suspects(panel, cells)
    values = panel.frame.to_numpy(copy=True)
    values[cells[:, 1], cells[:, 2]] = np.nan
    return panel.with_values(values)


def suspect_cells(
    panel: Panel, config: DataConfig, series: Indices, origins: Indices, ahead: int = 0
) -> Indices:
    """Judges the history before each origin by itself, so that no later value bears on it.

    Args:
        panel: The rows, without the holidays' columns.
        config: Their settings.
        series: That of each origin.
        origins: Rows, which may be past the end of their series.
        ahead: So many later values of a future covariate count too.

    Returns:
        ``[cells, 3]``: the position among the origins, the row and the column of each.
    """
    cells, values = list[tuple[int, int, int]](), panel.frame.to_numpy()
    first_future = values.shape[1] - len(config.future)
    for column in range(values.shape[1]) if config.robust else ():
        ends = np.minimum(origins + ahead * (column >= first_future), panel.ends[series])
        for i in np.flatnonzero(_may_be_suspect(panel, values[:, column], series, ends)).tolist():
            start = panel.starts[series[i]]
            cells += [(i, start + row, column) for row in _suspect(values[start : ends[i], column])]
    return np.array(cells, np.int64).reshape(-1, 3)


def _may_be_suspect(panel: Panel, x: Values, series: Indices, ends: Indices) -> np.ndarray:
    """Marks the histories but for those of a series that has many values near its largest."""
    earliest, sizes = panel.ends.copy(), np.nan_to_num(abs(x), copy=False)
    np.minimum.at(earliest, series, ends)
    largest = np.maximum.reduceat(sizes, panel.starts)
    is_large = sizes > panel.by_row(largest / _RATIOS[0])
    if (earliest < panel.ends).any():
        is_large &= np.arange(len(x)) < panel.by_row(earliest)
    most = (_MOST_SUSPECT * panel.count_by_series(sizes > 0)).clip(1)
    # No value can be so many times another that is not 0, where all are within that of the largest.
    least = np.minimum.reduceat(np.where(sizes > 0, sizes, np.inf), panel.starts)
    is_spread = (panel.count_by_series(is_large) <= most) & (largest > _RATIOS[0] * least)
    return np.asarray((is_spread | (largest > _ABSURD))[series])


def warn_of_suspects(panel: Panel, cells: Indices) -> None:
    """Names the first of the cells that `suspect_cells` gave."""
    if len(distinct := np.unique(cells[:, 1:], axis=0)):
        more = f" So do {len(distinct) - 1:,} more values." if len(distinct) > 1 else ""
        _log.warning(
            f"{_cell(panel, *distinct[0])}, far from all its other values, so it counts as a"
            f" gap.{more} If that is wrong, turn data.robust off."
        )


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


def warn_of_unfamiliar_covariates(panel: Panel, config: DataConfig, scaler: Scaler) -> bool:
    """Names the first value of a covariate that is far from those that it was scaled by, if any."""
    first = len(config.targets)
    values = panel.frame.to_numpy()[:, first:]
    mean, deviation = (panel.by_row(x[:, first:]) for x in (scaler.mean, scaler.deviation))
    if len(found := np.argwhere(abs(values - mean) > UNFAMILIAR * deviation)):
        _log.warning(
            f"{_cell(panel, found[0, 0], first + found[0, 1])}. It was never near that before, or"
            " hardly varied, so the model cannot know its effect."
        )
    return bool(len(found))


def warn_of_another_level(data: ScaledPanel, origins: Indices) -> bool:
    """Names the first history that is nowhere near the rows that it was scaled by, if any."""
    history = data.shapes.select_targets(data.host_windows(origins).inputs.history)
    if len(found := np.argwhere(abs(history).min(axis=1) > _ANOTHER_LEVEL)):
        window, target = found[0]
        _log.warning(
            f"{_cell(data.panel, origins[window] - 1, target)}, and its whole context is far from"
            " the training rows. If it is another series, give it a new id, or fit a model to it."
        )
    return bool(len(found))


def _cell(panel: Panel, row: int, column: int) -> str:
    frame, series = panel.frame, panel.describe(int(panel.series_of(row)))
    value = frame.to_numpy()[row, column]
    return f"{frame.columns[column]!r} of {series} is {value:g} at {frame.index[row]}"
