"""Series decomposition: equation 1 of the paper."""

import math
from typing import Literal, get_args

import chex
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from autoformer_jax.errors import require_choice, require_integer
from autoformer_jax.ops.precision import as_floating, at_least_float32

Edges = Literal["repeat", "inside", "zeros"]

# Past this, XLA sums a window by a method that is 25 to 100 times as slow on a CPU.
_MOST_TERMS = 32


def decompose(
    x: ArrayLike, *, window: int | jax.Array = 25, edges: Edges = "repeat", axis: int = -2
) -> tuple[jax.Array, jax.Array]:
    """Splits a series: ``trend = AvgPool(Padding(x))`` and ``seasonal = x - trend``.

    Args:
        x: ``[batch, time, channels]``, or ``[time, channels]``.
        window: Steps in the centred moving average. It may be longer than the series. An even
            window takes its extra step from the past. It may be traced, so that vmap can sweep
            it. The cost then grows with the square of the length, and a window below 1 gives NaN.
        edges: Where the window passes an end: ``repeat`` the end value, as the paper does;
            average only what lies ``inside``; or count ``zeros``.
        axis: That of time, for arrays in another layout.

    Returns:
        ``(seasonal, trend)``, each shaped like ``x``.
    """
    require_choice("edges", edges, get_args(Edges))
    x = as_floating(x)
    chex.assert_rank(x, {2, 3})
    wide, axis = at_least_float32(x), range(x.ndim)[axis]
    if isinstance(window, jax.Array):
        trend = jnp.moveaxis(_masked(jnp.moveaxis(wide, axis, -1), window, edges), -1, axis)
    else:
        trend = _sliding(wide, window, edges, axis)
    return x - trend.astype(x.dtype), trend.astype(x.dtype)


def _sliding(x: jax.Array, window: int, edges: Edges, axis: int) -> jax.Array:
    require_integer("window", window, 1)
    padding = [(window // 2, (window - 1) // 2) if i == axis else (0, 0) for i in range(x.ndim)]
    padded = jnp.pad(x, padding, mode="edge" if edges == "repeat" else "constant")
    sums = _window_sums(padded, window, axis)
    if edges != "inside":
        return sums / window
    ones = jnp.ones([size if i == axis else 1 for i, size in enumerate(x.shape)], x.dtype)
    return sums / _window_sums(jnp.pad(ones, padding), window, axis)


def _window_sums(x: jax.Array, window: int, axis: int) -> jax.Array:
    """Adds short sums that neighbouring windows share, so the cost grows as the window's root.

    A running sum would cost less, and lose float32 precision under a large offset.
    """
    length = x.shape[axis] - window + 1
    if window > _MOST_TERMS**2:
        short, sums = window // 2, _window_sums(x, window // 2, axis)
    else:
        short = math.isqrt(window)
        sizes = [short if i == axis else 1 for i in range(x.ndim)]
        sums = lax.reduce_window(x, 0.0, lax.add, sizes, (1,) * x.ndim, "VALID")
    terms = [(sums, start) for start in range(0, window - short + 1, short)]
    terms += [(x, start) for start in range(window - window % short, window)]
    parts = [lax.slice_in_dim(array, start, start + length, axis=axis) for array, start in terms]
    return sum(parts[1:], parts[0])


def _masked(x: jax.Array, window: jax.Array, edges: Edges) -> jax.Array:
    """The same average by a ``[time, time]`` matrix, whose shape is the same for any window."""
    chex.assert_rank(window, 0)
    chex.assert_type(window, int)
    window, end = jnp.maximum(window.astype(jnp.int32), 0), x.shape[-1] - 1
    steps = jnp.arange(end + 1, dtype=jnp.int32)
    first, last, step = (
        steps[:, None] - window // 2,
        steps[:, None] + (window - 1) // 2,
        steps[None],
    )
    low = high = step
    if edges == "repeat":  # The end steps also stand for all beyond them.
        low, high = jnp.where(step == 0, first, step), jnp.where(step == end, last, step)
    counts = jnp.maximum(jnp.minimum(high, last) - jnp.maximum(low, first) + 1, 0)
    sums = jnp.einsum("...s,ts->...t", x, counts.astype(x.dtype), precision="highest")
    terms = counts.sum(axis=1) if edges == "inside" else window
    return sums / lax.broadcast_to_rank(terms.astype(x.dtype), x.ndim)
