"""The normalisations at the end of an encoder or a decoder."""

import chex
import jax

from autoformer_jax.ops.layout import per_channel
from autoformer_jax.ops.precision import at_least_float32

_EPSILON = 1e-5  # This is PyTorch's default. Flax's is 1e-6.


def layer_norm(x: jax.Array, scale: jax.Array, bias: jax.Array) -> jax.Array:
    """Normalises the channels of each step. The shapes are as in `seasonal_norm`."""
    chex.assert_rank(x, 3)
    chex.assert_shape([scale, bias], x.shape[:1])
    wide = at_least_float32(x)
    centred = wide - wide.mean(axis=0, keepdims=True)
    unit = centred * jax.lax.rsqrt((centred**2).mean(axis=0, keepdims=True) + _EPSILON)
    return (unit * per_channel(scale, wide) + per_channel(bias, wide)).astype(x.dtype)


def seasonal_norm(x: jax.Array, scale: jax.Array, bias: jax.Array) -> jax.Array:
    """Applies layer norm and subtracts the mean over time, so that the result has no level.

    Args:
        x: ``[width, batch, time]``.
        scale: ``[width]``.
        bias: ``[width]``. The mean over time cancels it, but the original has it too.
    """
    normed = layer_norm(at_least_float32(x), scale, bias)
    return (normed - normed.mean(axis=-1, keepdims=True)).astype(x.dtype)
