"""The rows that a forecast is made from: each series up to its origin, then its horizon."""

import dataclasses
import logging
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.splits import observed_rows
from autoformer_jax.errors import UserError
from autoformer_jax.tables.grid import Grid
from autoformer_jax.tables.panel import Indices, Panel, instant_of, instants_of, keys_of
from autoformer_jax.tables.parsing import ParsedTable

_log = logging.getLogger(__name__)


def history_lengths(grid: Grid, config: DataConfig, origin: Any, *, template: bool) -> Indices:
    """Returns how many rows of each series come before its forecast.

    Args:
        grid: The table.
        config: The forecaster's.
        origin: The first time to forecast. None: the step after the table's end.
        template: Whether rows at the end with no target hold the future covariates.
    """
    panel, sizes = grid.panel, np.diff(grid.panel.borders)
    if origin is not None:
        times, instant = panel.frame.index, instant_of("origin", origin, panel.frame.index)
        after = grid.frequency.shifted(times[panel.starts], sizes)
        if (series := _first(instants_of(after) < instant)) is not None:
            raise UserError(
                f"origin is {origin}, and {panel.describe(series)} ends at"
                f" {times[panel.ends[series] - 1]}. Give at most the step after that."
            )
        return panel.count_by_series(instants_of(times) < instant)
    if not template:
        return sizes
    counted = (np.arange(len(panel.frame)) + 1) * observed_rows(panel, config)
    return np.maximum(np.maximum.reduceat(counted, panel.starts) - panel.starts, 0)


def with_padding(grid: Grid, lengths: Indices, needed: int) -> tuple[Grid, Indices]:
    """Puts gaps before each history of these lengths that is short. Returns the new lengths too."""
    panel, added = grid.panel, np.where(lengths > 0, np.maximum(needed - lengths, 0), 0)
    if not added.any():
        return grid, lengths
    padded = _stretches(grid, -added, np.diff(panel.borders) + added)
    return dataclasses.replace(grid, panel=padded), lengths + added


def with_horizon(
    grid: Grid, config: DataConfig, lengths: Indices, whole: np.ndarray, least: int
) -> tuple[Panel, Indices]:
    """Returns each series' last rows and a horizon with only future covariates, and the origins.

    Args:
        grid: The table.
        config: The forecaster's.
        lengths: The rows of each series that come before its forecast.
        whole: Marks the series of which all those rows are needed, and not only the context.
        least: The fewest rows that the model takes.
    """
    panel, needed, horizon = grid.panel, config.sizes.history, config.sizes.horizon
    if (series := _first(lengths < least)) is not None:
        raise UserError(
            f"A forecast needs {least:,} rows of history, and {lengths[series]:,} were given for"
            f" {panel.describe(series)}. Give more rows, or a shorter context if the model allows."
        )
    firsts = panel.starts + np.maximum(lengths - needed, 0)
    skipped = np.where(whole, 0, _filled_from(panel, firsts) - panel.starts)
    cut = _stretches(grid, skipped, lengths - skipped + horizon)
    origins, values = cut.ends - horizon, cut.frame.to_numpy(copy=True)
    values[origins[:, None] + np.arange(horizon), : values.shape[1] - len(config.future)] = np.nan
    names = [*config.targets, *config.past, *config.future]
    frame = pd.DataFrame(values, cut.frame.index, names, copy=False)
    return dataclasses.replace(cut, frame=frame), origins


def _stretches(grid: Grid, firsts: Indices, counts: Indices) -> Panel:
    """Returns so many steps of each series from these on. Those beyond either end are gaps."""
    panel = grid.panel
    borders, owners = np.append(0, counts.cumsum()), np.repeat(np.arange(len(counts)), counts)
    steps = np.arange(borders[-1]) - borders[owners] + firsts[owners]
    sources = panel.starts[owners] + steps
    values = panel.frame.to_numpy()[sources.clip(0, len(panel.frame) - 1)]
    values[(steps < 0) | (sources >= panel.ends[owners])] = np.nan
    times = grid.frequency.shifted(panel.frame.index[panel.starts][owners], steps)
    frame = pd.DataFrame(values, times, panel.frame.columns, copy=False)
    return dataclasses.replace(panel, frame=frame, borders=borders)


def _filled_from(panel: Panel, rows: Indices) -> Indices:
    """Returns, for a row of each series, the earliest row whose value fills a gap in it."""
    values, earliest = panel.frame.to_numpy(), rows.copy()
    for series, column in np.argwhere(np.isnan(values[rows])):
        known = np.flatnonzero(~np.isnan(values[panel.starts[series] : rows[series], column]))
        if len(known):
            earliest[series] = min(earliest[series], panel.starts[series] + known[-1])
    return earliest


def with_last_known(panel: Panel, config: DataConfig, origins: Indices) -> Panel:
    """Puts a target's last value at the start of its context, if that would have none."""
    values, firsts = panel.frame.to_numpy(copy=True), origins - config.sizes.context
    for series, target in np.argwhere(_last_seen(panel, config) < firsts[:, None]):
        if firsts[series] > panel.starts[series]:
            values[firsts[series], target] = panel.filled[firsts[series], target]
    frame = pd.DataFrame(values, panel.frame.index, panel.frame.columns, copy=False)
    return dataclasses.replace(panel, frame=frame)


def _last_seen(panel: Panel, config: DataConfig) -> Indices:
    """Returns the last row with a value, as ``[series, targets]``, or -1 if there is none."""
    known = panel.frame.iloc[:, : len(config.targets)].notna().to_numpy()
    return np.maximum.reduceat(np.where(known, np.arange(len(known))[:, None], -1), panel.starts)


