"""From a config to a run that is ready for its first step."""

import dataclasses
import functools
import logging
from typing import Any

import jax
import numpy as np
from flax import nnx

from autoformer_jax.batch import Shapes
from autoformer_jax.data.config import SYNTHETIC
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.errors import UserError
from autoformer_jax.layers.initial import Undrawn
from autoformer_jax.models import Model, ModelConfig
from autoformer_jax.models.base import built
from autoformer_jax.models.weights import buffers_of, params_of, with_params
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.held_out import HeldOutForecasts
from autoformer_jax.runs.probes import Probes, probe
from autoformer_jax.training.checkpoint import Checkpoint
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.hosts import Hosts
from autoformer_jax.training.memory import require_room_to_train
from autoformer_jax.training.prediction import forget_traced_models
from autoformer_jax.training.sharding import DeviceMesh
from autoformer_jax.training.snapshot import by_name

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """What a run is, before its first step.

    Attributes:
        config: Its settings, with those of the data spelt out.
        dataset: Its data.
        model: With its starting weights.
        mesh: Its devices.
        starting_weights: A hash of those weights. None: they are drawn from the seed.
        probes: What the user's own code computes, if there is any.
    """

    config: Config
    dataset: Dataset
    model: Model
    mesh: DeviceMesh
    starting_weights: str | None
    probes: Probes

    @property
    def hosts(self) -> Hosts:
        """The processes behind its devices."""
        return Hosts(self.mesh)

    @functools.cached_property
    def held_out(self) -> HeldOutForecasts:
        """Forecasts its windows, once its training has ended."""
        return HeldOutForecasts(self.dataset, self.config.train.batch_size, self.mesh)

    @property
    def takes_steps(self) -> bool:
        """Whether the model has weights to train. If not, its starting ones are its solution."""
        return self.config.model.takes_steps

    def solved(self, share: float = 1.0) -> "Run":
        """Returns the run with any least-squares line of its model moved towards its windows'."""
        return dataclasses.replace(self, model=self.model.solved(lambda: self.dataset.line, share))


def prepare(config: Config, dataset: Dataset, mesh: DeviceMesh, *weights: Any) -> Run:
    """Builds the model, and refuses what could not train.

    ``weights`` are the starting ones and their buffers. None: they are drawn from the seed.
    """
    model_config, dataset = config.model, dataset.with_needs(config.model.needs)
    config = Config(data=dataset.config, model=model_config, train=config.train)
    levels = getattr(model_config, "quantiles", ())
    if levels and model_config.takes_steps and config.train.loss in ("mse", "mae"):
        raise UserError(
            f"The loss {config.train.loss} is for a point forecast, and model.quantiles is set."
            " Set train.loss to pinball."
        )
    if (config.data.past or config.data.known_ahead) and "covariates" in model_config.ignores:
        _log.warning("The model %r ignores covariates: leave them out.", model_config.name)
    if config.data.static and "static" in model_config.ignores:
        _log.warning("This model ignores data.static: leave it out.")
    for name, cause in config.train.unused_settings().items():
        if getattr(config.train, name) not in (getattr(TrainConfig, name), 0):
            _log.warning("train.%s has no effect, since %s.", name, cause)

    require_room_to_train(model_config, config.train, dataset.shapes, mesh)
    model, digest = build_model(model_config, dataset.shapes, config.train.seed), None
    probes = probe(model, config.train)
    if weights and weights[0] is not None:
        model = _in_full_width(with_params(model, *weights))
        digest = Checkpoint(number=0, arrays=by_name(weights), metadata={}).checksum()
    return Run(config, dataset, model, mesh, digest, probes).solved()


def require_marks(config: ModelConfig, dataset: Dataset) -> None:
    """Refuses data that was loaded with other calendar marks than the model takes."""
    if dataset.needs.marks != config.needs.marks and "covariates" not in config.ignores:
        raise UserError(
            f"The data set has calendar marks of the kind {dataset.needs.marks!r}, and the model"
            f" takes {config.needs.marks!r}. Load it with marks=config.model.marks."
        )


def build_model(config: ModelConfig, shapes: Shapes, seed: int | None = 0) -> Model:
    """Returns the model with weights from the seed. Under ``jax_enable_x64`` they are float64.

    Without a seed, the weights of a built-in model are only placeholders.
    """
    is_drawn = seed is not None or not config.is_built_in
    model = built(config, shapes, nnx.Rngs(seed or 0) if is_drawn else Undrawn())
    if not config.is_built_in:  # Its code may read a variable that has changed since.
        forget_traced_models()
    return _in_full_width(model)


def resized(model: Model, shapes: Shapes, config: ModelConfig | None = None) -> Model:
    """Returns a model with the same weights for other shapes and, if given, another config."""
    config = config or model.config
    if (shapes, config) == (model.shapes, model.config):
        return model
    other = build_model(config, shapes, None)
    if type(other) is not type(model):  # It is a subclass, which its config does not build.
        other = nnx.clone(model)
        other.config, other.shapes = config, shapes
    return with_params(other, params_of(model), buffers_of(model))


def describe(dataset: Dataset) -> str:
    """Returns a line on the data's sizes."""
    shapes, splits = dataset.shapes, dataset.splits
    counted = all(isinstance(x, str) and x != SYNTHETIC for x in dataset.config.corpus)
    training = f"{dataset.training_windows:,} training" if counted else "streamed for training"
    return (
        f"{dataset.config.label}: context {shapes.context}, horizon {shapes.horizon},"
        f" channels {shapes.channels}, targets {len(shapes.targets)}. Windows:"
        f" {training}, {len(splits.validation):,} validation,"
        f" {len(splits.test):,} test."
    )


def _in_full_width(model: Model) -> Model:
    if jax.dtypes.canonicalize_dtype(float) == np.float32:
        return model
    arrays = params_of(model), buffers_of(model)
    return with_params(
        model, *jax.tree.map(lambda x: x.astype(float) if x.dtype == np.float32 else x, arrays)
    )
