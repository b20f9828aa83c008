"""The mean of several models' forecasts, as one model."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import jax
from flax import nnx

from autoformer_jax.batch import Inputs, Marks, Outputs, Shapes
from autoformer_jax.errors import UserError
from autoformer_jax.layers import ForwardOptions
from autoformer_jax.models import Model, ModelConfig
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.stored_config import model_from_json, to_json


@dataclasses.dataclass(frozen=True, kw_only=True)
class AverageConfig(ModelConfig):
    """``members`` holds the settings of each model, as JSON."""

    name: str = "average"
    members: tuple[str, ...] = ()

    @property
    def marks(self) -> Marks:
        """The kind of calendar marks that all of them take."""
        return model_from_json(json.loads(self.members[0]), None).marks

    def build(self, shapes: Shapes, *, rngs: nnx.Rngs) -> "Average":
        configs = (model_from_json(json.loads(text), None) for text in self.members)
        return Average(self, [config.build(shapes, rngs=nnx.Rngs(0)) for config in configs])


class Average(Model):
    """Averages its members' forecasts, their parts, and the quantiles that all of them give."""

    def __init__(self, config: AverageConfig, members: Sequence[Model]) -> None:
        self.config, self.shapes, self.members = config, members[0].shapes, nnx.List(members)

    def forward(self, inputs: Inputs, options: ForwardOptions) -> Outputs:
        how: Any = {"training": options.training, "key": options.key, "shard": options.shard}
        found = [member(inputs, **how) for member in self.members]
        levels = [x for x in found[0].quantiles if all(x in own.quantiles for own in found)]
        parts = [(x.forecast, x.trend, {at: x.quantiles[at] for at in levels}) for x in found]
        forecast, trend, quantiles = jax.tree.map(lambda *x: sum(x) / len(x), *parts)
        return Outputs(forecast=forecast, trend=trend, quantiles=quantiles)


def average_of(models: Sequence[Model]) -> Model:
    """Returns the average of models that take the same windows. That of one is itself."""
    if any(
        (x.shapes, x.config.marks) != (models[0].shapes, models[0].config.marks) for x in models
    ):
        raise UserError(
            "These members differ in their context or their calendar marks, and cannot be averaged."
        )
    texts = tuple(json.dumps(to_json(Config(model=model.config))["model"]) for model in models)
    return Average(AverageConfig(members=texts), models) if models[1:] else models[0]
