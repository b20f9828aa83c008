"""Series decomposition: equation 1 of the paper."""

import functools
import math
from typing import Any, Literal, get_args

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from autoformer_jax.errors import require_choice, require_integer
from autoformer_jax.ops.observed import as_mask
from autoformer_jax.ops.precision import as_floating, at_least_float32, full_precision

Edges = Literal["repeat", "inside", "zeros"]

# A sum is written out in up to about so many terms, which bounds the size of the program.
_MOST_TERMS = 32


def decompose(
    x: ArrayLike,
    *,
    window: int | np.integer | jax.Array = 25,
    edges: Edges = "repeat",
    axis: int = -2,
    observed: ArrayLike | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Splits a series into its moving average, the trend, and the rest, the seasonal part.

    This is the paper's equation 1: ``trend = AvgPool(Padding(x))`` and ``seasonal = x - trend``.

    Args:
        x: An array of shape ``[batch, time, channels]`` or ``[time, channels]``.
        window: The number of steps in the centred moving average. It may be longer than the series.
            An even window takes its extra step from the past. It may be a JAX tracer, so that
            `jax.vmap` can sweep it. The cost then grows with the square of the series' length, and
            a window below 1 gives NaN.
        edges: What to do where the window passes an end of the series. ``repeat`` pads with the end
            value, as the paper does. ``inside`` averages only the values inside the series.
            ``zeros`` pads with zeros.
        axis: The time axis, for arrays in another layout.
        observed: A boolean mask that is false for missing values. It is shaped like ``x``, or like
            ``x`` without its channel axis. The channel axis is the last, or the first if time is
            last. Missing values may be NaN or infinite, and affect no output or gradient. The trend
            is the mean of the observed values in each window. ``repeat`` repeats an end value only
            if it was observed, and ``zeros`` count as observed. A window with no observed value
            gets the mean of its series' observed values, or 0 if there are none.

    Returns:
        The pair ``(seasonal, trend)``, each shaped like ``x``. The seasonal part is 0 where ``x``
        is missing.

    Example:
        >>> import numpy as np
        >>> from autoformer_jax import ops
        >>> x = np.array([[2.0], [4.0], [np.nan], [8.0]])
        >>> seasonal, trend = ops.decompose(x, window=2, observed=~np.isnan(x))
        >>> np.ravel(trend).tolist(), np.ravel(seasonal).tolist()
        ([2.0, 3.0, 4.0, 8.0], [0.0, 1.0, 0.0, 0.0])
    """
    require_choice("edges", edges, get_args(Edges))
    x = as_floating(x)
    chex.assert_rank(x, {2, 3})
    axis = range(x.ndim)[axis]
    if isinstance(window, jax.Array):
        moving_sums = functools.partial(_traced_sums, window=window, edges=edges, axis=axis)
    else:
        require_integer("window", window, 1)
        moving_sums = functools.partial(_static_sums, window=int(window), edges=edges, axis=axis)
    if observed is None:
        sums, terms = moving_sums(at_least_float32(x))
        trend = sums / terms
        return x - trend.astype(x.dtype), trend.astype(x.dtype)

    mask = as_mask(observed, x, axis)
    wide = at_least_float32(jnp.where(mask, x, 0))
    sums, terms = moving_sums(wide)
    counts = terms - moving_sums((~mask).astype(wide.dtype))[0]
    total = mask.sum(axis, wide.dtype, keepdims=True)
    mean = wide.sum(axis, keepdims=True) / jnp.maximum(total, 1)
    empty = (counts == 0) & (terms > 0)  # A traced window below 1 has no terms, and stays NaN.
    trend = jnp.where(empty, mean, sums / jnp.where(empty, 1, counts)).astype(x.dtype)
    return jnp.where(mask, x - trend, 0), trend


@full_precision()
def decompose_short(x: jax.Array, window: int, edges: Edges) -> tuple[jax.Array, jax.Array]:
    """Does what `decompose` does along the last axis, by one product with a constant matrix.

    That is the faster way for a short series. A NaN reaches all its steps.
    """
    require_choice("edges", edges, get_args(Edges))
    require_integer("window", window, 1)
    counts = _counts(np, x.shape[-1], window, edges)
    matrix = counts / (counts.sum(axis=1, keepdims=True) if edges == "inside" else window)
    x = as_floating(x)
    rows = at_least_float32(x).reshape(-1, x.shape[-1])
    trend = jnp.dot(rows, matrix.T.astype(rows.dtype))
    trend = trend.reshape(x.shape).astype(x.dtype)
    return x - trend, trend


def _counts(xp: Any, length: int, window: Any, edges: Edges) -> Any:
    """Returns ``[time, time]``: how often each step's window holds each step."""
    step = xp.arange(length, dtype=np.int32)[None]
    first, last, low, high = step.T - window // 2, step.T + (window - 1) // 2, step, step
    if edges == "repeat":  # Each end step also counts for the steps beyond it.
        low, high = xp.where(step == 0, first, step), xp.where(step == length - 1, last, step)
    return xp.maximum(xp.minimum(high, last) - xp.maximum(low, first) + 1, 0)


def _static_sums(
    x: jax.Array, window: int, edges: Edges, axis: int
) -> tuple[jax.Array, jax.Array | int]:
    """Returns the sum of the window around each step, and the number of terms in that sum."""
    before, after = window // 2, (window - 1) // 2
    sums = _moving_sums(x, before, after, edges == "repeat", axis)
    if edges != "inside":
        return sums, window
    ones = jnp.ones([size if i == axis else 1 for i, size in enumerate(x.shape)], x.dtype)
    return sums, _moving_sums(ones, before, after, False, axis)


@functools.partial(jax.jit, static_argnums=(1, 2, 3, 4))
def _moving_sums(x: jax.Array, before: int, after: int, repeat: bool, axis: int) -> jax.Array:
    """Adds to each step so many before and after it. Past an end are zeros, unless it repeats.

    The gradient is a moving sum too, and written as one it takes under half the time on a CPU.
    """

    def sums(x: jax.Array, ends: tuple[int, int], repeat: bool) -> jax.Array:
        if repeat:  # `jnp.pad` would slice every axis, which one that is sharded refuses.
            first, last = (lax.index_in_dim(x, end, axis) for end in (0, -1))
            parts = [first.repeat(ends[0], axis), x, last.repeat(ends[1], axis)]
            padded = jnp.concatenate(parts, axis)
        else:  # XLA would merge the zeros into the window, which is slower on a CPU.
            padding = [ends if i == axis else (0, 0) for i in range(x.ndim)]
            padded = lax.optimization_barrier(jnp.pad(x, padding))
        return _window_sums(padded, before + after + 1, axis)

    def transposed(_: object, y: jax.Array) -> jax.Array:
        result = sums(y, (after, before), repeat=False)
        if repeat:  # An end step also gets the share of each copy of it.
            length = y.shape[axis]
            steps = lax.broadcasted_iota(jnp.int32, y.shape, axis)
            for end, reach, start in ((0, before, 0), (length - 1, after, max(length - after, 0))):
                copies = (reach - jnp.abs(steps - end)).astype(y.dtype)
                near = lax.slice_in_dim(copies * y, start, min(start + reach, length), axis=axis)
                result += jnp.where(steps == end, near.sum(axis, keepdims=True), 0)
        return result

    # This is JAX's way to give a linear map its own transpose and keep both forward mode and vmap.
    # The first function would matter only if the map had weights.
    result: jax.Array = lax.custom_linear_solve(
        lambda y: y, x, lambda _, x: sums(x, (before, after), repeat), transposed
    )
    return result


def _window_sums(x: jax.Array, window: int, axis: int) -> jax.Array:
    """Adds short sums that neighbouring windows share, so the cost grows as ``sqrt(window)``.

    A running sum would cost less, but would lose float32 precision under a large offset.
    """
    length = x.shape[axis] - window + 1
    if window > _MOST_TERMS**2:
        short, sums = window // 2, _window_sums(x, window // 2, axis)
    else:
        short = math.isqrt(window)
        count = x.shape[axis] - short + 1
        first, *others = (lax.slice_in_dim(x, i, i + count, axis=axis) for i in range(short))
        sums = lax.optimization_barrier(sum(others, first))  # Or else XLA computes it for each use.
    terms = [(sums, start) for start in range(0, window - short + 1, short)]
    terms += [(x, start) for start in range(window - window % short, window)]
    parts = [lax.slice_in_dim(array, start, start + length, axis=axis) for array, start in terms]
    return sum(parts[1:], parts[0])


def _traced_sums(
    x: jax.Array, window: jax.Array, edges: Edges, axis: int
) -> tuple[jax.Array, jax.Array | int]:
    """Does what `_static_sums` does with a ``[time, time]`` matrix, which fits any window."""
    chex.assert_rank(window, 0)
    chex.assert_type(window, int)
    window = jnp.maximum(window.astype(jnp.int32), 0)
    counts = _counts(jnp, x.shape[axis], window, edges)
    x = jnp.moveaxis(x, axis, -1)
    sums = jnp.einsum("...s,ts->...t", x, counts.astype(x.dtype), precision="highest")
    terms = counts.sum(axis=1) if edges == "inside" else window
    terms = lax.broadcast_to_rank(terms.astype(x.dtype), x.ndim)
    return jnp.moveaxis(sums, -1, axis), jnp.moveaxis(terms, -1, axis)
