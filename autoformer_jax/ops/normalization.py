"""The norm that ends the encoder and the decoder."""

import chex
import jax

from autoformer_jax.ops.precision import at_least_float32

_EPSILON = 1e-5  # PyTorch's default. Flax's is 1e-6.


def seasonal_norm(x: jax.Array, scale: jax.Array, bias: jax.Array) -> jax.Array:
    """Layer norm, less its mean over time, so that what remains has no level.

    Args:
        x: ``[batch, time, width]``.
        scale: ``[width]``.
        bias: ``[width]``. The mean over time cancels it; the original has it all the same.
    """
    chex.assert_rank(x, 3)
    chex.assert_shape([scale, bias], x.shape[-1:])
    wide = at_least_float32(x)
    centred = wide - wide.mean(axis=-1, keepdims=True)
    unit = centred * jax.lax.rsqrt((centred**2).mean(axis=-1, keepdims=True) + _EPSILON)
    normed = unit * scale.astype(wide.dtype)[None, None] + bias.astype(wide.dtype)[None, None]
    return (normed - normed.mean(axis=1, keepdims=True)).astype(x.dtype)
