"""A backtest: forecasts from one origin after another, with updates, and their scores."""

import dataclasses
import logging
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.marks import clock_of
from autoformer_jax.data.scaling import Values
from autoformer_jax.data.screening import screened
from autoformer_jax.data.splits import TEST_FRACTION, origins_between
from autoformer_jax.errors import UserError, require_integer
from autoformer_jax.evaluation.metrics import MODEL, Tally, naive_mae
from autoformer_jax.forecaster.anomalies import judged, surprises
from autoformer_jax.forecaster.backtest_result import MOST_FORECASTS, Backtest
from autoformer_jax.forecaster.distribution import RequestedColumns
from autoformer_jax.forecaster.fitted import Fitted
from autoformer_jax.forecaster.forecasting import distributions
from autoformer_jax.forecaster.frames import key_columns
from autoformer_jax.forecaster.request import Request
from autoformer_jax.forecaster.updating import require_updatable, updated
from autoformer_jax.messages import hushed
from autoformer_jax.tables.frequency import DAY
from autoformer_jax.tables.panel import Indices, Panel, instant_of, instants_of

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BacktestTimes:
    """When a backtest forecasts and updates. `Forecaster.backtest` describes the fields."""

    stride: int = 1
    at: Any = None
    start: Any = None
    update_every: int | None = None

    def __post_init__(self) -> None:
        require_integer("stride", self.stride, 1)
        if self.update_every is not None:
            require_integer("update_every", self.update_every, 1)
        if self.at is not None and not re.fullmatch(
            r"([01]?\d|2[0-3])(:[0-5]\d){1,2}", str(self.at)
        ):
            raise UserError(f"at is {self.at!r}. Give a time of day, such as 10:00.")


def backtest(
    fitted: Fitted, given: Panel, requested: RequestedColumns, when: BacktestTimes
) -> Backtest:
    """Forecasts as `predict` would have at each origin, and scores what then happened."""
    if when.update_every:
        require_updatable(fitted)
    # The naive forecasts are spared the faults, as the model is. The actual values keep them.
    config, panel = fitted.config.data, screened(given, fitted.config.data)
    key_columns(config)
    origins, updates = _origins(fitted.held_out or fitted, given, when)
    series, times = panel.series_of(origins), panel.in_table_zone(panel.frame.index[origins])
    _log.info(f"Scoring {len(origins):,} forecasts that start from {times.min()} to {times.max()}.")
    lengths, steps = origins - panel.starts[series], np.arange(config.lead, config.reach)
    shape = len(origins), len(config.targets), len(steps)
    is_kept, kept = np.prod(shape) <= MOST_FORECASTS, dict[str, Values]()
    tally = Tally(series, pd.factorize(times, sort=True)[0], len(steps), config.targets)
    units = naive_mae(panel, len(config.targets), config.sizes.season, origins)
    seasons = _naive_seasons(panel, config)
    request = Request(
        fitted=fitted,
        panel=given,
        series=series,
        lengths=lengths,
        context=fitted.context_for(panel, lengths),
        is_backtest=True,
    )
    # Anomalies are found in the first steps of some windows, which then do not overlap.
    apart, span = _apart(request)
    first_steps = np.empty((3, len(config.targets), len(apart), span))
    actual, blocks = request.of_windows(apart).actual(span), []
    for positions, block in _with_updates(request, updates):
        blocks.append(block)
        for part, ahead in distributions(block):
            own, columns = positions[part], ahead.columns(requested)
            columns = {name: x[:, config.lead :] for name, x in columns.items()}
            columns["actual"] = given.frame.to_numpy()[origins[own, None] + steps, : shape[1]]
            forecasts = {MODEL: columns["forecast"]}
            for method, season in seasons.items():
                forecasts[method] = panel.repeated(origins[own], steps, season, np.arange(shape[1]))
            # All methods are scored on the same values.
            truth = np.where(np.isnan(sum(forecasts.values())), np.nan, columns["actual"])
            for method, forecast in forecasts.items():
                tally.add(method, own, forecast, truth, units[series[own]])
            tally.add_quantiles(own, ahead.after_lead, truth, requested.levels)
            for name, column in columns.items() if is_kept else ():
                kept.setdefault(name, np.empty(shape))[own] = column.swapaxes(1, 2)
            if (is_apart := np.isin(own, apart)).any():
                places = np.searchsorted(apart, own).clip(max=len(apart) - 1)
                first_steps[:, :, places[is_apart]] = judged(ahead, actual[places])[:, :, is_apart]

    # The first weights have seen none of the rows.
    found = surprises(blocks[0].at(series[apart], lengths[apart]), actual, first_steps)
    return Backtest(
        scores=tally.overall(),
        windows=len(origins),
        _request=request,
        _blocks=blocks,
        _requested=requested,
        _tally=tally,
        _surprises=found,
        _kept=kept,
    )


