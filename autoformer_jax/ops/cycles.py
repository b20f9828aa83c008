"""Decomposition and auto-correlation of one series, by a period that is found at run time.

Each function takes ``[time]`` values that are 0 where they were not observed, and costs
``O(L log L)`` or less. Unobserved rows before the series change no result.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autoformer_jax.ops.autocorrelation import correlate

# The calendar's cycles. The marks show them, and the pretrained model favours their periods.
CYCLES_IN_DAYS = {"hour": 1 / 24, "day": 1, "week": 7, "year": 365.25}


def delay(x: jax.Array, lag: jax.Array | int) -> jax.Array:
    """Returns ``x[..., t - lag]`` at each ``t``, and zeros before the start. ``lag`` is rounded."""
    length = x.shape[-1]
    if isinstance(lag, int):
        return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(lag, 0)])[..., :length]
    padded = jnp.concatenate([jnp.zeros_like(x), x], axis=-1)
    start = length - jnp.round(lag).clip(0, length).astype(jnp.int32)
    return lax.dynamic_slice_in_dim(padded, start, length, axis=-1)


def variogram(x: jax.Array, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns, for each lag, the sum of ``(x[t] - x[t - lag]) ** 2`` and the count of its terms.

    This is the auto-correlation of equation 8 in a form that a wandering level does not swamp. No
    lag wraps around the end. ``weights`` is 1 where ``x`` was observed, and else 0.
    """
    length = len(x)
    x, squares, weights = (jnp.pad(y, (0, length))[None] for y in (x, x * x, weights))
    one_way = correlate(squares, weights)[0]
    both_ways = one_way + jnp.roll(one_way[::-1], 1)
    sums = (both_ways - 2 * correlate(x, x)[0])[:length]
    pairs = correlate(weights, weights)[0, :length].round().clip(0)
    return jnp.where(pairs > 0, sums.clip(0), 0).astype(x.dtype), pairs.astype(x.dtype)


def decompose_by_period(
    x: jax.Array, weights: jax.Array, period: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Splits a series as equation 1 does, with a window of one period, which may be traced.

    Near either end, where a centred window would miss part of the cycle, the trend goes on with
    the slope that it had over the nearest period.

    Returns:
        The trend; the share of each row's window that was observed; and the mean of the window
        that ends at each row, which depends on no later row.
    """
    length, window = len(x), jnp.round(period).astype(jnp.int32).clip(1)
    running = jnp.cumsum(jnp.stack([x, weights]), axis=1)
    sums, counts = running - delay(running, window)
    trailing = sums / counts.clip(1)
    last = length - 1
    first = jnp.minimum(weights.argmax().astype(jnp.int32) + window - 1, last)
    wanted = np.arange(length, dtype=np.int32) + (window - 1) // 2
    ends, reach = wanted.clip(first, last), jnp.minimum(window, last - first)

    def slope(end: jax.Array) -> jax.Array:
        known = jnp.minimum(counts[end], counts[end - reach]) / window.astype(x.dtype)
        rise: jax.Array = trailing[end] - trailing[end - reach]
        return rise * jnp.asarray(known) ** 4 / window.astype(x.dtype)

    beyond = (wanted - ends).astype(x.dtype)
    slopes = jnp.where(beyond > 0, slope(jnp.int32(last)), slope(first + reach))
    return trailing[ends] + beyond * slopes, counts[ends] / window.astype(x.dtype), trailing


def aggregate_cycles(x: jax.Array, period: jax.Array, doublings: int) -> jax.Array:
    """Stacks the sums ``x[t] + x[t - period] + ...`` of 2, 4 and up to ``2**doublings`` terms.

    This is the time delay aggregation of equation 6, with no wrapping around the end. Time is the
    last axis. The period may have a fraction, as each delay is rounded by itself.
    """

    def double(sums: jax.Array, cycles: jax.Array) -> tuple[jax.Array, jax.Array]:
        sums += delay(sums, cycles * period)
        return sums, sums

    return jnp.asarray(lax.scan(double, x, 2 ** np.arange(doublings, dtype=period.dtype))[1])


def fade_cycles(x: jax.Array, period: jax.Array, kept: jax.Array, doublings: int) -> jax.Array:
    """Returns the last of those sums, in which a cycle counts ``kept`` times the next."""

    def double(sums: jax.Array, cycles: jax.Array) -> tuple[jax.Array, None]:
        return sums + kept**cycles * delay(sums, cycles * period), None

    return lax.scan(double, x, 2 ** np.arange(doublings, dtype=period.dtype))[0]
