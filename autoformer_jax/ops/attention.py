"""Softmax attention, which auto-correlation takes the place of, and Informer's sparse form.

Queries are ``[heads, batch, L, width]``, and keys and values ``[heads, batch, S, width]``.
"""

import math
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import lax


def attention(
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    *,
    last_seen: jax.Array | None = None,
    drop: Callable[[jax.Array], jax.Array] = lambda weights: weights,
) -> jax.Array:
    """``softmax(q k^T / sqrt(width)) v``.

    Args:
        q: The queries.
        k: The keys.
        v: The values.
        last_seen: ``[heads or 1, batch or 1, L]``, the last key that each query sees. None: all.
        drop: Dropout for the weights.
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
    """The ``keep`` most selective queries attend, and the rest get the values' mean.

    Args:
        q: The queries.
        k: The keys.
        v: The values.
        samples: ``[L, count]``, the keys on which a query is rated, by maximum minus mean.
        keep: From 1 to ``L``.
        causal: A query sees no later key, and the rest get the running sum, as in the original.
    """
    sampled = lax.stop_gradient((q[:, :, :, None] * k[:, :, samples]).sum(axis=-1))
    _, best = lax.top_k(sampled.max(axis=-1) - sampled.mean(axis=-1), keep)
    chosen = jnp.take_along_axis(q, best[..., None], axis=2)
    attended = attention(chosen, k, v, last_seen=best if causal else None)
    rest = v.cumsum(axis=2) if causal else jnp.broadcast_to(v.mean(axis=2, keepdims=True), q.shape)
    return jax.vmap(jax.vmap(_put))(rest, best, attended)


def _put(x: jax.Array, places: jax.Array, rows: jax.Array) -> jax.Array:
    return x.at[places].set(rows, unique_indices=True)
