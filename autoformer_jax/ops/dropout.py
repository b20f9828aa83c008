"""Dropout with a cheap mask and a rate that may be traced."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike


def dropout(
    x: jax.Array, key: jax.Array, *, rate: ArrayLike, part: ArrayLike = 0, axis: int = 0
) -> jax.Array:
    """Zeroes each element of ``x`` with probability ``rate``, and divides the rest by ``1 - rate``.

    The mask is a hash of each element's position, seeded by ``key``. On a CPU, drawing the mask
    from JAX's generator would take longer than a small model's arithmetic.

    Args:
        x: An array of any shape.
        key: A JAX random key.
        rate: A scalar in ``[0, 1)``. It may be a JAX tracer, so that `jax.vmap` can sweep it.
        part: The index of ``x``, if it is one of several equal parts of an array that was split
            along ``axis``. Together, the parts get the mask that the whole array would get. Under
            `jax.vmap`, give each sample its index here, or its own key. Otherwise all samples get
            the same mask.
        axis: The batch axis, counted from 0.

    Returns:
        An array with the shape and dtype of ``x``.

    Example:
        >>> import jax
        >>> import numpy as np
        >>> from autoformer_jax import ops
        >>> y = ops.dropout(np.ones(100, np.float32), jax.random.key(0), rate=0.5)
        >>> sorted(set(y.tolist()))
        [0.0, 2.0]
    """
    return seeded_dropout(x, seed_of(key), rate, part, axis)


def seed_of(key: jax.Array) -> jax.Array:
    """Returns the two numbers that stand for a key in `seeded_dropout`."""
    return jax.random.bits(key, (2,), jnp.uint32)


def seeded_dropout(
    x: jax.Array, seed: jax.Array, rate: ArrayLike, part: ArrayLike, axis: int
) -> jax.Array:
    """Does what `dropout` does, for a caller that makes many seeds at once."""
    rate, (first, second) = jnp.asarray(rate, jnp.float32), seed
    start = first + jnp.asarray(part, jnp.uint32) * np.uint32(x.size)
    positions, stride = jnp.broadcast_to(start, x.shape), 1
    for i in sorted(range(x.ndim), key=lambda i: (i == axis, -i)):  # The batch varies slowest.
        positions += lax.broadcasted_iota(jnp.uint32, x.shape, i) * np.uint32(stride)
        stride *= x.shape[i]
    bits = mixed_bits(mixed_bits(positions) ^ second)
    # Only 24 bits are compared, since float32 holds no more than that exactly.
    keep = (bits >> 8) >= (rate * 2**24).astype(jnp.uint32)
    return jnp.where(keep, x * (1 / (1 - rate)).astype(x.dtype), 0)


def mixed_bits(bits: jax.Array) -> jax.Array:
    """Spreads every input bit over the word, with the multipliers of MurmurHash3."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    return (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
