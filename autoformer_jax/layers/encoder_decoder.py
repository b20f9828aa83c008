"""Equations 2 to 4 of the paper, in order. Arrays are ``[batch, time, channels]``."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx

from autoformer_jax import ops
from autoformer_jax.errors import UserError
from autoformer_jax.layers.options import EVALUATION, ForwardOptions

MixerSlot = Callable[[jax.Array, jax.Array, ForwardOptions], jax.Array | ops.AutoCorrelation]
DecompositionSlot = Callable[[jax.Array, ForwardOptions], tuple[jax.Array, jax.Array]]
FeedForwardSlot = Callable[[jax.Array, jax.Array | float, ForwardOptions], jax.Array]
Correlations = list[ops.AutoCorrelation]


def decoder_start(
    history: jax.Array, seasonal: jax.Array, overlap: int, horizon: int
) -> tuple[jax.Array, jax.Array]:
    """Equation 2: the seasonal part and the trend that the decoder starts from.

    Returns:
        The last ``overlap`` steps of the history's ``seasonal`` part, followed by zeros; and the
        history's mean over the horizon. The trend over the overlap never reaches the forecast.
    """
    recent = seasonal[:, history.shape[1] - overlap :]
    mean = history.mean(axis=1, keepdims=True)
    return jnp.pad(recent, [(0, 0), (0, horizon), (0, 0)]), jnp.repeat(mean, horizon, axis=1)


class EncoderLayer(nnx.Module):
    """A layer of the paper's encoder (equation 3).

    It mixes its input along time, and then applies a feed-forward block. After each of the two, it
    removes the trend and keeps the seasonal part.

    Args:
        mixer: A block that takes ``(x, source, options)``, and returns an array like ``x`` or an
            `ops.AutoCorrelation`. The paper uses an `AutoCorrelationLayer`.
        feed_forward: A block that takes ``(x, trend, options)``, and returns an array like ``x``.
        decomposition: A block that takes ``(x, options)``, and returns ``(seasonal, trend)``.

    Example:
        >>> import jax, jax.numpy as jnp
        >>> from flax import nnx
        >>> from autoformer_jax import layers
        >>> rngs = nnx.Rngs(0)
        >>> layer = layers.EncoderLayer(
        ...     mixer=layers.AutoCorrelationLayer(8, rngs=rngs),
        ...     feed_forward=layers.FeedForward(8, 16, rngs=rngs),
        ...     decomposition=layers.Decomposition(5),
        ... )
        >>> seasonal, trend, correlations = jax.jit(lambda x: layer(x))(jnp.ones((2, 24, 8)))
        >>> seasonal.shape, len(correlations)
        ((2, 24, 8), 1)
    """

    def __init__(
        self, *, mixer: MixerSlot, feed_forward: FeedForwardSlot, decomposition: DecompositionSlot
    ) -> None:
        self.correlation = mixer  # Stored weights have this name.
        self.feed_forward, self.decomposition = feed_forward, decomposition

    def __call__(
        self, x: jax.Array, trend: jax.Array | float = 0.0, options: ForwardOptions = EVALUATION
    ) -> tuple[jax.Array, jax.Array, Correlations]:
        """Applies the layer.

        Args:
            x: The seasonal part, as ``[batch, time, width]``.
            trend: The sum of the trends that earlier layers removed.
            options: The options of the forward pass.

        Returns:
            The new seasonal part, the new sum of the trends, and a list with the mixer's lags if it
            has any.
        """
        mixed, lags = _mix(self.correlation, x, x, options)
        x, first = self.decomposition(x + mixed, options)
        x, second = self.decomposition(x + self.feed_forward(x, trend + first, options), options)
        return x, trend + first + second, lags


class DecoderLayer(nnx.Module):
    """A layer of the paper's decoder (equation 4).

    It is like an `EncoderLayer`, with a second mixer that reads the encoder's output. The three
    trends that the layer removes are projected and added to the forecast's trend.

    Args:
        mixer: The block that mixes the layer's input along time, as in `EncoderLayer`.
        cross_mixer: A second mixer, whose ``source`` is the encoder's output.
        feed_forward: The feed-forward block, as in `EncoderLayer`.
        decomposition: The decomposition, as in `EncoderLayer`.
        trend_projection: A function that maps the layer's channels to the targets.
    """

    def __init__(
        self,
        *,
        mixer: MixerSlot,
        cross_mixer: MixerSlot,
        feed_forward: FeedForwardSlot,
        decomposition: DecompositionSlot,
        trend_projection: Callable[[jax.Array], jax.Array],
    ) -> None:
        self.correlation, self.cross_correlation = mixer, cross_mixer
        self.feed_forward, self.decomposition = feed_forward, decomposition
        self.trend_projection = trend_projection

    def __call__(
        self,
        x: jax.Array,
        encoded: jax.Array,
        trend: jax.Array | float = 0.0,
        options: ForwardOptions = EVALUATION,
    ) -> tuple[jax.Array, jax.Array, Correlations, jax.Array]:
        """Applies the layer.

        Args:
            x: The seasonal part, as ``[batch, time, width]``.
            encoded: The encoder's output.
            trend: The sum of the trends that earlier layers removed.
            options: The options of the forward pass.

        Returns:
            The new seasonal part, the new sum of the trends, a list with the mixers' lags, and the
            layer's addition to the forecast's trend.
        """
        mixed, own_lags = _mix(self.correlation, x, x, options)
        x, first = self.decomposition(x + mixed, options)
        mixed, cross_lags = _mix(self.cross_correlation, x, encoded, options)
        x, second = self.decomposition(x + mixed, options)
        fed = self.feed_forward(x, trend + first + second, options)
        x, third = self.decomposition(x + fed, options)
        removed = first + second + third
        return x, trend + removed, own_lags + cross_lags, self.trend_projection(removed)


def _mix(
    mixer: MixerSlot, x: jax.Array, source: jax.Array, options: ForwardOptions
) -> tuple[jax.Array, Correlations]:
    """Returns the mixer's values after dropout, and its lags without those values."""
    mixed = mixer(x, source, options)
    if isinstance(mixed, ops.AutoCorrelation):
        return options.dropout(mixed.values), [dataclasses.replace(mixed, values=None)]  # type: ignore[arg-type]
    if (shape := getattr(mixed, "shape", None)) != x.shape:
        raise UserError(
            f"The mixer {type(mixer).__name__} returned {shape or type(mixed).__name__}. It must"
            f" return one array shaped like x, {x.shape}, whatever the length of source."
        )
    return options.dropout(mixed), []
