"""Decomposition and auto-correlation of one series, by a period that is found at run time.

Each function takes ``[time]`` values that are 0 where they were not observed, and costs
``O(L log L)`` or less. Unobserved rows before the series change no result.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autoformer_jax.ops.autocorrelation import correlate
from autoformer_jax.ops.keys import looked_up

# The calendar's cycles. The marks show them, and the pretrained model favours their periods.
CYCLES_IN_DAYS = {"hour": 1 / 24, "day": 1, "week": 7, "year": 365.25}
_LEAST_BLOCK = 64


def delay(x: jax.Array, lag: jax.Array | int) -> jax.Array:
    """Returns ``x[..., t - lag]`` at each ``t``, and zeros before the start. ``lag`` is rounded."""
    length = x.shape[-1]
    if isinstance(lag, int):
        return _padded(x, lag, -lag)
    start = length - jnp.round(lag).clip(0, length).astype(jnp.int32)
    return rows_from(_padded(x, length, 0), start, length)


def rows_from(x: jax.Array, start: jax.Array, count: int) -> jax.Array:
    """Returns ``x[..., start : start + count]``, or the nearest such slice that lies within it."""
    return lax.dynamic_slice_in_dim(x, start, count, axis=-1, allow_negative_indices=False)


def running_sum(x: jax.Array) -> jax.Array:
    """Returns the cumulative sum of finite floats over the last axis.

    Matrix products sum within blocks, and then over the blocks. They need no compiling, whereas a
    CPU makes six kernels of each `jnp.cumsum`.
    """
    length, size = x.shape[-1], max(math.isqrt(x.shape[-1]), _LEAST_BLOCK)
    padded = _padded(x, 0, -length % size)
    within = jnp.dot(padded.reshape(-1, size), np.tri(size, dtype=x.dtype).T, precision="highest")
    totals = within[:, -1].reshape(-1, padded.shape[-1] // size)
    before = jnp.dot(totals, np.tri(totals.shape[1], k=-1, dtype=x.dtype).T, precision="highest")
    return (within + before.reshape(-1, 1)).reshape(padded.shape)[..., :length]


def _padded(x: jax.Array, before: int, after: int) -> jax.Array:
    return lax.pad(x, np.zeros((), x.dtype), [(0, 0, 0)] * (x.ndim - 1) + [(before, after, 0)])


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
    running = running_sum(jnp.stack([x, weights]))
    sums, counts = running - delay(running, window)
    trailing, size, last = sums / counts.clip(1), window.astype(x.dtype), length - 1
    first = jnp.minimum(weights.argmax().astype(jnp.int32) + window - 1, last)
    wanted = jnp.arange(length, dtype=np.int32) + ((window - 1) >> 1)
    ends, reach = wanted.clip(first, last), jnp.minimum(window, last - first)
    # The windows that end at each row's centre, and then those that give the two slopes.
    rows = jnp.concatenate([ends, jnp.stack([first + reach, last, first, last - reach])])
    means, shares = looked_up(trailing, rows), looked_up(counts, rows) / size
    known = jnp.minimum(shares[-4:-2], shares[-2:])
    before, after = (means[-4:-2] - means[-2:]) * known**4 / size
    beyond = (wanted - ends).astype(x.dtype)
    return means[:-4] + beyond * jnp.where(beyond > 0, after, before), shares[:-4], trailing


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
