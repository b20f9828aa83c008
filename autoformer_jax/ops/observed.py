"""Masks that say which values of a series were observed, and the one way to fill its gaps."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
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


def last_observed(observed: Any, axis: int) -> Any:
    """Returns the position of the latest observed value up to each step, or -1. NumPy or JAX."""
    shape = [size if i == axis else 1 for i, size in enumerate(observed.shape)]
    if isinstance(observed, np.ndarray):
        steps = np.arange(shape[axis]).reshape(shape)
        return np.maximum.accumulate(np.where(observed, steps, -1), axis)
    positions = jnp.arange(shape[axis], dtype=jnp.int32).reshape(shape)
    return jax.lax.cummax(jnp.where(observed, positions, -1), axis)


def forward_filled(x: jax.Array, observed: jax.Array) -> jax.Array:
    """Fills the gaps in ``[batch, time, channels]`` with the last value, or else with the first."""
    chex.assert_equal_shape([x, observed])
    first = observed.argmax(axis=1, keepdims=True).astype(jnp.int32)
    sources = jnp.maximum(last_observed(observed, 1), first)
    return jnp.take_along_axis(jnp.where(observed, x, 0), sources, axis=1)


def is_nearly_whole(observed: jax.Array, rows: int) -> jax.Array:
    """Says where filling the gaps leaves a fair picture of a ``[batch, time, channels]`` history.

    Returns:
        ``[batch, channels]``, true if the series reaches back so many ``rows``, and has values in
        the last of them and in at least half.
    """
    chex.assert_rank(observed, 3)
    has_begun = observed[:, : max(observed.shape[1] - rows + 1, 0)].any(axis=1)
    return has_begun & observed[:, -1] & (2 * observed[:, -rows:].sum(axis=1) >= rows)
