"""Finds a series' period by auto-correlation, with the calendar's periods as a hint.

It must give an answer for every window, under ``vmap``, from as few as one and a half cycles.
`data.periods` has the other job: it tests a whole series' spectrum, and may find no period at all.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autoformer_jax.ops.cycles import CYCLES_IN_DAYS, variogram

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
