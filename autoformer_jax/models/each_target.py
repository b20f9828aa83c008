"""A model of one target, applied to each of several."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from autoformer_jax.batch import Inputs, Outputs, Shapes
from autoformer_jax.layers import ForwardOptions
from autoformer_jax.models.base import Model, ModelConfig


class EachTarget(Model):
    """Forecasts each of the first ``count`` channels alone. All share the channels after those."""

    def __init__(self, model: Model, count: int) -> None:
        channels, targets = model.shapes.channels + count - 1, tuple(range(count))
        self.shapes = dataclasses.replace(model.shapes, channels=channels, targets=targets)
        self.config, self.model = ModelConfig(), model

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
    for name in fields.keys() & {"history", "observed"}:
        own = getattr(inputs, name)[..., :count].swapaxes(1, 2).reshape(-1, shapes.context, 1)
        xp = np if isinstance(own, np.ndarray) else jnp
        fields[name] = xp.concatenate([own, fields[name][..., count:]], axis=-1)
    return Inputs(**fields)
