"""Finds a series' periods by auto-correlation, and averages the rows in phase with each step.

`find_period` must answer for every window, under ``vmap``, from as few as one and a half cycles.
`data.periods` has another job: it tests a whole series' spectrum, and may find no period at all.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autoformer_jax.models.zero_shot.scale import growth
from autoformer_jax.ops.cycles import (
    CYCLES_IN_DAYS,
    aggregate_cycles,
    decompose_by_period,
    delay,
    variogram,
)

_CYCLES_IN_DAYS = np.array(list(CYCLES_IN_DAYS.values()), np.float32)
# An hour of up to so many steps is seldom a period. A year of more than so many keeps its fraction.
_SHORT_HOUR, _LONG_YEAR = 6, 40
# What a lag's score gains if the calendar has it, and loses if the history holds few cycles.
_CALENDAR_BONUS, _CHANCE = 0.35, 0.6
# A lag that the calendar lacks must have passed so many times.
_LEAST_CYCLES = 1.5
# A lag within this share of the period that was found first is the same period.
_SAME_PERIOD = 0.05
# A divisor of the best lag comes first if it has this share of its score: the first number if the
# history holds under so many cycles of that lag, and else the second. So has a score of the last.
_DIVISOR_SHARES, _FEW_CYCLES, _WEAK_SCORE = (0.3, 0.5), 8, 0.3
# Added to each squared difference, so that a constant has no contrast. And the least contrast.
_NOISE, _LEAST_CONTRAST = 1e-4, -0.5
# A period with a fraction must fit better by the first share, and by the second for each step.
_FRACTION_COST, _DISTANCE_COST = 0.04, 0.01
# A period is refined by these fractions of a step, as seen over so many cycles.
_FRACTIONS, _CYCLES = np.linspace(-1, 1, 65, dtype=np.float32), np.arange(1, 17, dtype=np.float32)


class Period(NamedTuple):
    """A period that was found.

    Attributes:
        steps: Its length, which may have a fraction.
        score: About the share of the variance at that time scale that repeats.
        in_calendar: Whether it is an hour, a day, a week or a year.
        is_usable: False if the history is too short to have any period.
    """

    steps: jax.Array
    score: jax.Array
    in_calendar: jax.Array
    is_usable: jax.Array


def calendar_periods(step: jax.Array) -> jax.Array:
    """Returns the steps in an hour, a day, a week and a year, for a step of so many days, or 0."""
    periods = jnp.where(step > 0, _CYCLES_IN_DAYS.astype(step.dtype) / step.clip(1e-9), 0)
    hour, day, week, year = periods.round()
    return jnp.stack(
        [
            jnp.where(hour > _SHORT_HOUR, hour, 0),
            day,
            week,
            jnp.where(year > _LONG_YEAR, periods[3], year),
        ]
    )


@jax.jit
def find_period(
    x: jax.Array, weights: jax.Array, calendar: jax.Array, allowed: jax.Array, other: jax.Array
) -> Period:
    """Returns the lag at which a series is most like itself, compared with the lags around it.

    Args:
        x: ``[time]``, with 0 where it was not observed.
        weights: 1 where it was observed, and else 0.
        calendar: The periods that its dates suggest.
        allowed: ``[time]``, true for the lags to choose among.
        other: A period that has been found already, and is left out.
    """
    chex.assert_shape([x, weights, allowed], (len(x),))
    lags, count = np.arange(len(x), dtype=np.float32).astype(x.dtype), weights.sum()
    sums, pairs = variogram(_without_line(x, weights), weights)
    # The lags from a half to one and a half of each lag cover all phases of such a period.
    whole = np.arange(len(x))
    low, high = whole // 2, np.minimum(whole // 2 + whole, len(x) - 1)
    running = jnp.cumsum(jnp.stack([sums, pairs]), axis=1)
    around, around_pairs = running[:, high] - running[:, low]
    expected = (around / around_pairs.clip(1) + _NOISE) * pairs
    contrast = (1 - (sums + _NOISE * pairs) / expected.clip(1e-12)).clip(_LEAST_CONTRAST) * pairs
    scores = _with_multiples(contrast) / (_with_multiples(pairs) + 2)

    hinted = (calendar.round()[:, None] == lags[None]).any(axis=0)
    span = len(x) - weights.argmax().astype(x.dtype)
    usable = allowed & (lags >= 2) & (pairs > 0) & (abs(lags - other) > 0.5 + _SAME_PERIOD * other)
    usable &= hinted | (_LEAST_CYCLES * lags <= span)
    chance = _CHANCE * jnp.sqrt(lags / count.clip(1))
    ranks = jnp.where(hinted, scores.clip(0) + _CALENDAR_BONUS - chance / 3, scores - chance)
    best = jnp.where(usable, ranks, -jnp.inf).argmax()
    # A day that explains much of a week comes first, the more so if the weeks are few. The week is
    # then found in what it leaves.
    lag = best.astype(x.dtype)
    is_part = usable & (lag % lags.clip(1) == 0) & (lags < lag) & (other == 0)
    share = jnp.where(_FEW_CYCLES * lag > count, *_DIVISOR_SHARES)
    is_part &= (scores > share * scores[best].clip(_WEAK_SCORE)) & (hinted | ~hinted[best])
    best = jnp.where(is_part.any(), jnp.where(is_part, ranks, -jnp.inf).argmax(), best)
    lag = best.astype(x.dtype)
    nearest = calendar[abs(calendar - lag).argmin()]
    steps = jnp.where(hinted[best], nearest, _refined(lag, sums, pairs))
    steps = jnp.where(allowed.all(), steps, lag)
    found = usable.any()
    return Period(
        steps=lax.stop_gradient(jnp.where(found, steps, 1)),
        score=jnp.where(found, scores[best], 0),
        in_calendar=found & hinted[best],
        is_usable=found,
    )


def _without_line(x: jax.Array, weights: jax.Array) -> jax.Array:
    """Subtracts the least-squares line, which would make every long lag look bad."""
    count, time = weights.sum().clip(1), jnp.arange(-len(x), 0, dtype=x.dtype)
    time = weights * (time - (weights * time).sum() / count)
    return x - weights * x.sum() / count - time * (time * x).sum() / (time * time).sum().clip(1e-6)


def _with_multiples(by_lag: jax.Array) -> jax.Array:
    """Adds to each lag's value those of its double and triple, which a true period shares."""
    padded = jnp.pad(by_lag, (0, 2 * len(by_lag)))
    return by_lag + padded[::2][: len(by_lag)] / 2 + padded[::3] / 4


