"""Masks that say which values of a series were observed."""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def as_mask(observed: ArrayLike, x: jax.Array, axis: int) -> jax.Array:
    """Checks a boolean mask, and gives it the rank of ``x``, whose time axis is ``axis``.

    Missing channel axes are added last, or first if time is last. Any axis but that of time may
    have size 1. A single boolean stands for every value.
    """
    mask = jnp.asarray(observed)
    chex.assert_type(mask, bool)
    if mask.ndim == 0:
        return jnp.full([size if i == axis else 1 for i, size in enumerate(x.shape)], mask)
    added = (1,) * (x.ndim - mask.ndim)
    mask = mask.reshape(added + mask.shape if axis == x.ndim - 1 else mask.shape + added)
    chex.assert_shape(mask, [size if i == axis else {1, size} for i, size in enumerate(x.shape)])
    return mask
