"""Finds where each series' forecast starts, and says what its history lacks."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.screening import warn_of_suspects
from autoformer_jax.data.splits import observed_rows
from autoformer_jax.errors import UserError, require_integer
from autoformer_jax.forecaster.covariates import FutureTable
from autoformer_jax.forecaster.fitted import Fitted
from autoformer_jax.forecaster.outputs import key_columns
from autoformer_jax.forecaster.request import Request
from autoformer_jax.tables.config import READING
from autoformer_jax.tables.files import TableLike
from autoformer_jax.tables.grid import Grid
from autoformer_jax.tables.panel import Indices, instant_of, instants_of

_log = logging.getLogger(__name__)

# With absent="zero", an origin may lie so many steps after the table's end.
_MOST_ZEROS = 400


def read_request(
    fitted: Fitted,
    table: TableLike,
    reading: Mapping[str, Any],
    *,
    future: TableLike | None,
    origin: Any = None,
    since: Any = None,
    context: int | None = None,
) -> Request:
    """Reads the tables, and returns a window for each series. ``context`` replaces its own."""
    if context is not None:
        require_integer("context", context, 1)
        if context != fitted.config.data.context:  # Before any complaint about the rows.
            fitted.model.config.for_other_contexts(fitted.model.shapes)
    if future is not None and not fitted.config.data.future:
        raise UserError(
            "future was given, and the forecaster has no future covariates. Make one with"
            " data.future, which names their columns, or leave it out."
        )
    fitted, grid = fitted.open(table, reading)
    config, given = fitted.config.data, None
    key_columns(config)
    if origin is not None:
        grid, lengths = _lengths_before(grid, config, origin)
    elif config.future and future is None:  # Rows at the end with no target hold the covariates.
        panel = grid.panel
        counted = (np.arange(len(panel.frame)) + 1) * observed_rows(panel, config)
        lengths = (np.maximum.reduceat(counted, panel.starts) - panel.starts).clip(0)
    else:
        lengths = np.diff(grid.panel.borders)
    if future is not None:
        spelling = {name: value for name, value in reading.items() if name in READING}
        others = dict.fromkeys(("targets", "past", "static", "categorical"), ())
        given = FutureTable.of(
            fitted.read(future, spelling, name="The future table", **others), config
        )
    series = _with_history(grid, lengths)
    request = Request(
        fitted=fitted,
        grid=grid,
        series=series,
        lengths=lengths[series],
        context=context or fitted.context_for(lengths),
        since=since,
        future=given,
    )
    warn_of_suspects(grid.panel, request.suspects)
    (_check_targets if fitted.takes_any_history else _check_history)(request)
    return request


def _lengths_before(grid: Grid, config: DataConfig, origin: Any) -> tuple[Grid, Indices]:
    """Counts each series' rows before a time. One that ended earlier gets 0."""
    instant = instant_of("origin", origin, grid.panel.frame.index)
    if config.absent == "zero":
        grid = _with_zeros_before(grid, config, instant)
    panel, times = grid.panel, grid.panel.frame.index
    after = grid.frequency.shifted(times[panel.starts], np.diff(panel.borders))
    if (has_ended := instants_of(after) < instant).all():
        series = int(instants_of(after).argmax())
        raise UserError(
            f"origin is {origin}, and {panel.describe(series)} ends at"
            f" {times[panel.ends[series] - 1]}. Give at most the step after that."
        )
    return grid, np.where(has_ended, 0, panel.count_by_series(instants_of(times) < instant))


def _with_zeros_before(grid: Grid, config: DataConfig, instant: int) -> Grid:
    """Adds the steps from the table's end to an origin, at which nothing was sold."""
    panel, count = grid.panel, len(config.targets)
    last = panel.frame.index[[int(instants_of(panel.frame.index).argmax())]].repeat(_MOST_ZEROS)
    later = instants_of(grid.frequency.shifted(last, np.arange(_MOST_ZEROS) + 1))
    if not (added := int((later < instant).sum())):
        return grid
    series, sizes = np.arange(len(panel.starts)), np.diff(panel.borders)
    longer = grid.stretches(series, 0 * series, sizes + added)
    values, rows = longer.frame.to_numpy(copy=True), longer.ends[:, None] + np.arange(-added, 0)
    values[rows, :count], values[rows, count:] = 0, longer.filled[rows, count:]
    return dataclasses.replace(grid, panel=longer.with_values(values))


