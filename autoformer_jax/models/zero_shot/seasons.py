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
    rows_from,
    running_sum,
    variogram,
)
from autoformer_jax.ops.keys import looked_up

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


def find_period(
    x: jax.Array, weights: jax.Array, calendar: jax.Array, allowed: np.ndarray, other: jax.Array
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
    lags, count = jnp.arange(len(x), dtype=x.dtype), weights.sum()
    sums, pairs = variogram(_without_line(x, weights), weights)
    # The lags from a half to one and a half of each lag cover all phases of such a period.
    whole = jnp.arange(len(x), dtype=jnp.int32)
    running = running_sum(jnp.stack([sums, pairs]))
    around, around_pairs = looked_up(running, whole + (whole >> 1), 1) - looked_up(
        running, whole >> 1, 1
    )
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
    steps = steps if allowed.all() else lag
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
        is_usable: ``[candidates]``. One period's profiles share a row of it, and of ``tested``.
    """

    past: jax.Array
    tested: jax.Array
    future: jax.Array
    is_usable: jax.Array

    @classmethod
    def known(cls, past: jax.Array, future: jax.Array) -> "Curves":
        """Returns candidates whose curves are given."""
        return cls(past, jnp.ones_like(past), future, jnp.ones_like(past[:, 0], bool))

    def plus(self, other: "Curves") -> "Curves":
        """Adds one curve to each of these."""
        return Curves(
            past=self.past + other.past,
            tested=self.tested * other.tested,
            future=self.future + other.future,
            is_usable=self.is_usable & other.is_usable,
        )


def without_season(
    x: jax.Array, weights: jax.Array, period: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns a series less the longest of its `profiles`, and 1 where that was a forecast."""
    seasonal, trust, *_ = _seasonal_part(x, weights, period)
    sums = aggregate_cycles(jnp.stack([seasonal * trust, trust]), period, _DOUBLINGS)[-1]
    total, count = delay(sums, period)
    tested = count > 10 * _NO_ROWS
    rest = x - jnp.where(tested, total / (count + _NO_ROWS), seasonal)
    return rest * weights, tested.astype(x.dtype) * weights


@jax.jit
def _seasonal_part(x: jax.Array, weights: jax.Array, period: jax.Array) -> tuple[jax.Array, ...]:
    """Returns it, the weight of each of its rows, the trend, and the trailing mean."""
    trend, covered, trailing = decompose_by_period(x * weights, weights, period)
    return (x - trend) * weights, weights * covered**_COVERAGE_POWER, trend, trailing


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
    length = period.steps
    seasonal, trust, trend, trailing = _seasonal_part(x, weights, length)
    rows = jnp.stack([seasonal * trust, trust, trend * trust])
    sums = aggregate_cycles(rows, length, _DOUBLINGS)
    total, count, _ = sums[-1]
    longest = total / (count + _NO_ROWS)
    # A phase that the last few cycles lack is taken from all of them.
    few = jnp.concatenate([rows[None], sums[:3]])
    few = (few[:, 0] + _LONGEST_WEIGHT * longest[None]) / (few[:, 1] + _LONGEST_WEIGHT)
    _, eight_count, eight_trend = sums[2]
    level = (eight_trend + _LONGEST_WEIGHT * trend) / (eight_count + _LONGEST_WEIGHT)

    ahead = jnp.ceil((steps.astype(x.dtype) + 0.51) / length)
    sources = len(x) + steps - jnp.round(ahead * length).astype(steps.dtype)
    others = jnp.stack([longest, _smoothed(total, count, length), level, count])
    means = jnp.concatenate([few, others])
    past, future = delay(means, length), looked_up(means, sources, axis=1)

    def candidates(means: jax.Array, now: jax.Array, ahead: jax.Array | float) -> jax.Array:
        one, two, four, eight, longest, smoothed, level, _ = jnp.unstack(means)
        ratio = growth(now, level, zero).clip(1 / _MOST_GROWTH, _MOST_GROWTH)
        # The means of two cycles and of eight are three cycles apart in age.
        drifting = two + (two - eight) * (jnp.minimum(ahead, _MOST_DRIFT) + 0.5) / 3
        return jnp.stack([one, two, four, longest, smoothed, eight * ratio, drifting])

    tested = past[-1:] > 10 * _NO_ROWS
    before = jnp.concatenate([trailing[:1], trailing[:-1]])
    return Curves(
        past=jnp.where(tested, candidates(past, before, 1.0), seasonal[None]),
        tested=tested.astype(x.dtype),
        future=candidates(future, trailing[-1], ahead),
        is_usable=period.is_usable[None],
    )


def _smoothed(total: jax.Array, count: jax.Array, period: jax.Array) -> jax.Array:
    """Returns a profile's mean over the nearby phases, which is steadier if cycles are few."""
    both, reach = jnp.stack([total, count]), jnp.ceil(period / _SMOOTHED_PARTS).astype(jnp.int32)
    # The profile goes on past its end as it did one period earlier.
    length, whole = len(total), jnp.round(period).astype(jnp.int32)
    beyond = length // 16 + 2
    after = rows_from(jnp.pad(both, [(0, 0), (length, beyond)]), 2 * length - whole, beyond)
    running = running_sum(jnp.concatenate([both, after], axis=1))
    windows = running - delay(running, 2 * reach + 1)
    sums, counts = rows_from(windows, reach, length) + both
    return jnp.asarray(sums / (counts.clip(0) + _LONGEST_WEIGHT))
