"""Series decomposition: equation 1 of the paper."""

import chex
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from autoformer_jax.errors import require_integer
from autoformer_jax.ops.precision import as_floating, at_least_float32


def decompose(x: ArrayLike, *, window: int | jax.Array = 25) -> tuple[jax.Array, jax.Array]:
    """Splits a series: ``trend = AvgPool(Padding(x))`` and ``seasonal = x - trend``.

    Args:
        x: ``[batch, time, channels]``, or ``[time, channels]``.
        window: Steps in the centred moving average, which repeats the end values where it
            passes an end. It may be longer than the series. An even window takes its extra
            step from the past. It may be traced, so that vmap can sweep it. The cost then grows
            with the square of the length, and a window below 1 gives NaN.

    Returns:
        ``(seasonal, trend)``, each shaped like ``x``.
    """
    x = as_floating(x)
    chex.assert_rank(x, {2, 3})
    wide = at_least_float32(x)
    trend = _masked(wide, window) if isinstance(window, jax.Array) else _sliding(wide, window)
    return x - trend.astype(x.dtype), trend.astype(x.dtype)


def _sliding(x: jax.Array, window: int) -> jax.Array:
    require_integer("window", window, 1)
    batch = x.ndim - 2
    padding = [(0, 0)] * batch + [(window // 2, (window - 1) // 2), (0, 0)]
    padded = jnp.pad(x, padding, mode="edge")
    # Each window is summed afresh: a running sum loses float32 precision under a large offset.
    sums: jax.Array = lax.reduce_window(
        padded, 0.0, lax.add, (1,) * batch + (window, 1), (1,) * x.ndim, "VALID"
    )
    return sums / window


def _masked(x: jax.Array, window: jax.Array) -> jax.Array:
    """The same average by a ``[time, time]`` matrix, whose shape is the same for any window."""
    chex.assert_rank(window, 0)
    chex.assert_type(window, int)
    window, end = jnp.maximum(window.astype(jnp.int32), 0), x.shape[-2] - 1
    steps = jnp.arange(end + 1, dtype=jnp.int32)
    first, last, step = (
        steps[:, None] - window // 2,
        steps[:, None] + (window - 1) // 2,
        steps[None],
    )
    # How often each step is in each window. The end steps also stand for all beyond them.
    low, high = jnp.where(step == 0, first, step), jnp.where(step == end, last, step)
    counts = jnp.maximum(jnp.minimum(high, last) - jnp.maximum(low, first) + 1, 0)
    sums = jnp.einsum("ts,...sc->...tc", counts.astype(x.dtype), x, precision="highest")
    return sums / window.astype(x.dtype)
