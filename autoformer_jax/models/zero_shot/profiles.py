"""The candidates for a series' seasonal part: means of the rows in phase with each step."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from autoformer_jax.models.zero_shot.periods import Period
from autoformer_jax.models.zero_shot.scale import growth
from autoformer_jax.ops.cycles import aggregate_cycles, decompose_by_period, delay

# The profiles of one period. A number is the count of cycles in the mean.
PROFILES = ("1", "2", "4", "32", "smoothed", "proportional", "drifting")
_DOUBLINGS = 5
# A row at an end, whose trend had only part of its window, is trusted by that part to this power.
_COVERAGE_POWER = 4
# In a mean of few cycles, that of all has this weight. And a weight that stands for no rows.
_LONGEST_WEIGHT, _NO_ROWS = 0.01, 1e-4
# A proportional profile is scaled by at most this factor, and a drifting one for so many cycles.
_MOST_GROWTH, _MOST_DRIFT = 10, 4
# The smoothed profile is a mean over one part in so many of the period, on each side.
_SMOOTHED_PARTS = 24


class Curves(NamedTuple):
    """Candidates for the part of a series that can be known in advance.

    Attributes:
        past: ``[candidates, time]``. Where it is ``tested``, it was made without that row.
        tested: ``[candidates, time]``, 1 where the curve is a forecast, and 0 where it is a fit.
        future: ``[candidates, steps]``.
        is_usable: ``[candidates]``.
    """

    past: jax.Array
    tested: jax.Array
    future: jax.Array
    is_usable: jax.Array

    @classmethod
    def known(cls, past: jax.Array, future: jax.Array) -> "Curves":
        """Returns one candidate, whose curve is given."""
        return cls(
            past[None], jnp.ones_like(past)[None], future[None], jnp.ones_like(past[:1], bool)
        )

    @classmethod
    def joined(cls, *parts: "Curves") -> "Curves":
        """Returns the candidates of all parts."""
        return cls(*map(jnp.concatenate, zip(*parts, strict=True)))

    def take(self, *names: str) -> "Curves":
        """Returns some of the `PROFILES`."""
        rows = [PROFILES.index(name) for name in names]
        return Curves(*(jnp.stack([x[row] for row in rows]) for x in self))

    def plus(self, other: "Curves") -> "Curves":
        """Adds one curve to each of these."""
        return Curves(
            past=self.past + other.past,
            tested=self.tested * other.tested,
            future=self.future + other.future,
            is_usable=self.is_usable & other.is_usable,
        )


@jax.jit
def profiles(
    x: jax.Array, weights: jax.Array, period: Period, steps: jax.Array, zero: jax.Array | float
) -> Curves:
    """Decomposes a series by a period, and returns the `PROFILES` of its seasonal part.

    Args:
        x: ``[time]``.
        weights: 1 where it was observed, and else 0.
        period: The period.
        steps: The steps to forecast, counted from 0.
        zero: The level at which a season that is proportional to the level would vanish.
    """
    chex.assert_shape([x, weights], (len(x),))
    chex.assert_rank([period.steps, steps], [0, 1])
    x, length = x * weights, period.steps
    trend, covered, trailing = decompose_by_period(x, weights, length)
    seasonal, trust = (x - trend) * weights, weights * covered**_COVERAGE_POWER
    rows = jnp.stack([seasonal * trust, trust, trend * trust])
    sums = aggregate_cycles(rows, length, _DOUBLINGS)
    total, count, _ = sums[-1]
    longest = total / (count + _NO_ROWS)
    # A phase that the last few cycles lack is taken from all of them.
    one, two, four, eight = (
        (own[0] + _LONGEST_WEIGHT * longest) / (own[1] + _LONGEST_WEIGHT)
        for own in (rows, *sums[:3])
    )
    _, eight_count, eight_trend = sums[2]
    level = (eight_trend + _LONGEST_WEIGHT * trend) / (eight_count + _LONGEST_WEIGHT)

    ahead = jnp.ceil((steps.astype(x.dtype) + 0.51) / length)
    sources = len(x) + steps - jnp.round(ahead * length).astype(steps.dtype)
    means = jnp.stack(
        [one, two, four, longest, _smoothed(total, count, length), eight, level, count]
    )
    past, future = delay(means, length), means[:, sources.clip(0, len(x) - 1)]

    def candidates(means: jax.Array, now: jax.Array, ahead: jax.Array | float) -> jax.Array:
        _, two, *_, eight, level, _ = means
        ratio = growth(now, level, zero).clip(1 / _MOST_GROWTH, _MOST_GROWTH)
        # The means of two cycles and of eight are three cycles apart in age.
        drifting = two + (two - eight) * (jnp.minimum(ahead, _MOST_DRIFT) + 0.5) / 3
        return jnp.concatenate([means[:5], jnp.stack([eight * ratio, drifting])])

    tested = (past[-1] > 10 * _NO_ROWS)[None].repeat(len(PROFILES), axis=0)
    before = jnp.concatenate([trailing[:1], trailing[:-1]])
    return Curves(
        past=jnp.where(tested, candidates(past, before, 1.0), seasonal[None]),
        tested=tested.astype(x.dtype),
        future=candidates(future, trailing[-1], ahead),
        is_usable=jnp.full(len(PROFILES), period.is_usable),
    )


def _smoothed(total: jax.Array, count: jax.Array, period: jax.Array) -> jax.Array:
    """Returns a profile's mean over the nearby phases, which is steadier if cycles are few."""
    both, reach = jnp.stack([total, count]), jnp.ceil(period / _SMOOTHED_PARTS).astype(jnp.int32)
    # The profile goes on past its end as it did one period earlier.
    length, whole = len(total), jnp.round(period).astype(jnp.int32)
    after = delay(jnp.concatenate([both, jnp.zeros_like(both)], axis=1), whole)[:, length:]
    running = jnp.cumsum(jnp.concatenate([both, after[:, : length // 16 + 2]], axis=1), axis=1)
    windows = running - delay(running, 2 * reach + 1)
    sums, counts = jax.lax.dynamic_slice_in_dim(windows, reach, length, axis=1) + both
    return jnp.asarray(sums / (counts.clip(0) + _LONGEST_WEIGHT))
