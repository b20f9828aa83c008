"""Time-delay aggregation by key: of the rows that share a step's key, wherever they lie."""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from autoformer_jax.ops.observed import as_mask
from autoformer_jax.ops.shard import on_each_part


def aggregate_by_key(
    x: ArrayLike, keys: ArrayLike, *, size: int, observed: ArrayLike | None = None
) -> jax.Array:
    """Replaces each step by the mean of the observed steps that have the same key.

    Auto-correlation (equation 6 of the paper) averages steps that are a fixed period apart. A key,
    such as the day of the month, can also group steps whose distances vary. To forecast, append the
    future steps and mask them as not observed.

    Args:
        x: An array of shape ``[batch, time, channels]``.
        keys: The key of each step, as ``[batch, time]`` integers from 0 to ``size - 1``. Any other
            integer means that the step has no key.
        size: The number of possible keys.
        observed: A boolean mask that is false for missing values, as in `decompose`.

    Returns:
        An array shaped like ``x``. It is 0 at a step that has no key, or whose key was never
        observed.

    Example:
        >>> import numpy as np
        >>> from autoformer_jax import ops
        >>> x = np.array([[[9.0], [1.0], [2.0], [7.0], [0.0]]])
        >>> is_first, observed = np.array([[1, 0, 0, 1, 1]]), np.arange(5)[None] < 4
        >>> ops.aggregate_by_key(x, is_first, size=2, observed=observed).ravel().tolist()
        [8.0, 1.5, 1.5, 8.0, 8.0]
    """
    x, keys = jnp.asarray(x), jnp.asarray(keys)
    chex.assert_rank(x, 3)
    chex.assert_shape(keys, x.shape[:2])
    chex.assert_type([x, keys], [float, int])

    def of_sample(x: jax.Array, keys: jax.Array, counts: jax.Array) -> jax.Array:
        terms = jnp.stack([jnp.where(counts, x, 0), counts.astype(x.dtype)], axis=-1)
        sums = at_keys(sums_by_key(terms, keys, size), keys)
        return sums[..., 0] / sums[..., 1].clip(1)

    counts = jnp.broadcast_to(as_mask(True if observed is None else observed, x, 1), x.shape)
    means, _ = on_each_part(lambda own, *_: (jax.vmap(of_sample)(*own), None), (x, keys, counts))
    return jnp.asarray(means)


def sums_by_key(terms: jax.Array, keys: jax.Array, size: int) -> jax.Array:
    """Returns the ``[size, ...]`` sums of ``[time, ...]`` terms, given their ``[time]`` keys."""
    return added_by_key(jnp.zeros_like(terms, shape=(size, *terms.shape[1:])), terms, keys)


def added_by_key(table: jax.Array, terms: jax.Array, keys: jax.Array) -> jax.Array:
    """Adds each term to its key's row of a table. One whose key the table lacks is left out."""
    return table.at[keys].add(terms, mode="drop", wrap_negative_indices=False)


def at_keys(table: jax.Array, keys: jax.Array) -> jax.Array:
    """Returns the rows of a ``[size, ...]`` table, and zeros for a key that it lacks."""
    return table.at[keys].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def looked_up(table: jax.Array, positions: ArrayLike, axis: int = 0) -> jax.Array:
    """Returns a table's rows, or the nearest. Indexing would lower to several operations more."""
    return jnp.take(table, positions, axis=axis, mode="clip")
