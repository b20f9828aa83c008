"""Dated forecasts in original units."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from etils import epath

from autoformer_jax.analysis.forecast_plots import MOST_PANELS, Outlook, plot_outlooks
from autoformer_jax.batch import Shapes
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.preprocessor import Preprocessor
from autoformer_jax.data.scaled_panel import ScaledPanel
from autoformer_jax.data.screening import warn_of_another_level, warn_of_unfamiliar_covariates
from autoformer_jax.data.transforms import Values
from autoformer_jax.errors import UserError, require_integer
from autoformer_jax.forecaster import history
from autoformer_jax.forecaster.distribution import Distribution, floors_of
from autoformer_jax.forecaster.fitted import Fitted
from autoformer_jax.models import Model
from autoformer_jax.models.blend.model import Blend
from autoformer_jax.models.weights import buffers_of, params_of, with_params
from autoformer_jax.models.zero_shot.model import Pretrained
from autoformer_jax.runs.preparation import build_model
from autoformer_jax.tables.cells import UNNAMED
from autoformer_jax.tables.config import READING
from autoformer_jax.tables.files import TableLike
from autoformer_jax.tables.panel import Indices, Panel
from autoformer_jax.training.prediction import Forecasts

_log = logging.getLogger(__name__)

# Series are preprocessed in chunks of about so many rows, since their marks take much memory.
_ROWS_AT_ONCE = 500_000


@dataclasses.dataclass(frozen=True, eq=False)
class Request:
    """One window to forecast for each series.

    Attributes:
        fitted: The forecaster, as it applies to this table.
        panel: The rows that the windows need, in original units.
        origins: The row at which each forecast starts.
        preprocessor: The forecaster's, for these series and this context.
        floors: ``[series, targets]``, the least forecast of each.
        zone: The one that the table's times were in.
    """

    fitted: Fitted
    panel: Panel
    origins: Indices
    preprocessor: Preprocessor
    floors: Values
    zone: Any

    def times(self, rows: Any) -> pd.Index:
        """Returns the times of these rows, in the table's zone."""
        times = self.panel.frame.index[rows]
        return pd.DatetimeIndex(times).tz_convert(self.zone) if self.zone else times


def key_columns(config: DataConfig) -> tuple[str | None, str]:
    """Returns what forecasts call the series and the time, and refuses a name that they use."""
    time = config.time[0] if config.time else "step"
    names = config.series_id, "time" if time.startswith(UNNAMED) else time
    for name in names:
        if name in ("target", "forecast", "trend", "seasonal") or names[0] == names[1]:
            raise UserError(f"Forecasts have a column {name!r} of their own. Rename the table's.")
    return names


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
    """Reads the tables, and lays out the windows. A ``context`` replaces the forecaster's."""
    if context is not None:
        require_integer("context", context, 1)
        if context != fitted.config.data.context:  # Before any complaint about the rows.
            fitted.model.config.for_other_contexts(fitted.model.shapes)
    if future is not None and not fitted.config.data.future:
        raise UserError(
            "future was given, and the forecaster has no future covariates. Make one with"
            " data.future, which names their columns, or leave it out."
        )
    fitted, rows, grid = fitted.open(table, reading)
    config = fitted.config.data
    key_columns(config)
    template = bool(config.future) and future is None
    lengths = history.history_lengths(grid, config, origin, template=template)
    is_flexible, series = fitted.takes_any_history, np.arange(len(lengths))
    if is_flexible and not lengths.all():
        raise UserError(
            f"There is no row of {grid.panel.describe(int(lengths.argmin()))} with a target before"
            " the forecast's origin. Give a later origin, or leave that series out."
        )
    floors = floors_of(grid.panel, config, grid.panel.starts + lengths, series)
    config = dataclasses.replace(config, context=context or fitted.context_for(lengths))
    if fitted.from_corpus and not is_flexible:
        grid, lengths = history.with_padding(grid, lengths, config.sizes.history)
    preprocessor = dataclasses.replace(fitted.preprocessor, config=config)
    whole = ((preprocessor.positions(grid.panel.keys) < 0) | (since is not None)) & (
        not is_flexible
    )
    least = 1 if is_flexible else config.sizes.history
    panel, origins = history.with_horizon(grid, config, lengths, whole, least)
    if since is not None and is_flexible:
        panel = history.without_earlier(panel, config, since)
    elif since is not None:
        panel = history.with_backcast(panel, config, origins, since)
    if is_flexible and not fitted.is_pretrained:
        panel = history.with_last_known(panel, config, origins)
    (history.check_targets if is_flexible else history.check_history)(panel, config, origins)
    if config.future:
        given = None
        if future is not None:
            spelling = {name: value for name, value in reading.items() if name in READING}
            others = dict.fromkeys(("targets", "past", "static", "categorical"), ())
            given = fitted.read(future, spelling, name="The future table", **others)
        panel = history.with_future(panel, config, origins, given)
    zone = getattr(rows.times, "tz", None)
    return Request(fitted, panel, origins, preprocessor.for_series(panel), floors, zone)


