"""Says what a table lacks, and where the lack probably means something else than a gap."""

import logging

import numpy as np
import pandas as pd

from autoformer_jax.tables.config import TableConfig
from autoformer_jax.tables.frequency import Frequency
from autoformer_jax.tables.opening_hours import RARE
from autoformer_jax.tables.panel import Indices, Panel

_log = logging.getLogger(__name__)

ABSENT_ZERO = 'If a step with no row means 0, give absent="zero" (--data.absent=zero).'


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
    if absent > 0.02 * len(targets) and _are_levels(panel, targets):
        if frequency.unit == "B":
            _log.info("If those days are a market's holidays, name it in data.holidays, as NYSE.")
        return
    if absent > 0.02 * len(targets) and np.mean(targets <= 0) < 0.01:
        _log.warning(
            f"{absent / len(targets):.0%} of the steps have no row, and hardly any row has a 0, so"
            f" forecasts are of the steps that have one. {ABSENT_ZERO}"
        )


def _are_levels(panel: Panel, targets: np.ndarray) -> bool:
    """Says whether most targets stay near their last value, as a price does, and so are never 0."""
    series = panel.by_row(np.arange(len(panel.starts)))
    values = pd.DataFrame(targets)
    changes = values.groupby(series).ffill().groupby(series).diff().where(values.notna())
    distances = values - values.groupby(series).transform("mean")
    change, distance = (x.abs().groupby(series).mean().to_numpy() for x in (changes, distances))
    return bool(np.mean(2 * change < distance) > 0.5)


def closed_weekdays(panel: Panel, observed: np.ndarray, lengths: Indices) -> np.ndarray:
    """Marks the ``[series, 7]`` days on which a series is empty, though it is full on the others.

    Only so many first rows of each series count.
    """
    counted = np.arange(len(observed)) < panel.by_row(panel.starts + lengths)
    weekdays = pd.DatetimeIndex(panel.frame.index).day_of_week.to_numpy()
    cells, size = panel.by_row(7 * np.arange(len(panel.starts))) + weekdays, 7 * len(panel.starts)
    steps, rows = (
        np.bincount(cells[x], minlength=size).reshape(-1, 7) for x in (counted, counted & observed)
    )
    is_closed = (rows <= RARE * steps) & (steps >= 4)
    is_full = rows.sum(axis=1) > 0.8 * steps.sum(axis=1, where=~is_closed)
    return np.asarray(is_closed & (is_full & (rows.sum(axis=1) > 20))[:, None])
