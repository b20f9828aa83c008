"""Runs the model over a request's windows, and says what may follow each."""

import logging
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from autoformer_jax.data.scaling import Values
from autoformer_jax.data.screening import warn_of_another_level, warn_of_unfamiliar_covariates
from autoformer_jax.data.splits import observed_rows
from autoformer_jax.forecaster.distribution import Distribution, RequestedColumns
from autoformer_jax.forecaster.fitted import Fitted
from autoformer_jax.forecaster.monotone import moves_of, with_signs
from autoformer_jax.forecaster.programs import scaled_forecasts
from autoformer_jax.forecaster.request import Request
from autoformer_jax.tables.frequency import DAY, WEEKDAYS
from autoformer_jax.tables.panel import Indices, Panel
from autoformer_jax.tables.reader import ABSENT_ZERO, closed_weekdays

_log = logging.getLogger(__name__)


def distributions(request: Request) -> Iterator[tuple[slice, Distribution]]:
    """Yields the positions of some windows, in order, and what may follow them."""
    config, needs = request.config, request.fitted.preprocessor.needs
    # Each kind of warning is given once, and a backtest gives none.
    checks_covariates = config.robust and not request.is_backtest
    checks_level = not (needs.scales_itself or request.is_backtest)
    for part in request.chunks:
        panel, origins = request.cut(part)
        for own, ahead in distributions_of_cut(request, part, panel, origins):
            if own.start == part.start:
                checks_covariates = checks_covariates and not warn_of_unfamiliar_covariates(
                    panel, config, ahead.data.scaler
                )
                checks_level = checks_level and not warn_of_another_level(ahead.data, origins)
            yield own, ahead


def distributions_of_cut(
    request: Request, part: slice, panel: Panel, origins: Indices
) -> Iterator[tuple[slice, Distribution]]:
    """Does that for one chunk, given what `Request.cut` returned for it, or a variant of that."""
    config, done = request.config, part.start
    signs = {list(panel.frame).index(name): x for name, x in config.signs.items()}
    lasts = {column: panel.filled[origins - 1, column] for column in signs}
    moves = [x for own in signs.items() for x in moves_of(panel, origins, config.reach, *own)]
    variants = [lasts, *(lasts | {move.column: move.level} for move in moves)]
    each = [_of_model(request, part, holding(panel, origins, x), origins) for x in variants]
    for ahead, *others in zip(*each, strict=True):
        own = slice(done, done := done + len(ahead.floors))
        if signs:
            windows = slice(own.start - part.start, own.stop - part.start)
            ahead = with_signs(ahead, list(zip(moves, others, strict=True)), windows)
        yield own, ahead


def holding(panel: Panel, firsts: Indices, levels: Mapping[int, Values]) -> Panel:
    """Sets some columns to one level for each series, from these rows to its end."""
    if not levels:
        return panel
    values = panel.frame.to_numpy(copy=True)
    is_held = np.arange(len(values)) >= panel.by_row(firsts)
    for column, level in levels.items():
        values[is_held, column] = panel.by_row(level)[is_held]
    return panel.with_values(values)


def _of_model(
    request: Request, part: slice, panel: Panel, origins: Indices
) -> Iterator[Distribution]:
    fitted, done = request.fitted, part.start
    data = request.preprocessor.transform(panel, origins, request.peers)
    sizes = fitted.config.train.batch_size, request.usual_chunk
    for forecasts in scaled_forecasts(fitted.model, data, origins, *sizes):
        own = slice(done, done := done + len(forecasts.origins))
        floors = request.floors(own, forecasts.outputs.extras.get("has_floor"))
        yield Distribution(data, forecasts, fitted.calibration, floors)


def on_closed_days(request: Request) -> np.ndarray:
    """Marks the ``[windows, steps]`` on a day of the week on which their series has no values."""
    panel, config, series = request.panel, request.config, request.series
    observed, lengths = observed_rows(panel, config) > 0, 0 * panel.starts
    nothing = np.zeros((len(series), config.reach - config.lead), bool)
    if observed.all() or (panel.frequency.resolution or np.inf) > DAY:
        return nothing
    lengths[series] = request.lengths
    if not (closed := closed_weekdays(panel, observed, lengths)).any():
        return nothing
    first, day = np.argwhere(closed)[0]
    others = closed.any(axis=1).sum() - 1
    more = f" So are those of {others:,} more." if others else ""
    _log.warning(
        f"On {WEEKDAYS[day]}, {panel.describe(first)} has hardly any values, so its forecasts"
        f" for that day are empty.{more} {ABSENT_ZERO}"
    )
    steps = nothing.shape[1]
    ahead = panel.stretches(series, request.lengths + config.lead, 0 * series + steps).frame.index
    days = pd.DatetimeIndex(ahead).day_of_week.to_numpy().reshape(-1, steps)
    return np.asarray(closed[series[:, None], days])


def warn_of_thin_calibration(fitted: Fitted, requested: RequestedColumns) -> None:
    """Warns if too few held-out windows stand behind the widest interval."""
    levels = [*requested.levels, *(abs(200 * level - 100) for level in requested.quantiles)]
    windows = fitted.calibration.windows
    if levels and fitted.calibration.is_thin(max(levels)):
        _log.warning(
            f"The intervals rest on {windows:,} held-out windows, which is few, and may be too"
            " narrow. More rows or a larger data.validation_fraction would help."
        )