def predict(
    request: Request, levels: list[float], quantiles: list[float], *, parts: bool, mean: bool
) -> pd.DataFrame:
    """Returns a row for each series, target and time, in that order."""
    fitted, panel, config = request.fitted, request.panel, request.preprocessor.config
    warn_of_thin_calibration(fitted, sorted([*levels, *(abs(200 * x - 100) for x in quantiles)]))

    def columns_of(ahead: Distribution) -> dict[str, Values]:
        columns = {"forecast": (forecast := ahead.quantile(0.5))}
        if mean:
            columns["mean"] = ahead.mean()
        for level in levels:
            columns[f"lo_{level:g}"], columns[f"hi_{level:g}"] = ahead.band(level)
        columns |= {f"q_{level:g}": ahead.quantile(level) for level in quantiles}
        if parts:
            trend = ahead.data.unscale(ahead.part.outputs.trend, ahead.part.origins)
            columns |= {"trend": trend, "seasonal": forecast - trend}
        return columns

    chunks, faults, done = [], [], 0
    for data, part in _forecasts(request):
        floors = request.floors[done : (done := done + len(part.origins))]
        chunks.append(columns_of(Distribution(data, part, fitted.calibration, floors)))
        if isinstance(fitted.model, Pretrained | Blend):
            faults.append(part.outputs.extras["fault"].reshape(len(floors), -1).astype(int))
    if faults:
        _warn_of_faults(request, np.concatenate(faults))
    values = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    count, horizon, targets = values["forecast"].shape
    series, target, step = np.indices((count, targets, horizon)).reshape(3, -1)
    id_name, time_name = key_columns(config)
    if taken := values.keys() & {id_name, time_name}:
        raise UserError(
            f"This forecast has a column {taken.pop()!r} of its own. Rename the table's."
        )
    return pd.DataFrame(
        {
            **({} if panel.ids is None else {str(id_name): panel.ids[series]}),
            time_name: request.times(request.origins[series] + step),
            "target": pd.Index(config.targets)[target],
            **{name: array[series, step, target] for name, array in values.items()},
        }
    )


def _warn_of_faults(request: Request, ages: Indices) -> None:
    """Names a value that the model passed over. ``ages`` is ``[series, targets]``, or 0 if none."""
    if len(found := np.argwhere(ages)):
        series, target = found[0]
        row, frame = request.origins[series] - ages[series, target], request.panel.frame
        more = f" So do values of {len(found) - 1:,} more series." if len(found) > 1 else ""
        _log.warning(
            f"{frame.columns[target]!r} of {request.panel.describe(series)} is"
            f" {frame.iloc[row, target]:g} at {request.times([row])[0]}, far from all its other"
            f" values, so it counts as a gap.{more}"
        )


