"""Gives arrays of forecasts the ids and the times of their table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.scaling import Values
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


def free_name(name: str, config: DataConfig, prefix: str) -> str:
    """Returns the name of one of our columns, with a prefix if the table's keys have that name."""
    return f"{prefix}_{name}" if name in (*config.id_columns, *key_columns(config)) else name


def horizons(
    panel: Panel, config: DataConfig, series: Indices, lengths: Indices
) -> tuple[pd.Index, Indices]:
    """Returns times on the local clock, and the ``[windows, horizon]`` positions among them.

    Most windows of a panel share their times, which are then made only once.
    """
    anchors, horizon = panel.frame.index[panel.starts[series]], config.reach - config.lead
    is_monthly = isinstance(anchors, pd.DatetimeIndex) and "M" in panel.frequency.unit
    days = pd.DatetimeIndex(anchors).day if is_monthly else 0 * series
    kinds = 32 * pd.factorize(instants_of(times_after(panel, series, lengths)))[0] + np.array(days)
    _, own, codes = np.unique(kinds, return_index=True, return_inverse=True)
    steps = (lengths[own, None] + config.lead + np.arange(horizon)).ravel()
    times = panel.frequency.shifted(anchors[own].repeat(horizon), steps)
    return times, horizon * codes[:, None] + np.arange(horizon)


def forecast_frame(
    panel: Panel,
    config: DataConfig,
    series: Indices,
    lengths: Indices,
    values: Mapping[str, Values],
    labels: tuple[str, Sequence[Any]] | None = None,
) -> pd.DataFrame:
    """Returns a row for each window, target and time, in that order.

    Args:
        panel: The table.
        config: The forecaster's settings.
        series: That of each window.
        lengths: The rows of that series which come before the window's origin.
        values: ``[windows, targets, horizon]`` arrays, without the lead, by their column's name.
        labels: A column's name and its values, if the arrays have an axis for those before the
            horizon's.
    """
    shape = next(iter(values.values())).shape
    names = {"target": config.targets} | dict([labels] if labels else [])
    if taken := {*values, *names} & {*config.id_columns, *key_columns(config)}:
        raise UserError(
            f"This forecast has a column {min(taken)!r} of its own. Rename the table's."
        )
    times, positions = horizons(panel, config, series, lengths)
    rows = int(np.prod(shape[1:]))
    columns: dict[str, Any] = {
        name: ids.repeat(rows) for name, ids in panel.id_columns(series).items()
    }
    times = panel.in_table_zone(times)[positions.repeat(rows // shape[-1], axis=0).ravel()]
    columns |= dict.fromkeys(key_columns(config), times)
    for axis, (name, own) in enumerate(names.items(), start=1):
        codes = np.tile(np.arange(len(own)), np.prod(shape[:axis]))
        columns[name] = pd.Index(own)[codes].repeat(int(np.prod(shape[axis + 1 :])))
    return pd.DataFrame(columns | {name: x.ravel() for name, x in values.items()}, copy=False)


def long_frame(
    panel: Panel,
    config: DataConfig,
    series: Indices,
    lengths: Indices,
    values: Values,
    name: str,
    labels: Sequence[Any],
) -> pd.DataFrame:
    """Does that for ``[windows, targets, labels, horizon]``, under that name and ``value``."""
    name, value = (free_name(x, config, "forecast") for x in (name, "value"))
    return forecast_frame(panel, config, series, lengths, {value: values}, (name, labels))
