"""Softmax attention, which auto-correlation takes the place of."""

import math

import chex
import jax
import jax.numpy as jnp


def attention(
    q: jax.Array, k: jax.Array, v: jax.Array, *, allowed: jax.Array | None = None
) -> jax.Array:
    """``softmax(q k^T / sqrt(width)) v`` for each sample and head.

    Args:
        q: ``[batch, heads, L, width]``.
        k: ``[batch, heads, S, width]``.
        v: Shaped like the keys.
        allowed: ``[batch or 1, heads or 1, L, S]``, the keys that each query may see. None: all.
    """
    chex.assert_rank([q, k, v], 4)
    scores = jnp.einsum("bhle,bhse->bhls", q / math.sqrt(q.shape[-1]), k)
    scores = scores if allowed is None else jnp.where(allowed, scores, -jnp.inf)
    return jax.nn.softmax(scores, axis=-1) @ v
