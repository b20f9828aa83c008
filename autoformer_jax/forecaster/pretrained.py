"""A forecaster that has not been fitted to a table, but has the pretrained model."""

import dataclasses
import logging

import numpy as np

from autoformer_jax import models
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.preprocessor import Preprocessor
from autoformer_jax.data.static import StaticEncoding
from autoformer_jax.errors import UserError
from autoformer_jax.forecaster.fitted import Fitted
from autoformer_jax.forecaster.programs import forward_program
from autoformer_jax.models.registry import is_built_in
from autoformer_jax.models.zero_shot.model import Pretrained
from autoformer_jax.models.zero_shot.shipped import CONTEXT
from autoformer_jax.runs.config import Config
from autoformer_jax.training.config import TrainConfig

_log = logging.getLogger(__name__)

LONGEST_HORIZON, LONGEST_CONTEXT = 720, 16_384
# How `Forecaster.fit` trains the pretrained model further, unless it is told otherwise.
FINE_TUNING = TrainConfig(
    loss="pinball", select_by="pinball", learning_rate=2e-4, epochs=4, steps_per_epoch=100
)


def usual_training(model: models.ModelConfig) -> TrainConfig:
    """Returns the settings for a model that is given none."""
    return FINE_TUNING if isinstance(model, models.PretrainedConfig) else TrainConfig()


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
    if not isinstance(model, Pretrained | None):
        raise UserError(
            f"model is a {type(model).__name__}. Give what af.runs.load_model returns for a run of"
            " experiments/configs/pretrain.py."
        )
    if model is not None and not is_built_in(type(model)):
        forward_program.cache_clear()  # Its code may read a variable that has changed since.
    if data.static:
        _log.info("The pretrained model reads each series alone, and passes over data.static.")
    sizes = {
        "context": data.context or CONTEXT,
        "past": len(data.past),
        "future": len(data.known_ahead),
    }
    own = models.pretrained(data.reach, dated=True, **sizes)
    data = dataclasses.replace(data, context=sizes["context"])
    own = own if model is None else model.for_shapes(own.shapes, dated=True)
    return Fitted(
        config=Config(data=data, model=own.config, train=FINE_TUNING),
        model=own,
        preprocessor=Preprocessor(config=data, marks=own.config.marks, static=StaticEncoding()),
        trained_until=np.zeros(0, np.int64),
        zoned=False,
        calibration=None,
        results={},
        from_corpus=True,
    )
