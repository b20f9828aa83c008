"""Dated forecasts in original units."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from etils import epath
from flax import nnx

from autoformer_jax.analysis.forecast_plots import MOST_PANELS, Outlook, plot_outlooks
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.errors import UserError, require_integer
from autoformer_jax.forecaster.fitted import Fitted
from autoformer_jax.forecaster.history import (
    history_lengths,
    with_backcast,
    with_future,
    with_horizon,
)
from autoformer_jax.tables.cells import UNNAMED
from autoformer_jax.tables.files import TableLike
from autoformer_jax.tables.panel import Indices
from autoformer_jax.training.prediction import all_forecasts
from autoformer_jax.training.sharding import DeviceMesh
from autoformer_jax.training.state import params_of, with_params

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Ahead:
    """One window for each series, with the zone that its table's times were in."""

    dataset: Dataset
    origins: Indices
    zone: Any

    def times(self, rows: Any) -> pd.Index:
        times = self.dataset.table.index[rows]
        return pd.DatetimeIndex(times).tz_convert(self.zone) if self.zone else times


def key_columns(config: DataConfig) -> tuple[str | None, str]:
    """What forecasts call the series and the time."""
    time = config.time[0] if config.time else "step"
    names = config.series_id, "time" if time.startswith(UNNAMED) else time
    for name in names:
        if name in ("target", "forecast", "trend", "seasonal") or names[0] == names[1]:
            raise UserError(f"Forecasts have a column {name!r} of their own. Rename the table's.")
    return names


def look_ahead(
    fitted: Fitted,
    table: TableLike,
    reading: Mapping[str, Any],
    *,
    future: TableLike | None,
    origin: Any = None,
    since: Any = None,
    context: int | None = None,
) -> Ahead:
    """Reads the tables, and lays out the windows."""
    config = fitted.config.data
    if context is not None:
        require_integer("context", context, 1)
        if context != config.context:  # Before any complaint about the rows.
            fitted.model.config.for_other_contexts(fitted.model.shapes)
        config = dataclasses.replace(config, context=context)
    if future is not None and not config.future:
        raise UserError(
            "future was given, and the forecaster has no future covariates. Train one with"
            " data.future, or leave it out."
        )
    rows = fitted.read(table, reading)
    grid = fitted.grid(rows)
    lengths = history_lengths(grid, config, origin, template=bool(config.future) and future is None)
    panel, origins = with_horizon(grid, config, lengths)
    if since is not None:
        panel = with_backcast(panel, config, origins, since)
    if config.future:
        given = None
        if future is not None:
            given = fitted.read(future, reading, name="The future table", targets=(), past=())
        panel = with_future(panel, config, origins, given)
    dataset = fitted.dataset(panel, origins, context=context)
    return Ahead(dataset=dataset, origins=origins, zone=getattr(rows.times, "tz", None))


def predict(fitted: Fitted, ahead: Ahead, levels: list[float], *, parts: bool) -> pd.DataFrame:
    """A row for each series, target and time, in that order."""
    dataset, origins, model = ahead.dataset, ahead.origins, fitted.model
    if model.shapes != dataset.shapes:
        other = model.config.for_other_contexts(model.shapes).build(
            dataset.shapes, rngs=nnx.Rngs(0)
        )
        model = with_params(other, params_of(model))
        _log.warning(
            "The model and its intervals were made for a context of %d.",
            fitted.model.shapes.context,
        )
    scaled = all_forecasts(
        model, dataset, origins, fitted.config.train.batch_size, DeviceMesh.local()
    )
    forecast = dataset.unscale(scaled.forecast, origins)
    values = {"forecast": forecast}
    warn_of_thin_calibration(fitted, levels)
    for level, band in fitted.calibration.bands(dataset, origins, forecast, levels).items():
        values[f"lo_{level}"], values[f"hi_{level}"] = band
    if parts:
        trend = dataset.unscale(scaled.trend, origins)
        values |= {"trend": trend, "seasonal": forecast - trend}

    count, horizon, targets = forecast.shape
    series, target, step = np.indices((count, targets, horizon)).reshape(3, -1)
    id_name, time_name = key_columns(dataset.config)
    ids = dataset.panel.ids
    return pd.DataFrame(
        {
            **({} if ids is None else {str(id_name): ids[series]}),
            time_name: ahead.times(origins[series] + step),
            "target": pd.Index(dataset.target_names)[target],
            **{name: array[series, step, target] for name, array in values.items()},
        }
    )


def plot(ahead: Ahead, forecast: pd.DataFrame, path: epath.PathLike) -> None:
    """Draws the first of the forecasts that `predict` gave."""
    dataset, outlooks = ahead.dataset, []
    horizon, names = dataset.shapes.horizon, dataset.target_names
    total = len(forecast) // horizon
    for i in range(min(total, MOST_PANELS)):
        series, target = divmod(i, len(names))
        origin = ahead.origins[series]
        past = slice(origin - min(dataset.shapes.context, max(4 * horizon, 48)), origin)
        own = forecast.iloc[i * horizon : (i + 1) * horizon]
        outlooks.append(
            Outlook(
                label=f"{dataset.panel.keys[series]}\n{names[target]}".strip(),
                history=dataset.table.iloc[past, target].set_axis(ahead.times(past)),
                forecast=own.set_index(key_columns(dataset.config)[1]),
            )
        )
    shown = f": the first {MOST_PANELS} of {total:,}" * (total > MOST_PANELS)
    zone = f" ({ahead.zone})" * bool(ahead.zone)
    plot_outlooks(outlooks, path, title=f"Forecast of {horizon:,} steps{zone}{shown}")


def warn_of_thin_calibration(fitted: Fitted, levels: list[float]) -> None:
    windows, horizon = fitted.calibration.windows, fitted.model.shapes.horizon
    if levels and windows < max(2 * horizon, 400 / (100 - levels[-1])):
        _log.warning(
            f"The intervals rest on {windows:,} held-out windows, which is few, and may be too"
            " narrow. More rows or a larger data.validation_fraction would help."
        )
