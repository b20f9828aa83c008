"""The precision of sums, FFTs, softmax and norms, which 16 bits do not serve."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def as_floating(x: ArrayLike) -> jax.Array:
    """Returns ``x`` as a JAX array. Whole numbers become floats, so no mean is truncated."""
    x = jnp.asarray(x)
    return x if jnp.issubdtype(x.dtype, jnp.inexact) else x.astype(float)


def at_least_float32(x: jax.Array) -> jax.Array:
    """Widens bfloat16 and float16, and leaves float32 and float64 alone."""
    return x.astype(jnp.float32) if x.dtype.itemsize < 4 else x