def _refined(lag: jax.Array, sums: jax.Array, pairs: jax.Array) -> jax.Array:
    """Returns the period within a step of ``lag`` whose multiples fit best. Ties go to ``lag``."""
    candidates = lag + _FRACTIONS.astype(lag.dtype)
    multiples = jnp.round(candidates[:, None] * _CYCLES[None].astype(lag.dtype)).astype(jnp.int32)
    # Every candidate is judged on the same cycles, with the same weights.
    own = multiples[len(multiples) // 2]
    weights = jnp.where(own < len(sums), pairs[own.clip(max=len(sums) - 1)], 0)
    weights *= (weights > pairs[0] / 4).astype(weights.dtype)
    at = multiples.clip(max=len(sums) - 1)
    misfit = ((sums / pairs.clip(1))[at] * weights[None]).sum(axis=1) + 1e-6
    penalty = 1 + _FRACTION_COST * (_FRACTIONS != 0) + _DISTANCE_COST * abs(_FRACTIONS)
    return candidates[(misfit * penalty.astype(lag.dtype)).argmin()].clip(2)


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
        """Returns candidates whose curves are given."""
        return cls(past, jnp.ones_like(past), future, jnp.ones_like(past[:, 0], bool))

    @classmethod
    def joined(cls, *parts: "Curves") -> "Curves":
        """Returns the candidates of all parts."""
        return cls(*map(jnp.concatenate, zip(*parts, strict=True)))

    def take(self, *rows: int) -> "Curves":
        """Returns the candidates at these positions."""
        return Curves(*(x[np.array(rows)] for x in self))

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