def without_earlier(panel: Panel, config: DataConfig, since: Any) -> Panel:
    """Makes a gap of each target's value before ``since``."""
    times, values = panel.frame.index, panel.frame.to_numpy(copy=True)
    values[instants_of(times) < instant_of("since", since, times), : len(config.targets)] = np.nan
    frame = pd.DataFrame(values, times, panel.frame.columns, copy=False)
    return dataclasses.replace(panel, frame=frame)


def with_backcast(panel: Panel, config: DataConfig, origins: Indices, since: Any) -> Panel:
    """Replaces each target's value before ``since`` by the first that is whole seasons later."""
    times, season, count = panel.frame.index, config.sizes.season, len(config.targets)
    earlier = instants_of(times) < instant_of("since", since, times)
    cuts = panel.starts + panel.count_by_series(earlier)
    if (series := _first((origins - cuts < season) & (cuts > panel.starts))) is not None:
        raise UserError(
            f"since is {since}, which leaves {max(origins[series] - cuts[series], 0):,} rows of"
            f" {panel.describe(series)}. A forecast needs a season of {season:,} or more."
        )
    rows, cut = np.flatnonzero(earlier), panel.by_row(cuts)[earlier]
    values = panel.frame.to_numpy(copy=True)
    values[rows, :count] = values[cut + (rows - cut) % season, :count]
    frame = pd.DataFrame(values, times, panel.frame.columns, copy=False)
    return dataclasses.replace(panel, frame=frame)


def with_future(
    panel: Panel, config: DataConfig, origins: Indices, future: ParsedTable | None
) -> Panel:
    """Takes the horizon's covariates from ``future`` where it has them, and refuses any gap."""
    rows = (origins[:, None] + np.arange(config.sizes.horizon)).ravel()
    values, names = panel.frame.to_numpy(copy=True), list(config.future)
    ahead, times = values[rows, -len(names) :], panel.frame.index[rows]
    if future is not None:
        keys = np.array(panel.keys)[panel.series_of(rows)] if future.ids is not None else ""
        # With no time column, its rows are the horizon's steps in order.
        when = instants_of(times) if config.time else rows - origins[panel.series_of(rows)]
        wanted = pd.MultiIndex.from_arrays([np.broadcast_to(keys, rows.shape), when])
        owners = np.array(keys_of(future.ids))[future.series]
        given = pd.DataFrame(future.values).groupby([owners, instants_of(future.times)])
        differ = (given.transform("min") < given.transform("max")).any(axis=1)
        if differ.sum() > 4:  # A clock change repeats a few.
            future.cells.refuse(
                future.config.time[0],
                differ,
                ", as other rows do with other values. Give one row for each series and time.",
            )
        found = given.mean().reindex(wanted).to_numpy()
        ahead = np.where(np.isnan(found), ahead, found)
    if (column := _first(np.isnan(ahead).any(axis=0))) is not None:
        gaps = np.flatnonzero(np.isnan(ahead[:, column]))
        series = panel.series_of(rows[gaps])
        own = [str(time) for time in times[gaps[series == series[0]]]]
        raise UserError(
            f"{names[column]!r} is a future covariate, and {panel.describe(series[0])} has no value"
            f" of it for {len(own):,} of the times to forecast:"
            f" {', '.join(own if len(own) < 6 else [*own[:3], '...', own[-1]])}. Give them as"
            " future=TABLE (--future=FILE), or in rows with empty targets at the table's end."
        )
    values[rows, -len(names) :] = ahead
    frame = pd.DataFrame(values, panel.frame.index, panel.frame.columns, copy=False)
    return dataclasses.replace(panel, frame=frame)


def check_targets(panel: Panel, config: DataConfig, origins: Indices) -> None:
    """Does what `check_history` does for a model that takes gaps as they are."""
    last = _last_seen(panel, config)
    seen = last >= np.maximum(origins - config.sizes.context, panel.starts)[:, None]
    if not seen.any():
        raise UserError(
            f"No target has a value in the {config.sizes.context:,} steps before the forecast."
            " Check data.targets, and any origin, since or context."
        )
    stale = seen & (last < origins[:, None] - 1)
    for marked, fault in [
        (
            ~seen,
            f"no value in the last {config.sizes.context:,} steps, and no forecast",
        ),
        (stale, "no value in its last rows, and its forecast starts after them all the same"),
    ]:
        if marked.any():
            series, target = np.argwhere(marked)[0]
            more = f" So do {marked.sum() - 1:,} more." if marked.sum() > 1 else ""
            _log.warning(
                f"{config.targets[target]!r} of {panel.describe(series)} has {fault}.{more}"
            )


def check_history(panel: Panel, config: DataConfig, origins: Indices) -> None:
    """Refuses a history with a column that has no value, and warns of one that has few."""
    context, empty = config.sizes.context, np.isnan(panel.filled[origins - 1])
    if (series := _first(empty.any(axis=1))) is not None:
        raise UserError(
            f"{panel.frame.columns[empty[series].argmax()]!r} has no value in the history of"
            f" {panel.describe(series)}. Give it one, or leave that series out."
        )
    seen = observed_rows(panel, config)[origins[:, None] + np.arange(-context, 0)]
    stale = seen[:, ::-1].cumsum(axis=1) == 0
    if (series := _first(stale[:, 0])) is not None:
        _log.warning(
            f"The last {stale[series].sum():,} steps of {panel.describe(series)} have no target."
            " Its forecast starts after them all the same."
        )
    if (series := _first(2 * seen.sum(axis=1) < context)) is not None:
        _log.warning(
            f"Only {seen[series].sum():,} of the last {context:,} steps of"
            f" {panel.describe(series)} have a value, so its forecast has little to go on."
        )


def _first(marked: Any) -> int | None:
    """Returns the first position that is marked, if any is."""
    return int(marked.argmax()) if marked.any() else None
