"""A synthetic series' dates, and what the calendar does to it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autoformer_jax.batch import HOLIDAY_NAMES
from autoformer_jax.data.generator.draws import Draws, Path, materialised
from autoformer_jax.ops.dates import DAYS_IN_YEAR, SECONDS_IN_DAY, Date

_YEAR, _HOUR, _WORKDAY = DAYS_IN_YEAR, 1 / 24, 1.4
# The days in a step, or 0 for no dates; how often it is drawn; the least and the most rows of a
# history; and the probability that it counts things.
_CLOCKS = np.array(
    [
        (_YEAR, 3, 5, 90, 0.02),
        (_YEAR / 4, 6, 12, 250, 0.03),
        (_YEAR / 12, 16, 20, 600, 0.22),
        (7, 10, 40, 1400, 0.2),
        (_WORKDAY, 2, 100, 5000, 0.1),
        (1, 19, 90, 5000, 0.3),
        *((hours * _HOUR, 1.5, 1500, 5000, 0.15) for hours in (12, 8, 6)),
        (_HOUR, 20, 400, 9000, 0.12),
        (_HOUR / 2, 3, 700, 9000, 0.1),
        (_HOUR / 4, 4, 1000, 9000, 0.1),
        (_HOUR / 6, 2.5, 1000, 9000, 0.15),
        (_HOUR / 12, 3, 1000, 9000, 0.25),
        (_HOUR / 60, 0.7, 1000, 9000, 0.2),
        (_HOUR / 360, 0.7, 1000, 9000, 0.1),
        (0, 8, 60, 2500, 0.1),
    ],
    np.float32,
)


def typical_lengths(most: int) -> dict[float, int]:
    """Returns the median rows of a history of at most so many, by the days in its step."""
    return {
        step: min(round((low * high) ** 0.5), most) for step, _, low, high, _ in _CLOCKS.tolist()
    }


class Clock(NamedTuple):
    """When a series' rows are. The first to forecast is that of `time` 0.

    Attributes:
        step: The days from one row to the next, or 0 if it has no dates.
        history: The rows before that one at which the series exists.
        counts: The probability that it counts things.
        time: ``[rows]``, their numbers.
        days: ``[rows]``, their dates.
        seconds: ``[rows]``, their times of day.
    """

    step: jax.Array
    history: jax.Array
    counts: jax.Array
    time: Path
    days: Path
    seconds: Path

    @classmethod
    def drawn(cls, draws: Draws, context: int) -> "Clock":
        """Draws one whose first row to forecast is the one after ``context``."""
        step, _, least, most, counts = jnp.asarray(_CLOCKS)[draws.pick(_CLOCKS[:, 1])]
        # Products and shops are new more often than meters are.
        is_new = draws.chance(jnp.where(step < 1, 0.05, 0.12))
        history = jnp.where(is_new, draws.size(2, 40) - 1, draws.size(least, most))
        time = jnp.arange(draws.rows) - context
        length = jnp.round(step.clip(max=1) * SECONDS_IN_DAY).astype(jnp.int32).clip(1)
        # A step of a day or more has the whole day, so its seconds stay 0.
        start = (draws.uniform() * (SECONDS_IN_DAY // length)).astype(jnp.int32)
        days, seconds = jnp.divmod((start + time) * length, SECONDS_IN_DAY)
        first = draws.between(0, 20_000).astype(jnp.int32)
        workdays = first + time
        days = jnp.select(
            [step <= 1, step == np.float32(_WORKDAY), step == 7],
            [first + days, workdays // 5 * 7 + workdays % 5 - 3, first + 7 * time],
            jnp.round(first // 30 * (_YEAR / 12) + time * step).astype(jnp.int32),
        )
        return cls(step, history.round().clip(1, context), counts, time, days, seconds)

    @property
    def is_fine(self) -> jax.Array:
        """Whether it has several rows a day."""
        return (self.step > 0) & (self.step < 1)

    @property
    def in_history(self) -> Path:
        """Marks the rows of the history."""
        return (self.time < 0) & (self.time >= -self.history)


class SpecialDays(NamedTuple):
    """What holidays and the like do to each row.

    Attributes:
        logs: Their effect on the series' logarithm.
        off: The share of the row's days on which people do not work.
        closed: The share on which the series is 0.
        names: A holiday's number from 1, for a row that has one, and else 0.
    """

    logs: Path
    off: Path
    closed: Path
    names: Path


# Dates as days since 1 March that much of the world keeps: 1 May, 1 November, Christmas with its
# eve and its second day, and the turn of the year. And days from Easter.
_COMMON_DATES, _EASTER_DAYS = (61, 245, 298, 299, 299, 300, 305, 306, 306), (-47, -2, 0, 1, 39, 50)
_EVENTS, _CHRISTMAS = 12, 299


def special_days(draws: Draws, clock: Clock, date: Date, noise: jax.Array) -> SpecialDays:
    """Draws yearly events, most of which stand out from ``noise``, and a rhythm of the month."""
    each = _EVENTS, 1
    kind = draws.pick((5, 3, 2, 2.5, 0.7), *each)
    kind = kind.at[:2].set(0)
    common = jnp.array(_COMMON_DATES)[draws.pick([1] * len(_COMMON_DATES), *each)]
    common = common.at[:2, 0].set(jnp.array([_CHRISTMAS, _CHRISTMAS + 7]))
    day = jnp.where(kind == 0, common, jnp.floor(draws.between(0, 365, *each)))
    # One that keeps its weekday, as the fourth Thursday of a month does, is the first from a date.
    month, week = jnp.floor(draws.between(0, 11, *each)), draws.pick((1, 1, 1, 1, 1), *each)
    month_start, next_start = jnp.floor(30.6 * month + 0.5), jnp.floor(30.6 * month + 31.1)
    day = jnp.where(kind == 3, jnp.where(week < 4, month_start + 7 * week, next_start - 7), day)
    after, weekday = date.of_year - day, draws.pick((5, 1, 1, 2, 1, 1, 2), *each)
    after -= (kind == 3) * _remainder(weekday - date.weekday + after, 7)
    after += (kind == 4) * _remainder(11.0 * date.year, 30)  # It follows the moon.
    from_easter = jnp.array(_EASTER_DAYS)[draws.pick([1] * len(_EASTER_DAYS), *each)]
    after = jnp.where(kind == 2, date.after_easter - from_easter, after)
    after = materialised(after)

    span = jnp.where(clock.step > 2, clock.step, 1)  # A row's days, from its date on.
    length = 1 + draws.maybe(0.25, 1, 9, *each).round()
    share = (jnp.minimum(after + span, length) - after.clip(0)).clip(0) / span
    before = (1 + (after + span - 1) / draws.size(1.5, 14, *each)).clip(0) * (after + span <= 0)
    later = (1 - (after - length) / draws.size(1, 4, *each)).clip(0) * (after >= length)
    size = draws.maybe(0.6, 1, 12) * noise * draws.size(0.25, 2.5, *each)
    size = size.clip(max=draws.size(0.3, 2.5)) * draws.sign(draws.between(0, 1), *each)
    around = before * draws.maybe(0.35, 0.15, 1, *each) * draws.sign(0.5, *each)
    around += later * draws.maybe(0.3, 0.1, 0.6, *each) * draws.sign(0.4, *each)
    by_year = 1 + draws.size(0.03, 0.6) * draws.normal(64)[date.year % 64]
    is_kept = draws.chance(draws.between(0.1, 1) + 0.4 * (jnp.arange(_EVENTS)[:, None] < 2), *each)
    is_kept &= draws.chance(0.7) & (clock.step > 0) & (clock.step < 40)
    share, around = materialised((share, jnp.where(draws.chance(0.6), share > 0, share) + around))
    logs = (is_kept * size)[:, 0] @ around
    is_public = draws.chance(0.7, *each) & (length < 3)
    closes = is_kept & draws.chance(draws.maybe(0.25, 0.2, 1), *each) & (length < 3)
    names = jnp.ceil(draws.between(0, HOLIDAY_NAMES, *each))
    return SpecialDays(
        logs=logs * by_year + _within_months(draws, clock, date, noise),
        off=((is_kept & is_public)[:, 0] @ share).clip(max=1),
        closed=(closes[:, 0] @ share).clip(max=1),
        names=((names * is_public)[:, 0] @ jnp.ceil(share))
        .clip(max=HOLIDAY_NAMES)
        .astype(jnp.int32),
    )


def _within_months(draws: Draws, clock: Clock, date: Date, noise: jax.Array) -> Path:
    """Returns the effect of pay days and bills, which may last for some days."""
    day = draws.one_of((3, 0), (2, -1), (2, jnp.floor(draws.between(0, 28))))
    length = date.of_month + date.to_month_end + 1
    since = _remainder(date.of_month - day, length)
    since = jnp.minimum(since, _remainder(since - 15, length) + 99 * draws.chance(0.7))
    since = jnp.where(clock.step > 2, jnp.where(since + clock.step > length, 0, since), since)
    size = draws.sign(0.85) * (noise * draws.maybe(0.2, 0.4, 20)).clip(max=3)
    return size * jnp.exp(-since / draws.size(0.05, 6)) * ((clock.step > 0) & (clock.step <= 7))


def _remainder(x: jax.Array, divisor: jax.Array | int) -> jax.Array:
    """Does what ``%`` does to whole numbers, in floating point, which a CPU vectorises."""
    return x - divisor * jnp.floor((x + 0.5) / divisor)