def lags(request: Request) -> pd.DataFrame:
    """Returns a row for each period that the pretrained model found in each series and target."""
    panel, config = request.panel, request.preprocessor.config
    extras = [part.outputs.extras for _, part in _forecasts(request)]
    names = "periods", "scores", "shares"
    periods, scores, shares = (np.concatenate([x[name] for x in extras]) for name in names)
    series, target, _ = found = np.nonzero(~np.isnan(periods))
    ids = {} if panel.ids is None else {str(config.series_id): panel.ids[series]}
    columns = {"lag": periods, "score": scores.clip(0), "weight": shares}
    columns = {name: values[found].round(2) for name, values in columns.items()}
    return pd.DataFrame({**ids, "target": pd.Index(config.targets)[target], **columns})


def _forecasts(request: Request) -> Iterator[tuple[ScaledPanel, Forecasts]]:
    """Yields the scaled forecasts of all series in order, each with the rows that it is from."""
    fitted, panel, config = request.fitted, request.panel, request.preprocessor.config
    model = _with_context(fitted.model, config.sizes.context)
    borders = np.flatnonzero(np.diff(panel.starts // _ROWS_AT_ONCE)) + 1
    for series in np.split(np.arange(len(panel.starts)), borders):
        origins = request.origins[series] - panel.starts[series[0]]
        data = request.preprocessor.transform(panel.take(series[0], series[-1] + 1), origins)
        if config.robust:
            warn_of_unfamiliar_covariates(data.panel, config, data.scaler)
        if not fitted.takes_any_history:
            warn_of_another_level(data, origins)
        for part in fitted.forecasts(model, data, origins):
            yield data, part


def _with_context(model: Model, context: int) -> Model:
    """Returns the model with its weights, built for windows of this context."""
    if context == model.shapes.context or isinstance(model, Pretrained):
        return model
    _log.warning("The model and its intervals were made for a context of %d.", model.shapes.context)
    shapes: Shapes = dataclasses.replace(model.shapes, context=context)
    other = build_model(model.config.for_other_contexts(model.shapes), shapes)
    try:
        return with_params(other, params_of(model), buffers_of(model))
    except AssertionError as error:
        raise UserError(
            f"The model has weights that are sized by its context of {model.shapes.context:,}"
            " steps, and takes no other. Leave context out."
        ) from error


def plot(request: Request, forecast: pd.DataFrame, path: epath.PathLike) -> None:
    """Draws the first of the forecasts that `predict` gave."""
    panel, config, outlooks = request.panel, request.preprocessor.config, []
    horizon, names = config.sizes.horizon, config.targets
    total = len(forecast) // horizon
    for i in range(min(total, MOST_PANELS)):
        series, target = divmod(i, len(names))
        origin = request.origins[series]
        first = max(origin - min(config.sizes.context, max(4 * horizon, 48)), panel.starts[series])
        past = slice(first + int(panel.frame.iloc[first:origin, target].notna().argmax()), origin)
        own = forecast.iloc[i * horizon : (i + 1) * horizon]
        outlooks.append(
            Outlook(
                label=f"{panel.keys[series]}\n{names[target]}".strip(),
                history=panel.frame.iloc[past, target].set_axis(request.times(past)),
                forecast=own.set_index(key_columns(config)[1]),
            )
        )
    shown = f": the first {MOST_PANELS} of {total:,}" if total > MOST_PANELS else ""
    zone = f" ({request.zone})" if request.zone else ""
    plot_outlooks(outlooks, path, title=f"Forecast of {horizon:,} steps{zone}{shown}")


def warn_of_thin_calibration(fitted: Fitted, levels: list[float]) -> None:
    """Warns if too few held-out windows stand behind the widest interval."""
    if fitted.calibration is None:
        return
    windows, horizon = fitted.calibration.windows, fitted.model.shapes.horizon
    if levels and windows < max(2 * horizon, 400 / (100 - levels[-1])):
        _log.warning(
            f"The intervals rest on {windows:,} held-out windows, which is few, and may be too"
            " narrow. More rows or a larger data.validation_fraction would help."
        )
