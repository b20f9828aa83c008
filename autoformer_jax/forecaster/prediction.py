"""Runs the model over a request's windows, and gives its forecasts as a frame."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.analysis.plots import MOST_PANELS, Outlook, plot_outlooks
from autoformer_jax.batch import Inputs
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.scaling import Scaler, Values
from autoformer_jax.data.screening import (
    warn_of_another_level,
    warn_of_unfamiliar_covariates,
    warn_of_unusual_ends,
)
from autoformer_jax.data.splits import observed_rows
from autoformer_jax.errors import UserError
from autoformer_jax.forecaster.distribution import Distribution, RequestedColumns
from autoformer_jax.forecaster.fitted import Fitted
from autoformer_jax.forecaster.programs import scaled_forecasts
from autoformer_jax.forecaster.request import Request
from autoformer_jax.interop.exporting import input_names
from autoformer_jax.models.wrappers import one_target_each
from autoformer_jax.ops.quantiles import spans_median
from autoformer_jax.storage.files import PathLike
from autoformer_jax.storage.memory import require_memory
from autoformer_jax.tables.cells import UNNAMED
from autoformer_jax.tables.frequency import DAY, WEEKDAYS
from autoformer_jax.tables.numeric_times import parts_of
from autoformer_jax.tables.panel import Indices, Panel, instants_of
from autoformer_jax.tables.reader import ABSENT_ZERO, closed_weekdays
from autoformer_jax.training.prediction import with_mask

_log = logging.getLogger(__name__)


def distributions(request: Request) -> Iterator[tuple[slice, Distribution]]:
    """Yields the positions of some windows, in order, and what may follow them."""
    fitted, config = request.fitted, request.config
    model, batch_size = fitted.model, fitted.config.train.batch_size
    # Each kind of warning is given once, and a backtest gives none.
    checks_covariates = config.robust and not request.is_backtest
    checks_level = not (fitted.preprocessor.needs.scales_itself or request.is_backtest)
    checks_ends = not request.is_backtest
    for part, panel, origins in request.chunks():
        data, done = request.preprocessor.transform(panel, origins, request.peers), part.start
        checks_covariates = checks_covariates and not warn_of_unfamiliar_covariates(
            panel, config, data.scaler
        )
        checks_level = checks_level and not warn_of_another_level(data, origins)
        checks_ends = checks_ends and not warn_of_unusual_ends(panel, config, origins)
        for forecasts in scaled_forecasts(model, data, origins, batch_size):
            own = slice(done, done := done + len(forecasts.origins))
            floors = request.floors(own, forecasts.outputs.extras.get("has_floor"))
            yield own, Distribution(data, forecasts, fitted.calibration, floors)


def predict(request: Request, requested: RequestedColumns) -> pd.DataFrame:
    """Returns a row for each series, target and time, in that order."""
    fitted, config, count = request.fitted, request.config, len(request.series)
    warn_of_thin_calibration(fitted, requested)
    shape = count, len(config.targets), config.reach - config.lead
    needed = 12 * np.prod(shape, dtype=float) * (requested.count + 3 + 2 * len(config.id_columns))
    remedy = "Forecast some of the series at a time, or fewer steps or quantiles."
    require_memory(f"A forecast of {np.prod(shape):,} rows", needed, remedy)
    values = dict[str, Values]()
    for part, ahead in distributions(request):
        for name, column in ahead.columns(requested).items():
            values.setdefault(name, np.empty(shape))[part] = column[:, config.lead :].swapaxes(1, 2)
    has_bands = fitted.calibration.windows or spans_median(list(ahead.part.outputs.quantiles))
    if (requested.levels or requested.quantiles or requested.mean) and not has_bands:
        _log.warning("The model gives no quantiles, so its bands are empty until it is fitted.")
    if (is_closed := _on_closed_days(request)) is not None:
        values = {name: np.where(is_closed[:, None], np.nan, x) for name, x in values.items()}
    return forecast_frame(request.panel, config, request.series, request.lengths, values)


def _on_closed_days(request: Request) -> np.ndarray | None:
    """Marks the ``[windows, steps]`` on a day of the week on which their series has no values."""
    panel, config, series = request.panel, request.config, request.series
    observed, lengths = observed_rows(panel, config) > 0, 0 * panel.starts
    if observed.all() or (panel.frequency.resolution or np.inf) > DAY:
        return None
    lengths[series] = request.lengths
    if not (closed := closed_weekdays(panel, observed, lengths)).any():
        return None
    first, day = np.argwhere(closed)[0]
    others = closed.any(axis=1).sum() - 1
    more = f" So are those of {others:,} more." if others else ""
    _log.warning(
        f"On {WEEKDAYS[day]}, {panel.describe(first)} has hardly any values, so its forecasts"
        f" for that day are empty.{more} {ABSENT_ZERO}"
    )
    steps = config.reach - config.lead
    ahead = panel.stretches(series, request.lengths + config.lead, 0 * series + steps).frame.index
    days = pd.DatetimeIndex(ahead).day_of_week.to_numpy().reshape(-1, steps)
    return np.asarray(closed[series[:, None], days])


def lags(request: Request) -> pd.DataFrame:
    """Returns a row for each period that the pretrained model found in each series and target."""
    extras = [ahead.part.outputs.extras for _, ahead in distributions(request)]
    if "periods" not in extras[0]:
        raise UserError(
            "This is for the pretrained model and the blend. For the lags of another, fit it with"
            " workdir=, and give that folder to af.runs.inspect or `autoformer inspect`."
        )
    names = "periods", "scores", "shares"
    periods, scores, shares = (np.concatenate([x[name] for x in extras]) for name in names)
    window, target, _ = found = np.nonzero(~np.isnan(periods))
    ids = request.panel.id_columns(request.series[window])
    columns = {"lag": periods, "score": scores.clip(0), "weight": shares}
    columns = {name: values[found].round(2) for name, values in columns.items()}
    return pd.DataFrame({**ids, "target": pd.Index(request.config.targets)[target], **columns})


def inputs(request: Request) -> Inputs:
    """Returns the windows as the model and its export take them."""
    preprocessor, model = request.preprocessor, request.fitted.model
    shapes, windows = model.shapes, len(request.series) * len(request.config.targets)
    forms = (shapes.of_inputs() | shapes.of_extra_inputs(preprocessor.needs)).values()
    needed = 12 * windows / len(shapes.targets) * sum(np.prod(shape) for shape, _ in forms)
    remedy = "Give fewer series at a time, or the forecaster a shorter context."
    require_memory(f"Windows of {shapes.context:,} rows for these series", needed, remedy)
    panel, origins = request.cut(slice(0, len(request.series)))
    if preprocessor.needs.scales_itself and not request.fitted.knows_series:
        ones = np.ones((len(preprocessor.keys), panel.frame.shape[1]))
        preprocessor = dataclasses.replace(preprocessor, scaler=Scaler(0 * ones, ones))
    scaled = preprocessor.transform(panel, origins, request.peers)
    found = with_mask(scaled.windows(origins).inputs)
    if model.reads_nan:
        history: Any = np.where(np.asarray(found.observed), found.history, np.nan)
        found = dataclasses.replace(found, history=history)
    if len(scaled.shapes.targets) != len(model.shapes.targets):
        found = one_target_each(found, scaled.shapes)
    return Inputs(**{name: getattr(found, name) for name in input_names(model)})


def plot(request: Request, forecast: pd.DataFrame, path: PathLike | None, series: int) -> Any:
    """Draws the first of the forecasts that `predict` gave, of a table of so many series."""
    config, outlooks, names = request.config, [], request.config.targets
    horizon, total = config.reach - config.lead, series * len(names)
    panel, origins = request.cut(slice(0, min(len(request.series), MOST_PANELS)))
    for i in range(min(total, MOST_PANELS)):
        window, target = divmod(i, len(names))
        first = origins[window] - min(request.context, max(4 * config.reach, 48))
        past = panel.frame.iloc[max(first, panel.starts[window]) : origins[window], target]
        past = past.iloc[int(past.notna().argmax()) :]
        own = forecast.iloc[i * horizon : (i + 1) * horizon]
        outlooks.append(
            Outlook(
                label=f"{panel.keys[window]}\n{names[target]}".strip(),
                history=past.set_axis(panel.in_table_zone(past.index)),
                forecast=own.set_index(key_columns(config)[0]),
            )
        )
    shown = f": the first {MOST_PANELS} of {total:,}" if total > MOST_PANELS else ""
    zone = f" ({panel.zone})" if panel.zone else ""
    return plot_outlooks(outlooks, path, title=f"Forecast of {horizon:,} steps{zone}{shown}")


def warn_of_thin_calibration(fitted: Fitted, requested: RequestedColumns) -> None:
    """Warns if too few held-out windows stand behind the widest interval."""
    levels = [*requested.levels, *(abs(200 * level - 100) for level in requested.quantiles)]
    windows = fitted.calibration.windows
    if levels and fitted.calibration.is_thin(max(levels)):
        _log.warning(
            f"The intervals rest on {windows:,} held-out windows, which is few, and may be too"
            " narrow. More rows or a larger data.validation_fraction would help."
        )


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
