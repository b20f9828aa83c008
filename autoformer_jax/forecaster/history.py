"""Finds where each series' forecast starts, and says what its history lacks."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.defaults import LONGEST_GAP
from autoformer_jax.data.screening import warn_of_faults
from autoformer_jax.data.splits import observed_rows
from autoformer_jax.errors import UserError, require_integer
from autoformer_jax.forecaster.fitted import Fitted
from autoformer_jax.forecaster.frames import key_columns, times_after
from autoformer_jax.forecaster.request import FutureTable, Request, values_ahead
from autoformer_jax.tables.config import READING
from autoformer_jax.tables.files import TableLike
from autoformer_jax.tables.panel import Indices, Panel, instant_of, instants_of, time_at
from autoformer_jax.tables.reader import with_zeros_at

_log = logging.getLogger(__name__)

# With absent="zero", the most steps past the table's end that count as 0, and the least chance that
# such a pause must have in the table's past.
_MOST_ZEROS, _LEAST_CHANCE = 400, 0.01


def read_request(
    fitted: Fitted,
    table: TableLike,
    reading: Mapping[str, Any],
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
    fitted, panel = fitted.open(table, reading)
    config, given = fitted.config.data, None
    key_columns(config)
    if origin is not None:
        panel, lengths = _up_to(
            panel, config, origin, min(context or config.sizes.context, LONGEST_GAP)
        )
    elif config.future and future is None:  # Rows at the end with no target hold the covariates.
        counted = (np.arange(len(panel.frame)) + 1) * observed_rows(panel, config)
        lengths = (np.maximum.reduceat(counted, panel.starts) - panel.starts).clip(0)
    else:
        lengths = np.diff(panel.borders)
    if future is not None:
        spelling = {name: value for name, value in reading.items() if name in READING}
        others = dict.fromkeys(("targets", "past", "static", "categorical"), ())
        given = FutureTable.of(
            fitted.read(future, spelling, name="The future table", **others), config
        )
        given.warn_of_other_series(panel)
    request = Request(
        fitted=fitted,
        panel=panel,
        series=np.arange(len(lengths)),
        lengths=lengths,
        context=context or fitted.context_for(panel, lengths),
        since=since,
        future=given,
    )
    request = _without(
        request,
        lengths == 0,
        lambda _, name: (
            f"There is no row of {name} with a target in the context before the forecast's origin."
            " Check origin, or give more rows."
        ),
    )
    request = _with_covariates(_with_history(request))
    if origin is None and config.time:
        _warn_of_early_ends(request)
    warn_of_faults(panel, request.faults)
    _check_history(request)
    return request


def _up_to(panel: Panel, config: DataConfig, origin: Any, context: int) -> tuple[Panel, Indices]:
    """Gives each series the steps that it lacks before a time, and counts its steps before that.

    They are gaps. With ``absent="zero"`` they are zeros, unless the table sells so often that its
    rows must be late. A series that ended too early gets a count of 0.
    """
    times, frequency = panel.frame.index, panel.frequency
    instant, starts = instant_of("origin", origin, times), times[panel.starts]
    ticks = frequency.ticks(time_at(instant, times)) - frequency.ticks(starts)
    lengths = ticks // frequency.count
    lengths = (lengths + (instants_of(frequency.shifted(starts, lengths)) < instant)).clip(0)
    sizes = np.diff(panel.borders)
    is_zero = config.absent == "zero" and _may_pause(panel, config, (lengths - sizes).min())
    has_ended = lengths - sizes >= (max(context, _MOST_ZEROS) if is_zero else context)
    if has_ended.all():
        series = int((lengths - sizes).argmin())
        raise UserError(
            f"origin is {origin}, which is {(lengths - sizes)[series]:,} steps past the end of"
            f" {panel.describe(series)}, at {times[panel.ends[series] - 1]}. Give an earlier"
            " origin, or later rows."
        )
    lengths[has_ended] = 0
    if (lengths <= sizes).all():
        return panel, lengths
    panel = panel.stretches(np.arange(len(sizes)), 0 * sizes, np.maximum(sizes, lengths))
    if is_zero:
        is_added = np.arange(len(panel.frame)) >= panel.by_row(panel.starts + sizes)
        panel = with_zeros_at(panel, is_added, len(config.targets))
    return panel, lengths


def _may_pause(panel: Panel, config: DataConfig, steps: int) -> bool:
    """Says whether chance could leave all series without a sale for so many steps."""
    sold = np.nan_to_num(panel.frame.to_numpy()[:, : len(config.targets)]).any(axis=1)
    quiet = 1 - panel.frame.index[sold].nunique() / panel.frame.index.nunique()
    return bool(quiet ** max(steps, 0) >= _LEAST_CHANCE)


def _without(request: Request, marked: np.ndarray, cause: Callable[[int, str], str]) -> Request:
    """Leaves out the marked windows, and names the first. It is an error only if none remains.

    ``cause`` says what is wrong, given a window's position and the name of its series.
    """
    if not marked.any():
        return request
    first = int(marked.argmax())
    problem = cause(first, request.panel.describe(request.series[first]))
    if marked.all():
        raise UserError(problem)
    more = f" ({marked.sum():,} series in all)" if marked.sum() > 1 else ""
    _log.warning(f"{problem} That series gets no forecast{more}.")
    return request.of_windows(np.flatnonzero(~marked))


def _with_covariates(request: Request) -> Request:
    """Leaves out the series that lack a future covariate at a time to forecast."""
    config, steps = request.config, request.config.reach
    if not config.future:
        return request
    panel = request.panel.stretches(request.series, request.lengths, 0 * request.series + steps)
    lacks = np.isnan(values_ahead(panel, config, panel.starts, request.future))[:, config.lead :]

    def cause(window: int, name: str) -> str:
        column = lacks[window].any(axis=0).argmax()
        rows = panel.starts[window] + config.lead + np.flatnonzero(lacks[window, :, column])
        times = [str(time) for time in panel.frame.index[rows]]
        shown = times if len(times) < 6 else [*times[:3], "...", times[-1]]
        return (
            f"{config.future[column]!r} is a future covariate, and {name} has no value of it for"
            f" {len(times):,} of the times to forecast: {', '.join(shown)}. Give them as"
            " future=TABLE (--future=FILE), or in rows with empty targets at the table's end. If"
            " its last rows are late, give origin."
        )

    return _without(request, lacks.any(axis=(1, 2)), cause)


def _with_history(request: Request) -> Request:
    """Leaves out the series that are too short for the model, or have a column with no value."""
    least, lengths = request.fitted.least_history(request.config), request.lengths
    request = _without(
        request,
        lengths < least,
        lambda window, name: (
            f"A forecast needs {least:,} rows of history, and {lengths[window]:,} were given for"
            f" {name}. Give more rows, or a shorter context if the model allows."
        ),
    )
    if request.fitted.reads_gaps:
        return request
    is_empty, columns = request.ages == 0, request.panel.frame.columns
    return _without(
        request,
        is_empty.any(axis=1),
        lambda window, name: (
            f"{columns[is_empty[window].argmax()]!r} has no value in the history of {name}. Give it"
            " one."
        ),
    )


def _warn_of_early_ends(request: Request) -> None:
    """Names a series whose forecast is for times that another series has rows of."""
    panel, series = request.panel, request.series
    lasts, firsts = (times_after(panel, series, request.lengths + step) for step in (-1, 0))
    if len(early := np.flatnonzero(firsts <= lasts.max())):
        first = early[firsts[early].argmin()]
        more = f" In all, {len(early):,} series end early." if len(early) > 1 else ""
        _log.warning(
            f"The table ends at {lasts.max()}, but {panel.describe(series[first])} ends at"
            f" {lasts[first]}, and is forecast from there.{more} To forecast all from one time,"
            " give origin."
        )


def _check_history(request: Request) -> None:
    """Names a target with no value or none lately, and a history that is mostly filled gaps."""
    config, panel, context = request.config, request.panel, min(request.context, LONGEST_GAP)
    ages = request.ages[:, : len(config.targets)]
    is_empty = np.zeros(ages.shape, bool)
    if request.fitted.reads_gaps:  # Other models get the last value, however old.
        is_empty = (ages == 0) | (ages > context)
        if request.since is not None:
            times, last = panel.frame.index, (request.origins[:, None] - ages.clip(1))
            is_empty |= instants_of(times)[last] < instant_of("since", request.since, times)
    if is_empty.all():
        raise UserError(
            f"No target has a value in the {context:,} steps before the forecast. Check"
            " data.targets, and any origin, since or context."
        )

    def warn(marked: np.ndarray, counts: Any, fault: str, remedy: str = "") -> None:
        for window, target in np.argwhere(marked)[:1]:
            more = f" So do {marked.sum() - 1:,} more." if marked.sum() > 1 else ""
            name, count = panel.describe(request.series[window]), counts[window, target]
            problem = f"{config.targets[target]!r} of {name} has {fault.format(count)}."
            _log.warning(f"{problem}{more}{remedy}")

    warn(is_empty, 0 * ages + context, "no value in the last {:,} steps, and no forecast")
    warn(
        ~is_empty & (ages > 1),
        ages - 1,
        "no value in the last {:,} steps before its forecast",
        " To forecast those steps, give the first of their times as origin.",
    )
    if not request.fitted.reads_gaps:
        before = np.append(0, observed_rows(panel, config).cumsum())
        firsts = request.origins - request.lengths.clip(max=context)
        seen = (before[request.origins] - before[firsts])[:, None]
        warn(2 * seen < context, seen, f"only {{:,}} of its last {context:,} values")
