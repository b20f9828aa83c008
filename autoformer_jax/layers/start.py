"""The forecast that the decoder starts from. Arrays are ``[channels, batch, time]``."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from autoformer_jax.layers.basic import Linear, TimeMap
from autoformer_jax.ops.precision import at_least_float32

# Added to a window's variance, in units of the series'. A calm window is then not blown up, and
# what follows it may still move.
_CALM = 0.3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Started:
    """A window in the network's units, and the way back.

    Attributes:
        history: Every channel. Only the targets are changed, so a covariate keeps its level.
        forecast: The targets over the horizon.
        scale: With ``level`` and ``effects``, what `restored` undoes.
    """

    history: jax.Array
    forecast: jax.Array
    scale: jax.Array | float = 1.0
    level: jax.Array | float = 0.0
    effects: jax.Array | float = 0.0

    def restored(self, x: jax.Array) -> jax.Array:
        """In the units of the inputs, without the marks' effects."""
        return x * self.scale + self.level


class Start(nnx.Module):
    """Takes out the marks' effects, normalises, and maps the history to the horizon.

    With none of the three, the forecast is the history's mean, as in equation 2 of the paper.
    """

    def __init__(
        self,
        targets: tuple[int, ...],
        horizon: int,
        *,
        effects: Linear | None,
        normalize: bool,
        line: TimeMap | None,
    ) -> None:
        self.targets, self.horizon, self.normalize = targets, horizon, normalize
        self.effects, self.line = effects, line

    def __call__(
        self, history: jax.Array, history_marks: jax.Array, future_marks: jax.Array
    ) -> Started:
        own, undo = history[np.array(self.targets)], {}
        if self.effects is not None:
            own, undo["effects"] = own - self.effects(history_marks), self.effects(future_marks)
        mean = own.mean(axis=-1, keepdims=True)
        if self.normalize:
            variance = jnp.square(at_least_float32(own - mean)).mean(axis=-1, keepdims=True)
            scale = jnp.sqrt(variance + _CALM).astype(own.dtype)
            undo |= {"level": mean, "scale": scale}
            own, mean = (own - mean) / scale, jnp.zeros_like(mean)
        forecast = jnp.repeat(mean, self.horizon, axis=-1)
        return Started(
            history=with_rows(history, self.targets, own) if undo else history,
            forecast=forecast if self.line is None else forecast + self.line(own - mean),
            **undo,
        )


def with_rows(x: jax.Array, places: tuple[int, ...], rows: jax.Array) -> jax.Array:
    """``x`` with ``rows`` at those places of its first axis."""
    return rows if places == tuple(range(len(x))) else x.at[np.array(places)].set(rows)
