"""The frames that forecasts are returned in."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.transforms import Values
from autoformer_jax.errors import UserError
from autoformer_jax.tables.cells import UNNAMED
from autoformer_jax.tables.numeric_times import parts_of
from autoformer_jax.tables.panel import Indices, Panel, instants_of


def key_columns(config: DataConfig) -> list[str]:
    """Returns what forecasts call the time, and refuses a table's name that they use themselves.

    A time of several parts is given whole under the year's name, and as ``time``.
    """
    first = config.time[0] if config.time else "step"
    times = ["time" if first.startswith(UNNAMED) else first]
    if len(config.time) > 1 and parts_of([first]) and "time" not in config.id_columns:
        times.append("time")
    names = [*config.id_columns, *times]
    for name in names:
        if name in ("target", "forecast", "trend", "seasonal") or names.count(name) > 1:
            raise UserError(f"Forecasts have a column {name!r} of their own. Rename the table's.")
    return times


def times_after(panel: Panel, series: Indices, steps: Indices) -> pd.Index:
    """Returns the times so many steps after the starts of these series, in the table's zone."""
    starts = panel.frame.index[panel.starts[series]]
    return panel.in_table_zone(panel.frequency.shifted(starts, steps))


def forecast_frame(
    panel: Panel,
    config: DataConfig,
    series: Indices,
    lengths: Indices,
    values: Mapping[str, Values],
) -> pd.DataFrame:
    """Returns a row for each window, target and time, in that order.

    Args:
        panel: The table.
        config: The forecaster's settings.
        series: That of each window.
        lengths: The rows of that series which come before the window's origin.
        values: ``[windows, targets, horizon]`` arrays, without the lead, by their column's name.
    """
    count, targets, horizon = values["forecast"].shape
    if taken := values.keys() & {*config.id_columns, *key_columns(config)}:
        raise UserError(
            f"This forecast has a column {min(taken)!r} of its own. Rename the table's."
        )
    # Most windows of a panel share their times, which are then made only once.
    starts = times_after(panel, series, lengths)
    anchors = panel.frame.index[panel.starts[series]]
    days = (
        anchors.day
        if isinstance(anchors, pd.DatetimeIndex) and "M" in panel.frequency.unit
        else 0 * series
    )
    kinds = 32 * pd.factorize(instants_of(starts))[0] + np.asarray(days)
    _, own, codes = np.unique(kinds, return_index=True, return_inverse=True)
    steps = (lengths[own, None] + config.lead + np.arange(horizon)).ravel()
    distinct = times_after(panel, series[own].repeat(horizon), steps)
    times = distinct[((codes * horizon).repeat(targets)[:, None] + np.arange(horizon)).ravel()]
    columns: dict[str, Any] = {
        name: ids.repeat(targets * horizon) for name, ids in panel.id_columns(series).items()
    }
    columns |= dict.fromkeys(key_columns(config), times)
    columns["target"] = pd.Index(config.targets)[np.tile(np.arange(targets), count)].repeat(horizon)
    return pd.DataFrame(columns | {name: x.ravel() for name, x in values.items()}, copy=False)
