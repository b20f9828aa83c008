"""Models made of others: the mean of several, and one of one target that takes each of several."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from autoformer_jax.batch import Inputs, Needs, Outputs, Shapes
from autoformer_jax.config_fields import models
from autoformer_jax.errors import UserError
from autoformer_jax.layers import ForwardOptions
from autoformer_jax.models.base import Model, ModelConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class AverageConfig(ModelConfig):
    """``members`` has the config of each model."""

    name: str = "average"
    members: tuple[ModelConfig, ...] = models()

    @property
    def needs(self) -> Needs:
        return self.members[0].needs

    def build(self, shapes: Shapes, *, rngs: nnx.Rngs) -> "Average":
        return Average(self, [config.build(shapes, rngs=rngs) for config in self.members])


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


def average_of(members: Sequence[Model]) -> Model:
    """Returns the average of models that take the same windows. That of one is itself."""
    if len({(member.shapes, member.config.needs) for member in members}) > 1:
        raise UserError(
            "These members differ in their context or their calendar marks, and cannot be averaged."
        )
    config = AverageConfig(members=tuple(member.config for member in members))
    return Average(config, members) if members[1:] else members[0]


class EachTarget(Model):
    """Forecasts each of the first ``count`` channels alone. All share the channels after those."""

    def __init__(self, model: Model, count: int) -> None:
        channels, targets = model.shapes.channels + count - 1, tuple(range(count))
        self.shapes = dataclasses.replace(model.shapes, channels=channels, targets=targets)
        self.config, self.model = model.config, model

    def forward(self, inputs: Inputs, options: ForwardOptions) -> Outputs:
        count, own = len(self.shapes.targets), self.model(one_target_each(inputs, self.shapes))
        kept = Outputs(forecast=own.forecast, trend=own.trend, quantiles=own.quantiles)
        joined: Outputs = jax.tree.map(
            lambda x: x.reshape(-1, count, x.shape[1]).swapaxes(1, 2), kept
        )
        return joined


def one_target_each(inputs: Inputs, shapes: Shapes) -> Inputs:
    """Returns ``batch * targets`` windows of one target, with a window's targets side by side."""
    count = len(shapes.targets)
    fields = {name: x.repeat(count, axis=0) for name, x in vars(inputs).items()}
    for name in sorted(fields.keys() & {"history", "observed"}):
        own = getattr(inputs, name)[..., :count].swapaxes(1, 2).reshape(-1, shapes.context, 1)
        xp = np if isinstance(own, np.ndarray) else jnp
        fields[name] = xp.concatenate([own, fields[name][..., count:]], axis=-1)
    if inputs.peers is not None and inputs.peer_slopes is not None:
        fields["peers"] = inputs.peers.swapaxes(1, 2).reshape(-1, shapes.context, 1)
        fields["peer_slopes"] = inputs.peer_slopes.reshape(len(fields["peers"]), 1, shapes.marks)
    return Inputs(**fields)
