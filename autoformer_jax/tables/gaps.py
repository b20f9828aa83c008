"""Says what a table lacks, and where the lack probably means something else than a gap."""

import logging

import numpy as np
import pandas as pd

from autoformer_jax.tables.config import TableConfig
from autoformer_jax.tables.frequency import DAY, Frequency
from autoformer_jax.tables.opening_hours import RARE, WEEKDAYS
from autoformer_jax.tables.panel import Panel

_log = logging.getLogger(__name__)

_ZERO = 'If a step with no row means 0, give absent="zero" (--data.absent=zero).'


def report_gaps(
    panel: Panel, config: TableConfig, frequency: Frequency, absent: int, blank: int
) -> None:
    """Warns of so many steps with no row, and so many cells with no value."""
    if not (absent or blank):
        return
    counts = {"Steps that have no row": absent, "Cells that have no value": blank}
    _log.warning(
        "".join(f"{what}: {count:,}. " for what, count in counts.items() if count)
        + "As inputs they are filled with the previous value, or for the pretrained model"
        " and the blend marked as gaps. Training and scores skip them."
    )
    targets = panel.frame.to_numpy()[:, : len(config.targets)]
    if absent > 0.02 * len(targets) and np.mean(targets <= 0) < 0.01:
        _log.warning(
            f"{absent / len(targets):.0%} of the steps have no row, and hardly any row has a 0, so"
            f" forecasts are of the steps that have one. {_ZERO}"
        )
    if (frequency.resolution or np.inf) <= DAY:
        _warn_of_closed_days(panel, ~np.isnan(targets).all(axis=1))


def _warn_of_closed_days(panel: Panel, observed: np.ndarray) -> None:
    """Names a series that is empty on one day of the week, and full on others."""
    weekdays = pd.DatetimeIndex(panel.frame.index).day_of_week.to_numpy()
    cells, size = panel.by_row(7 * np.arange(len(panel.starts))) + weekdays, 7 * len(panel.starts)
    steps, rows = (np.bincount(x, minlength=size).reshape(-1, 7) for x in (cells, cells[observed]))
    is_closed = (rows <= RARE * steps) & (steps >= 4)
    is_full = rows.sum(axis=1) > 0.8 * steps.sum(axis=1, where=~is_closed)
    if len(found := np.argwhere(is_closed & (is_full & (rows.sum(axis=1) > 20))[:, None])):
        series, day = found[0]
        more = len(np.unique(found[:, 0])) - 1
        others = f" So are those of {more:,} more." if more else ""
        _log.warning(
            f"On {WEEKDAYS[day]}, {panel.describe(series)} has hardly any values, and its forecasts"
            f" for that day are as if it were open.{others} {_ZERO}"
        )
