"""Series decomposition: equation 1 of the paper."""

import chex
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from autoformer_jax.errors import require_integer
from autoformer_jax.ops.precision import as_floating, at_least_float32


def decompose(x: ArrayLike, *, window: int = 25) -> tuple[jax.Array, jax.Array]:
    """Splits a series: ``trend = AvgPool(Padding(x))`` and ``seasonal = x - trend``.

    Args:
        x: ``[batch, time, channels]``, or ``[time, channels]``.
        window: Steps in the centred moving average, which repeats the end values where it
            passes an end. It may be longer than the series. An even window takes its extra
            step from the past.

    Returns:
        ``(seasonal, trend)``, each shaped like ``x``.
    """
    x = as_floating(x)
    chex.assert_rank(x, {2, 3})
    require_integer("window", window, 1)
    batch = x.ndim - 2
    padding = [(0, 0)] * batch + [(window // 2, (window - 1) // 2), (0, 0)]
    padded = jnp.pad(at_least_float32(x), padding, mode="edge")
    # Each window is summed afresh: a running sum loses float32 precision under a large offset.
    sums = lax.reduce_window(
        padded, 0.0, lax.add, (1,) * batch + (window, 1), (1,) * x.ndim, "VALID"
    )
    trend = (sums / window).astype(x.dtype)
    return x - trend, trend
