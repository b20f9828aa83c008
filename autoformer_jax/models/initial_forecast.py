"""The linear forecast that the recipe's decoder corrects, on ``[channels, batch, time]``."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from autoformer_jax.batch import Inputs, Shapes
from autoformer_jax.layers.basic import Linear, TimeMap, zeroed
from autoformer_jax.models.recipe_config import RecipeConfig
from autoformer_jax.ops.layout import channels_first
from autoformer_jax.ops.normalization import centre_and_spread

# Added to a window's variance, in units of the series'. A calm window is then not blown up, and
# what follows it may still move.
_VARIANCE_FLOOR = 0.3


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScaledWindow:
    """A window in the network's units, with what it takes to undo them.

    Attributes:
        history: Every channel. Only the targets are changed, so a covariate keeps its level.
        forecast: The targets over the horizon.
        scale: The deviation that the targets were divided by.
        level: The mean that was taken from them.
        effects: The marks' effects over the horizon.
    """

    history: jax.Array
    forecast: jax.Array
    scale: jax.Array | float = 1.0
    level: jax.Array | float = 0.0
    effects: jax.Array | float = 0.0

    def restored(self, x: jax.Array) -> jax.Array:
        """Returns ``x`` in the units of the inputs, without the marks' effects."""
        return x * self.scale + self.level


class InitialForecast(nnx.Module):
    """Takes out the marks' effects, normalises, and maps the history to the horizon.

    With none of the three turned on, the forecast is the history's mean.
    """

    def __init__(self, config: RecipeConfig, shapes: Shapes, *, rngs: nnx.Rngs) -> None:
        self.shapes, self.normalize = shapes, config.normalize
        # An effect that is linear in a table's row number would mean nothing.
        self.effects = (
            zeroed(Linear(shapes.marks, len(shapes.targets), bias=False, rngs=rngs))
            if config.mark_effects and shapes.marks and config.needs.marks != "indices"
            else None
        )
        sizes = shapes.context, shapes.horizon
        self.line = zeroed(TimeMap(*sizes, rngs=rngs)) if config.linear_start else None

    def __call__(self, inputs: Inputs) -> ScaledWindow:
        history, targets = channels_first(inputs.history), self.shapes.targets
        own, undo = history[np.array(targets)], {}
        if self.effects is not None:
            own -= self.effects(channels_first(inputs.history_marks))
            undo["effects"] = self.effects(channels_first(inputs.future_marks))
        mean, variance = centre_and_spread(own)
        if self.normalize:
            scale = jnp.sqrt(variance + _VARIANCE_FLOOR).astype(own.dtype)
            undo |= {"level": mean, "scale": scale}
            own, mean = (own - mean) / scale, jnp.zeros_like(mean)
        forecast = jnp.repeat(mean, self.shapes.horizon, axis=-1)
        return ScaledWindow(
            history=with_channels(history, targets, own) if undo else history,
            forecast=forecast if self.line is None else forecast + self.line(own - mean),
            **undo,
        )


def with_channels(x: jax.Array, positions: tuple[int, ...], channels: jax.Array) -> jax.Array:
    """Returns ``x`` with ``channels`` at those positions of its first axis."""
    if positions == tuple(range(len(x))):
        return channels
    return x.at[np.array(positions)].set(channels)