def _apart(request: Request) -> tuple[Indices, int]:
    """Returns the positions of windows that are up to a horizon apart, and the steps between."""
    series, origins, reach = request.series, request.origins, request.config.reach
    gaps = np.diff(origins)[np.diff(series) == 0]
    stride = int(np.median(gaps)) if len(gaps) else reach
    every = max(reach // stride, 1)
    from_last = np.searchsorted(series, series, side="right") - 1 - np.arange(len(series))
    return np.flatnonzero(from_last % every == 0), min(every * stride, reach)


def _origins(fitted: Fitted, panel: Panel, when: BacktestTimes) -> tuple[Indices, Indices]:
    """Returns the rows at which forecasts start, and how many updates come before each."""
    config, times = fitted.config.data, panel.frame.index
    if not (fitted.knows_series or fitted.is_pretrained):
        _log.info("Each series counts as new. If the corpus had its last rows, scores may flatter.")
    least = fitted.least_history(config)
    firsts = np.minimum(
        panel.starts + _rows_before(fitted, panel, when.start).clip(least), panel.ends
    )
    origins = origins_between(panel, config, firsts, panel.ends, least)
    if not len(origins):
        unseen = "to score"
        if len(fitted.trained_until):
            last = fitted.time_of(fitted.trained_until.max())
            unseen = f"that the model was not trained on (it has seen up to {last})"
        raise UserError(
            f"A backtest needs {config.reach:,} rows {unseen}, after {least:,} rows of history, and"
            " no series has them with values. Shorten the horizon, or give a table that goes on"
            " further or an earlier start."
        )
    if when.at is not None:
        hour, minute, second = map(int, f"{when.at}:0".split(":")[:3])
        clock = clock_of(times[origins])
        is_at = (clock % DAY == (3600 * hour + 60 * minute + second) * 10**6) & isinstance(
            times, pd.DatetimeIndex
        )
        if not is_at.any():
            raise UserError(
                f"at is {when.at}, and no forecast could start at that time of day. The first could"
                f" start at {times[origins[0]]}, and the step is {config.frequency}."
            )
        # An hour that a clock change repeats is taken once.
        origins, clock = origins[is_at], clock[is_at]
        origins = origins[
            np.append(True, (np.diff(clock) != 0) | (np.diff(panel.series_of(origins)) != 0))
        ]
    ranks = np.unique(instants_of(times[origins]), return_inverse=True)[1]
    steps = (
        ranks
        if when.at is not None
        else panel.frequency.ticks(times[origins]) // panel.frequency.count
    )
    is_taken = _at_stride(panel, origins, steps, when.stride)
    return origins[is_taken], ranks[is_taken] // (when.stride * (when.update_every or len(times)))


def _at_stride(panel: Panel, origins: Indices, steps: Indices, stride: int) -> np.ndarray:
    """Marks every so many origins by their ``steps`` in time, so that all series share them."""
    series, firsts = np.unique(panel.series_of(origins), return_index=True)
    is_taken = steps % stride == pd.Series(steps[firsts] % stride).mode()[0]
    if len(others := np.setdiff1d(series, panel.series_of(origins[is_taken]))):
        _log.warning(
            f"{len(others):,} series, the first of them {panel.keys[others[0]]!r}, have no origin"
            " at that stride, and are not scored."
        )
    return np.asarray(is_taken)


def _rows_before(fitted: Fitted, panel: Panel, start: Any) -> Indices:
    """Counts each series' rows that are not scored. A new series is scored on its last rows."""
    sizes, config, times = np.diff(panel.borders), fitted.config.data, panel.frame.index
    seen = panel.count_by_series(instants_of(times) <= panel.by_row(fitted.seen_until(panel)))
    if start is not None:
        earlier = panel.count_by_series(instants_of(times) < instant_of("start", start, times))
        if (seen > earlier).any():
            _log.warning("The model has seen rows from start on, and those are not scored.")
        return np.maximum(seen, earlier)
    test = (sizes * (config.test_fraction or TEST_FRACTION)).astype(int).clip(config.reach)
    return np.where(fitted.preprocessor.positions(panel.keys) < 0, sizes - test, seen)


def _with_updates(request: Request, updates: Indices) -> Iterator[tuple[Indices, Request]]:
    """Yields the positions of some windows, and those with a forecaster that has not seen them.

    Where it was refitted on rows of a window's times, that is the forecaster from before the refit.
    """
    fitted, panel, numbers = request.fitted, request.panel, np.unique(updates)
    instants = instants_of(panel.frame.index[request.origins])
    # Of any series, since one that is new may be a known one under another id.
    is_seen = instants <= fitted.trained_until.max(initial=np.iinfo(np.int64).min)

    def block(chosen: np.ndarray, fitted: Fitted) -> tuple[Indices, Request]:
        own = np.flatnonzero(chosen)
        return own, dataclasses.replace(request.of_windows(own), fitted=fitted)

    if fitted.held_out and is_seen.any():
        _log.info("The rows that it was refitted on are forecast by its weights from before that.")
        if len(numbers) == 1:
            parts = (is_seen, fitted.held_out), (~is_seen, fitted)
            yield from (block(chosen, own) for chosen, own in parts if chosen.any())
            return
        fitted = fitted.held_out
    if len(numbers) > 1 and fitted.knows_series:
        _log.info(f"The forecaster is updated {len(numbers) - 1:,} times on the way.")
    for number in numbers:
        with hushed(number > 0):
            if number:
                fitted = updated(fitted, request.panel, instants[updates == number].min())
            yield block(updates == number, fitted)


def _naive_seasons(panel: Panel, config: DataConfig) -> dict[str, int]:
    seasons = {"repeat_last": 1, "seasonal_naive": config.sizes.season}
    week = 7 * DAY / (panel.frequency.length or DAY)
    if (panel.frequency.resolution or DAY) < DAY and abs(week - round(week)) < 1e-6:
        seasons["weekly_naive"] = round(week)
    return seasons
