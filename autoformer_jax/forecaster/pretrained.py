"""A forecaster that has not been fitted to a table, but has a model that was trained elsewhere."""

import dataclasses
import logging

import numpy as np

from autoformer_jax import models
from autoformer_jax.batch import Shapes
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.preprocessor import Preprocessor
from autoformer_jax.data.static import StaticEncoding
from autoformer_jax.errors import UserError
from autoformer_jax.evaluation.calibration import Calibration
from autoformer_jax.forecaster.fitted import Fitted
from autoformer_jax.models.zero_shot.shipped import CONTEXT
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.preparation import resized
from autoformer_jax.training.config import TrainConfig

_log = logging.getLogger(__name__)

LONGEST_HORIZON, LONGEST_CONTEXT = 720, 16_384


def in_place_of_a_fit(data: DataConfig, cause: UserError) -> Fitted:
    """Returns the pretrained forecaster for a table that is too short to hold any rows out."""
    if data.reach > LONGEST_HORIZON:
        raise cause
    _log.warning("%s Until then the pretrained model forecasts as it is, with no scores.", cause)
    return pretrained_forecaster(data, None)


def pretrained_forecaster(data: DataConfig, model: models.Model | None) -> Fitted:
    """Returns one for tables with these settings. ``model`` replaces the shipped one."""
    if data.reach > LONGEST_HORIZON or (data.context or 0) > LONGEST_CONTEXT:
        raise UserError(
            f"The pretrained model takes a horizon of up to {LONGEST_HORIZON} steps with its lead,"
            f" and a context of up to {LONGEST_CONTEXT:,}. Resample the table to longer steps, or"
            " fit a model."
        )
    if not isinstance(model, models.Model | None):
        raise UserError(
            f"model is a {type(model).__name__}. Give a trained model, such as af.runs.load_model"
            " returns."
        )
    model = model or models.pretrained(dated=True)
    config, needs = model.config.for_tables(), model.config.needs
    if data.static:
        _log.info("A pretrained model reads each series alone, and passes over data.static.")
    data = dataclasses.replace(
        data, context=data.context or (CONTEXT if needs.any_size else model.shapes.context)
    )
    preprocessor = Preprocessor(config=data, needs=needs, static=StaticEncoding())
    # One of several targets takes as many, and others take each target alone.
    targets = 1 if needs.any_size else len(model.shapes.targets)
    shapes = Shapes(
        context=data.context or CONTEXT,
        horizon=data.reach,
        channels=targets + len(data.past),
        marks=preprocessor.calendar_marks + len(data.known_ahead),
        targets=tuple(range(targets)),
    )
    return Fitted(
        config=Config(data=data, model=config, train=TrainConfig(**config.usual_training)),
        model=resized(model, shapes, config),
        preprocessor=preprocessor,
        trained_until=np.zeros(0, np.int64),
        zoned=False,
        calibration=Calibration(),
        results={},
    )
