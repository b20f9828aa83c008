"""What the blend does where a history has gaps, which the recipe and the linear fit cannot read."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autoformer_jax.models.zero_shot.network import MEDIAN

# A band's width wavers by some percent with the last rows alone. Where those are missing it widens
# by this factor, so that chance does not narrow it.
STALE_FACTOR = 1.05


def rows_to_rewind(observed: jax.Array, trust: jax.Array) -> jax.Array:
    """Returns the count of missing last rows in ``[..., rows]``, or 0 where there is trust.

    A candidate with no trust lends only the width of its bands. It has none to give from a long
    gap, so it forecasts from the last row that was observed.
    """
    return jnp.where(trust > 0, 0, observed[..., ::-1].argmax(axis=-1))


def trust_in(observed: jax.Array, dtype: Any) -> jax.Array:
    """Returns 1 for ``[..., rows]`` with no gap. It falls with each, and most with the latest."""
    recency = np.exp(-np.arange(observed.shape[-1])[::-1] / 4)
    weights = (recency / recency.sum() + 1 / len(recency)).astype(dtype)
    return jnp.clip(1 - 2 * (~observed).astype(dtype) @ weights, 0)


def mixed(own: jax.Array, stand_in: jax.Array, trust: jax.Array, is_fresh: jax.Array) -> jax.Array:
    """Mixes two ``[batch, horizon, targets, quantiles]`` by a ``[batch, targets]`` share.

    Where the last row is missing, the stand-in's bands widen to those that it replaces, up to
    twofold, so that knowing less does not narrow them.
    """
    median, trust = stand_in[..., MEDIAN, None], trust[:, None, :, None]
    offsets = stand_in - median
    wider = abs(own - own[..., MEDIAN, None]).clip(abs(offsets), 2 * abs(offsets))
    stand_in = jnp.where(is_fresh[:, None, :, None], stand_in, median + jnp.sign(offsets) * wider)
    return jnp.where(trust > 0, trust * own + (1 - trust) * stand_in, stand_in)


def forward_filled(x: jax.Array, observed: jax.Array) -> jax.Array:
    """Fills the gaps in ``[batch, time, channels]`` with the last value, or else with the first."""
    time = jnp.arange(x.shape[1], dtype=jnp.int32)[None, :, None]
    first = observed.argmax(axis=1, keepdims=True).astype(time.dtype)
    sources = lax.cummax(jnp.where(observed, time, first), axis=1)
    return jnp.take_along_axis(jnp.where(observed, x, 0), sources, axis=1)
