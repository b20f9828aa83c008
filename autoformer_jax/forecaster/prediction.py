"""What `predict`, `lags` and `inputs` return."""

import dataclasses
import logging
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.batch import Inputs
from autoformer_jax.data.scaling import Scaler, Values
from autoformer_jax.errors import UserError
from autoformer_jax.forecaster.anomalies import warn_of_last_rows
from autoformer_jax.forecaster.distribution import RequestedColumns
from autoformer_jax.forecaster.explaining import explained
from autoformer_jax.forecaster.forecasting import (
    distributions,
    on_closed_days,
    warn_of_thin_calibration,
)
from autoformer_jax.forecaster.frames import forecast_frame
from autoformer_jax.forecaster.request import Request
from autoformer_jax.interop.exporting import input_names
from autoformer_jax.models.wrappers import one_target_each
from autoformer_jax.storage.memory import require_memory
from autoformer_jax.training.prediction import with_mask

_log = logging.getLogger(__name__)


def predict(request: Request, requested: RequestedColumns) -> pd.DataFrame:
    """Returns a row for each series, target and time, in that order."""
    config = request.config
    warn_of_thin_calibration(request.fitted, requested)
    request.require_memory_for("A forecast", columns=requested.count)
    shape = len(request.series), len(config.targets), config.reach - config.lead
    values = dict[str, Values]()
    for part, ahead in distributions(request):
        for name, column in ahead.columns(requested).items():
            values.setdefault(name, np.empty(shape))[part] = column[:, config.lead :].swapaxes(1, 2)
    if (requested.levels or requested.quantiles or requested.mean) and not ahead.has_bands:
        _log.warning("The model gives no quantiles, so it has no intervals until it is fitted.")
    if requested.parts and config.parts == "explained":
        seasonal = explained(request).seasonal
        values |= {"trend": values["forecast"] - seasonal, "seasonal": seasonal}
    if (is_closed := on_closed_days(request)).any():
        values = {name: np.where(is_closed[:, None], np.nan, x) for name, x in values.items()}
    warn_of_last_rows(request)
    return forecast_frame(request.panel, config, request.series, request.lengths, values)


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
