"""Softmax attention, which auto-correlation replaces, and Informer's sparse attention.

Queries are ``[heads, batch, L, width]``, and keys and values ``[heads, batch, S, width]``.
"""

import math
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import lax

from autoformer_jax.ops.precision import full_precision


@full_precision()
def attention(
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    *,
    last_seen: jax.Array | None = None,
    drop: Callable[[jax.Array], jax.Array] = lambda weights: weights,
) -> jax.Array:
    """Returns ``softmax(q k^T / sqrt(width)) v``.

    Args:
        q: The queries.
        k: The keys.
        v: The values.
        last_seen: ``[heads or 1, batch or 1, L]``, the position of the last key that each query
            sees. By default it sees all keys.
        drop: A function that applies dropout to the weights.
    """
    chex.assert_rank([q, k, v], 4)
    scores = jnp.einsum("hble,hbse->hbls", q / math.sqrt(q.shape[-1]), k)
    if last_seen is not None:
        steps = jnp.arange(k.shape[2])[None, None, None]
        scores = jnp.where(steps <= last_seen[..., None], scores, -jnp.inf)
    return drop(jax.nn.softmax(scores, axis=-1)) @ v


def sparse_attention(
    q: jax.Array, k: jax.Array, v: jax.Array, *, samples: jax.Array, keep: int, causal: bool
) -> jax.Array:
    """Attends with the ``keep`` most selective queries, and gives the rest the values' mean.

    Args:
        q: The queries.
        k: The keys.
        v: The values.
        samples: ``[L, count]``, the positions of the keys on which each query is rated. Its
            rating is its maximum score minus its mean score.
        keep: The number of queries that attend, from 1 to ``L``.
        causal: Whether to hide later keys from a query. The other queries then get the running
            sum of the values, as in the original.
    """
    sampled = lax.stop_gradient((q[:, :, :, None] * k[:, :, samples]).sum(axis=-1))
    _, best = lax.top_k(sampled.max(axis=-1) - sampled.mean(axis=-1), keep)
    chosen = jnp.take_along_axis(q, best[..., None], axis=2)
    attended = attention(chosen, k, v, last_seen=best if causal else None)
    rest = v.cumsum(axis=2) if causal else jnp.broadcast_to(v.mean(axis=2, keepdims=True), q.shape)
    return jax.vmap(jax.vmap(_set_rows))(rest, best, attended)


def _set_rows(x: jax.Array, positions: jax.Array, rows: jax.Array) -> jax.Array:
    return x.at[positions].set(rows, unique_indices=True)
