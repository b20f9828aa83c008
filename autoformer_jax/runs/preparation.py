"""From a config to a run that is ready for its first step."""

import dataclasses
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
from autoformer_jax.models import (
    Autoformer,
    BlendConfig,
    DLinearConfig,
    LineConfig,
    Model,
    ModelConfig,
)
from autoformer_jax.models.baselines.linear import Line
from autoformer_jax.models.blend.model import Blend
from autoformer_jax.models.registry import is_built_in
from autoformer_jax.models.weights import buffers_of, params_of, with_params
from autoformer_jax.runs.candidates import blend_for
from autoformer_jax.runs.config import Config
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

    @property
    def is_solved(self) -> bool:
        """Whether the model is the line, whose starting weights are its solution."""
        return isinstance(self.model, Line)


def prepare(config: Config, dataset: Dataset, mesh: DeviceMesh, *weights: Any) -> Run:
    """Builds the model, and refuses what could not train.

    ``weights`` are the starting ones and their buffers. None: they are drawn from the seed.
    """
    model_config, dataset = config.model, dataset.with_marks(config.model.marks)
    if isinstance(model_config, BlendConfig):
        model_config = blend_for(model_config, dataset, config.train)
    else:
        config.train.epoch_length(dataset.training_windows)
    config = Config(data=dataset.config, model=model_config, train=config.train)
    if getattr(model_config, "quantiles", ()) and config.train.loss in ("mse", "mae"):
        raise UserError(
            f"The loss {config.train.loss} would leave model.quantiles untrained. Set train.loss to"
            " pinball."
        )
    if (config.data.past or config.data.known_ahead) and _is_linear(model_config):
        _log.warning("The model %r ignores covariates: leave them out.", model_config.name)
    if (
        config.data.static
        and is_built_in(type(model_config))
        and not getattr(model_config, "network", False)
    ):
        _log.warning("This model ignores data.static: leave it out.")
    for name, cause in config.train.unused_settings().items():
        if getattr(config.train, name) not in (getattr(TrainConfig, name), 0):
            _log.warning("train.%s has no effect, since %s.", name, cause)

    require_room_to_train(model_config, config.train, dataset.shapes, mesh)
    model, digest = build_model(model_config, dataset.shapes, config.train.seed), None
    # The user's parts of training are for a blend's recipe.
    probes = probe((model.recipe or model) if isinstance(model, Blend) else model, config.train)
    if weights and weights[0] is not None:
        model = _in_full_width(with_params(model, *weights))
        digest = Checkpoint(number=0, arrays=by_name(weights), metadata={}).checksum()
    return Run(config, dataset, solved(model, dataset), mesh, digest, probes)


def require_marks(config: ModelConfig, dataset: Dataset) -> None:
    """Refuses data that was loaded with other calendar marks than the model takes."""
    if dataset.marks not in (None, config.marks) and not _is_linear(config):
        raise UserError(
            f"The data set has calendar marks of the kind {dataset.marks!r}, and the model takes"
            f" {config.marks!r}. Load it with marks=config.model.marks."
        )


def build_model(config: ModelConfig, shapes: Shapes, seed: int | None = 0) -> Model:
    """Returns the model with weights from the seed. Under ``jax_enable_x64`` they are float64.

    Without a seed, the weights of a built-in model are only placeholders.
    """
    model = config.build(shapes, rngs=Undrawn() if seed is None else nnx.Rngs(seed))
    if not (isinstance(model, Model) and hasattr(model, "config") and hasattr(model, "shapes")):
        raise UserError(
            f"{type(config).__name__}.build must return a subclass of af.models.Model, which"
            " keeps its arguments as self.config and self.shapes."
        )
    if type(model).forward is Model.forward:
        raise UserError(
            f"{type(model).__name__} needs a method forward(self, inputs, options), in place of"
            " __call__."
        )
    if not is_built_in(type(config)):  # Its code may read a variable that has changed since.
        forget_traced_models()
    return _in_full_width(model)


def solved(model: Model, dataset: Dataset) -> Model:
    """Returns the model with its least-squares line, if it has one, solved on the training rows."""
    if isinstance(model, Autoformer) and model.line is not None:
        line = jax.device_put(dataset.line.astype(model.line.dtype))
        return with_params(model, params_of(model), buffers_of(model) | {"line": line})
    if not isinstance(model, Line):
        return model
    kernel = jax.device_put(dataset.line.astype(model.kernel.dtype))
    return with_params(model, params_of(model) | {"kernel": kernel})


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


def _is_linear(config: ModelConfig) -> bool:
    return type(config) in (LineConfig, DLinearConfig)