def _with_history(grid: Grid, lengths: Indices) -> Indices:
    """Returns the series that have rows up to their origin, and names any other."""
    name = grid.panel.describe(int(lengths.argmin()))
    if not lengths.any():
        raise UserError(
            f"There is no row of {name} with a target before the forecast's origin. Give a later"
            " origin, or more rows."
        )
    if others := int((lengths == 0).sum()):
        _log.warning(
            f"{others:,} series, the first of them {name.removeprefix('series ')}, have no target"
            " before the forecast's origin, or end earlier, and get no forecast."
        )
    return np.flatnonzero(lengths)


def _ages(request: Request) -> Indices:
    """Returns how long before the origin each column's last value lies, or 0 if there is none."""
    panel, before = request.grid.panel, request.origins - 1
    if not np.isnan(values := panel.frame.to_numpy()[before]).any():
        return np.ones(values.shape, np.int64)
    last = panel.last_known[before]
    return np.where(last < 0, 0, request.origins[:, None] - last)


def _check_targets(request: Request) -> None:
    """Does what `_check_history` does for a model that takes gaps as they are."""
    config, panel = request.config, request.grid.panel
    ages = _ages(request)[:, : len(config.targets)]
    seen = (ages > 0) & ((ages <= request.context) | (not request.fitted.is_pretrained))
    if request.since is not None:
        times, last = panel.frame.index, (request.origins[:, None] - ages.clip(1))
        seen &= instants_of(times)[last] >= instant_of("since", request.since, times)
    if not seen.any():
        raise UserError(
            f"No target has a value in the {request.context:,} steps before the forecast."
            " Check data.targets, and any origin, since or context."
        )
    for marked, fault in [
        (~seen, f"no value in the last {request.context:,} steps, and no forecast"),
        (
            seen & (ages > 1),
            "no value in its last rows, and its forecast starts after them all the same",
        ),
    ]:
        if marked.any():
            window, target = np.argwhere(marked)[0]
            more = f" So do {marked.sum() - 1:,} more." if marked.sum() > 1 else ""
            name = panel.describe(request.series[window])
            _log.warning(f"{config.targets[target]!r} of {name} has {fault}.{more}")


def _check_history(request: Request) -> None:
    """Refuses a history that is short or has a column with no value, and warns of a thin one."""
    config, panel, context = request.config, request.grid.panel, request.context

    def first(marked: np.ndarray) -> tuple[int, str]:
        return int(marked.argmax()), panel.describe(request.series[marked.argmax()])

    least = 1 if request.fitted.from_corpus else config.sizes.history
    if (is_short := request.lengths < least).any():
        window, name = first(is_short)
        raise UserError(
            f"A forecast needs {least:,} rows of history, and {request.lengths[window]:,} were"
            f" given for {name}. Give more rows, or a shorter context if the model allows."
        )
    if (is_empty := (ages := _ages(request)) == 0).any():
        window, name = first(is_empty.any(axis=1))
        raise UserError(
            f"{panel.frame.columns[is_empty[window].argmax()]!r} has no value in the history of"
            f" {name}. Give it one, or leave that series out."
        )
    stale = (ages[:, : len(config.targets)].min(axis=1) - 1).clip(max=context)
    if stale.any():
        window, name = first(stale > 0)
        _log.warning(
            f"The last {stale[window]:,} steps of {name} have no target. Its forecast starts after"
            " them all the same."
        )
    before = np.append(0, observed_rows(panel, config).cumsum())
    seen = before[request.origins] - before[request.origins - request.lengths.clip(max=context)]
    if (2 * seen < context).any():
        window, name = first(2 * seen < context)
        _log.warning(
            f"Only {seen[window]:,} of the last {context:,} steps of {name} have a value, so its"
            " forecast has little to go on."
        )
