"""What the blend does where a history has gaps, which the recipe and the linear fit cannot read."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def trust_in(observed: jax.Array, dtype: Any) -> jax.Array:
    """Returns 1 for ``[..., rows]`` with no gap. It falls with each, and most with the latest."""
    recency = np.exp(-np.arange(observed.shape[-1])[::-1] / 4)
    weights = (recency / recency.sum() + 1 / len(recency)).astype(dtype)
    return jnp.clip(1 - 2 * (~observed).astype(dtype) @ weights, 0)


def mixed(own: jax.Array, fallback: jax.Array, trust: jax.Array) -> jax.Array:
    """Mixes two ``[batch, horizon, targets, quantiles]`` by a ``[batch, targets]`` share."""
    trust = trust[:, None, :, None]
    return jnp.where(trust > 0, trust * own + (1 - trust) * fallback, fallback)


def forward_filled(x: jax.Array, observed: jax.Array) -> jax.Array:
    """Fills the gaps in ``[batch, time, channels]`` with the last value, or else with the first."""
    time = jnp.arange(x.shape[1], dtype=jnp.int32)[None, :, None]
    first = observed.argmax(axis=1, keepdims=True).astype(time.dtype)
    sources = lax.cummax(jnp.where(observed, time, first), axis=1)
    return jnp.take_along_axis(jnp.where(observed, x, 0), sources, axis=1)
