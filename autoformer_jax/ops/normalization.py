"""Scales a window by its own values, limits covariates, and norms an encoder or a decoder."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autoformer_jax.ops.layout import per_channel
from autoformer_jax.ops.precision import at_least_float32

_EPSILON = 1e-5  # This is PyTorch's default. Flax's is 1e-6.


def centre_and_spread(
    x: jax.Array, observed: jax.Array | None = None, *, power: int = 2
) -> tuple[jax.Array, jax.Array]:
    """Returns the mean over the last axis, and the mean of the distances from it to a ``power``.

    Every model that scales a window calls this. The power 2 gives the variance, and 1 a spread in
    which a spike counts for less. Both keep that axis, and are 0 if nothing was ``observed``.
    """

    def mean(values: jax.Array) -> jax.Array:
        if observed is None:
            return values.mean(axis=-1, keepdims=True)
        counts = observed.sum(axis=-1, keepdims=True).clip(1).astype(values.dtype)
        return (observed.astype(values.dtype) / counts * values).sum(axis=-1, keepdims=True)

    centre = mean(x)
    distances = at_least_float32(x - centre)
    return centre, mean(jnp.square(distances) if power == 2 else abs(distances) ** power)


def compressed(x: jax.Array) -> jax.Array:
    """Returns ``arcsinh(x)``: ``x`` near 0, and a logarithm far from it.

    It takes a third of the operations of `jnp.arcsinh`, which keeps all digits of a tiny value.
    """
    one = np.ones((), x.dtype)
    sign = lax.select(x < 0, lax.full_like(x, -one), lax.full_like(x, one))
    size = sign * x
    return sign * lax.log(
        size + lax.min(lax.sqrt(x * x + one), size + 2 * one)
    )  # The square may overflow.


def instance_norm(x: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Standardises the last axis. Returns the result, and the mean and deviation that undo it."""
    mean, variance = centre_and_spread(x)
    deviation = jnp.sqrt(variance + _EPSILON).astype(x.dtype)
    return (x - mean) / deviation, mean, deviation


def layer_norm(x: jax.Array, scale: jax.Array, bias: jax.Array) -> jax.Array:
    """Normalises the channels of each step. The shapes are as in `seasonal_norm`."""
    chex.assert_rank(x, 3)
    chex.assert_shape([scale, bias], x.shape[:1])
    wide = at_least_float32(x)
    centred = wide - wide.mean(axis=0, keepdims=True)
    unit = centred * lax.rsqrt((centred**2).mean(axis=0, keepdims=True) + _EPSILON)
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


# In deviations of the training rows.
LIMIT, UNFAMILIAR = 6.0, 100.0


def familiar(x: Any) -> Any:
    """Replaces a value of a NumPy or JAX array that is beyond `UNFAMILIAR` by the mean, 0."""
    return x.clip(-UNFAMILIAR, UNFAMILIAR) * (abs(x) <= UNFAMILIAR).astype(x.dtype)


def limited(x: Any) -> Any:
    """Does the same, and clips the other values at `LIMIT`."""
    return familiar(x).clip(-LIMIT, LIMIT)
