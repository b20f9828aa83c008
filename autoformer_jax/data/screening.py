"""The one rule for which values are faults, and warnings of values that a model cannot know.

A fault is a value that stands alone: it lies beyond the range of all the others in its column by
more than `_RANGES` times that range, and by more than their size. So two values of a kind vouch for
each other, and a value that recurs is never a fault. Models see a gap in a fault's place, and
scores still count it.
"""

import logging
from typing import Any

import numpy as np

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.scaling import Scaler, Values
from autoformer_jax.data.windows import ScaledPanel
from autoformer_jax.errors import UserError
from autoformer_jax.ops.normalization import UNFAMILIAR
from autoformer_jax.tables.panel import Indices, Panel

_log = logging.getLogger(__name__)

# A slipped digit lies about so far out, and the largest value of real noise hardly ever does.
_RANGES = 10
# Fewer other values than this, zeros aside, do not show the range of a series.
_FEWEST_OTHERS = 7
# No measurement is this large, and float32 could not square it.
_ABSURD = 1e30
# In deviations of the training rows.
_ANOTHER_LEVEL = 8


def screened(panel: Panel, config: DataConfig) -> Panel:
    """Returns the panel with a gap for each fault, and names the first."""
    cells = faults(panel, config, np.arange(len(panel.starts)), panel.ends)
    if not len(cells):
        return panel
    warn_of_faults(panel, cells)
    values = panel.frame.to_numpy(copy=True)
    values[cells[:, 1], cells[:, 2]] = np.nan
    return panel.with_values(values)


def faults(panel: Panel, config: DataConfig, series: Indices, origins: Indices) -> Indices:
    """Judges the history before each origin by itself, so that no later value bears on it.

    Args:
        panel: The rows.
        config: Their settings. Without ``robust``, there are no faults.
        series: That of each origin, in order.
        origins: Rows, each up to the end of its series.

    Returns:
        ``[cells, 3]``: the position among the origins, the row and the column of each.
    """
    cells, values = list[tuple[int, int, int]](), panel.frame.to_numpy()
    columns = len(config.targets + config.past + config.future) or None  # Not the holidays.
    groups = np.split(np.arange(len(series)), np.flatnonzero(np.diff(series)) + 1)
    for own in groups if config.robust else ():
        start = panel.starts[series[own[0]]]
        rows = values[start : origins[own].max(), :columns]
        for i in own[_has_lone_value(rows, origins[own] - start)].tolist():
            history = rows[: origins[i] - start]
            found = _faults_in(history, len(config.targets) or rows.shape[1])
            cells += [(i, start + row, column) for row, column in found]
            absurd = set(map(tuple, np.argwhere(abs(history) > _ABSURD).tolist())) - set(found)
            if absurd:
                row, column = min(absurd)
                raise UserError(
                    f"{cell_text(panel, start + row, column)}, which is too large to be measured."
                    f" If it marks a missing value, set data.missing to {history[row, column]}."
                )
    return np.array(cells, np.int64).reshape(-1, 3)


def _stands_alone(x: Any, low: Any, high: Any) -> Any:
    """Applies the rule to a value, given the least and the greatest of the others."""
    size = np.maximum(abs(low), abs(high))
    return np.maximum(x - high, low - x) > np.maximum(_RANGES * (high - low), size)


def _has_lone_value(rows: Values, lengths: Indices) -> np.ndarray:
    """Marks the histories of these lengths that need a closer look, in one pass over the rows."""

    def two_greatest(x: Values) -> tuple[Values, Values]:
        first = np.fmax.accumulate(x)
        second = np.fmax.accumulate(np.minimum(x, np.vstack([x[:1] + np.nan, first[:-1]])))
        return first[lengths - 1], second[lengths - 1]

    (high, next_high), (low, next_low) = two_greatest(rows), np.negative(two_greatest(-rows))
    is_lone = _stands_alone(high, low, next_high) | _stands_alone(low, next_low, high)
    return np.asarray((is_lone | (np.maximum(high, -low) > _ABSURD)).any(axis=1))


def _faults_in(history: Values, targets: int) -> list[tuple[int, int]]:
    """Returns the row and the column of each fault in one history.

    A target's value is no fault if a covariate explains it, by being greater or less in that row
    than in any other, as the price is in the only promotion.
    """
    found, explained = [], set[int]()
    for column in reversed(range(history.shape[1])):
        x = history[:, column]
        rows = np.argsort(x)[: (~np.isnan(x)).sum()]
        while np.count_nonzero(x[rows]) > _FEWEST_OTHERS:
            if _stands_alone(x[rows[-1]], x[rows[0]], x[rows[-2]]):
                row, rows = rows[-1], rows[:-1]
            elif _stands_alone(x[rows[0]], x[rows[1]], x[rows[-1]]):
                row, rows = rows[0], rows[1:]
            else:
                break
            if column >= targets or row not in explained:
                found.append((int(row), column))
        if column >= targets and len(rows) > 1:
            explained |= {
                rows[end] for end, next_ in ((0, 1), (-1, -2)) if x[rows[end]] != x[rows[next_]]
            }
    return found


def warn_of_faults(panel: Panel, cells: Indices) -> None:
    """Names the first of the cells that `faults` gave."""
    if len(distinct := np.unique(cells[:, 1:], axis=0)):
        more = f" So do {len(distinct) - 1:,} more values." if len(distinct) > 1 else ""
        _log.warning(
            f"{cell_text(panel, *distinct[0])}, far from all its other values, so it counts as a"
            f" gap.{more} If that is wrong, turn data.robust off."
        )


def warn_of_unfamiliar_covariates(panel: Panel, config: DataConfig, scaler: Scaler) -> bool:
    """Names the first value of a covariate that is far from those that it was scaled by, if any."""
    first = len(config.targets)
    values = panel.frame.to_numpy()[:, first:]
    mean, deviation = (panel.by_row(x[:, first:]) for x in (scaler.mean, scaler.deviation))
    if len(found := np.argwhere(abs(values - mean) > UNFAMILIAR * deviation)):
        _log.warning(
            f"{cell_text(panel, found[0, 0], first + found[0, 1])}. It was never near that before,"
            " or hardly varied, so the model cannot know its effect from this series."
        )
    return bool(len(found))


def warn_of_another_level(data: ScaledPanel, origins: Indices) -> bool:
    """Names the first history that is nowhere near the rows that it was scaled by, if any."""
    history = data.shapes.select_targets(data.host_windows(origins).inputs.history)
    if len(found := np.argwhere(abs(history).min(axis=1) > _ANOTHER_LEVEL)):
        window, target = found[0]
        _log.warning(
            f"{cell_text(data.panel, origins[window] - 1, target)}, and its whole context is far"
            " from the training rows. If it is another series, give it a new id, or fit a model to"
            " it."
        )
    return bool(len(found))


def cell_text(panel: Panel, row: int, column: int) -> str:
    """Says which value a cell has, and when, for a message."""
    frame, series = panel.frame, panel.describe(int(panel.series_of(row)))
    value = frame.to_numpy()[row, column]
    return f"{frame.columns[column]!r} of {series} is {value:g} at {frame.index[row]}"
