"""A series' routine: its mean by the time of day and of week, or of the year, over a long history.

Unlike the profiles of a period, it knows workdays from days off, gives an unusual row little
weight, and can be that of the series' peers.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autoformer_jax.batch import LIFT
from autoformer_jax.models.zero_shot.evidence import SCORED_ROWS
from autoformer_jax.models.zero_shot.window import Window
from autoformer_jax.ops.cycles import (
    decompose_by_period,
    delay,
    fade_cycles,
    rows_from,
    running_sum,
)
from autoformer_jax.ops.dates import DAYS_IN_YEAR, weekday_of
from autoformer_jax.ops.keys import looked_up

# Each key refines the one before: the time of day; that on workdays or on days off; and that on
# each weekday. Rows longer than so many days have the time of year instead, with three memories.
LEVELS_OF_KEYS, _LONG_STEP = 3, 2
# The cycles over which the past fades on workdays, on days off and by weekday; and those for years.
_MEMORIES = np.array([[30, 45, 16], [2.5, 2.5, 12]], np.float32)
# A key's mean is pooled with that of the key before, which counts as so many cycles.
_POOLED = (0.05, 0.3, 1.0)
_DOUBLINGS, _SATURDAY, _MONTHS, _SCORED_WEEKS = 7, 5, 12, 2
# A smoothed curve is a mean over one part in so many of a day or a year.
_SMOOTHED_PARTS = 16
# A series with both signs gains this in place of `LIFT`, which makes its logarithm nearly linear.
_SIGNED_LIFT = 3.0


class Logarithm(NamedTuple):
    """The way to a scale on which effects that multiply add up."""

    low: jax.Array
    lift: jax.Array
    unit: jax.Array

    @classmethod
    def of(cls, x: jax.Array, weights: jax.Array) -> "Logarithm":
        """Takes ``[time]`` values with 0 for a gap."""
        low = x.min().clip(max=0)
        mean = (x - low) @ weights / weights.sum().clip(1)
        unit = jnp.where(mean > 0, mean, 1)
        return cls(low, jnp.where(low < 0, _SIGNED_LIFT, LIFT).astype(x.dtype), unit)

    def apply(self, x: jax.Array) -> jax.Array:
        return jnp.log((x - self.low) / self.unit + self.lift)

    def undo(self, z: jax.Array) -> jax.Array:
        return (jnp.exp(z.clip(max=10)) - self.lift) * self.unit + self.low


class Routine(NamedTuple):
    """Curves over some rows of the context and the horizon, each from earlier cycles alone.

    Attributes:
        curves: ``[LEVELS_OF_KEYS + 2, rows]``, on the standard scale: one for each key, and the
            last two again, smoothed.
        logs: ``[2, rows]``, the routine of the series' logarithm, and of its peers'.
        logarithm: That of the series.
        counts: ``[LEVELS_OF_KEYS, rows]``, the cycles behind each mean.
        unrest: ``[rows]``, the mean distance from the trend, beyond the curve's own.
        errors: ``[LEVELS_OF_KEYS + 1]``, the logarithm of the mean error of each curve, after
            that of none.
        is_off: ``[rows]``, 1 on a weekend or a holiday.
    """

    curves: jax.Array
    logs: jax.Array
    logarithm: Logarithm
    counts: jax.Array
    unrest: jax.Array
    errors: jax.Array
    is_off: jax.Array

    def at(self, rows: jax.Array | slice) -> "Routine":
        """Returns it for these of its rows."""
        by_row = ("curves", "logs", "counts", "unrest", "is_off")
        return self._replace(**{name: getattr(self, name)[..., rows] for name in by_row})


def routine_of(
    window: Window, standard: jax.Array, trust: jax.Array, period: jax.Array, rows: np.ndarray
) -> Routine:
    """Measures one series.

    Args:
        window: The series.
        standard: ``[context]``, its values on the standard scale.
        trust: ``[2, context]``, the weight of each of its rows, and of its peers'.
        period: The rows in its cycle, if it has no dates or has not seen two days.
        rows: Those of the context to give the curves for, beside the rows to come.
    """
    dtype, length, step = standard.dtype, len(standard), window.step.clip(1e-9)
    is_daily, is_holiday = window.step < _LONG_STEP, window.holidays > 0
    is_off = is_daily & (window.step > 0) & ((weekday_of(window.days) >= _SATURDAY) | is_holiday)
    day, week, year = (jnp.round(days / step).clip(1) for days in (1, 7, DAYS_IN_YEAR))
    year = jnp.where(year > _MONTHS, DAYS_IN_YEAR / step, year)
    is_brief = is_daily & (window.observed.sum().astype(dtype) < 2 * day)
    day, week = (jnp.where(is_brief, period, x) for x in (day, week))
    cycle = jnp.where(is_daily, day, year)

    both, weights = window.with_peers()
    logarithms = jax.vmap(Logarithm.of)(both, weights)
    logs = jax.vmap(Logarithm.apply)(logarithms, both)
    x, trust = jnp.concatenate([standard[None], logs]), trust[np.array([0, 0, 1])]
    # The trend spans a week, once there are two.
    span = jnp.where(is_daily & (weights[0].sum() > 2 * week), week, cycle).clip(max=2 * length)
    rest = x - jax.vmap(lambda x, w: decompose_by_period(x * w, w, span)[0])(x, trust)
    reach = jnp.round(cycle / _SMOOTHED_PARTS / 2).clip(1, length).astype(jnp.int32)
    nearby, share = _moving_sum(jnp.stack([rest[0] * trust[0], trust[0]]), reach)
    smoothed = nearby / share.clip(1e-3)
    # The series, its logarithm, its peers', the smoothed series and its size; then their weights.
    values = jnp.concatenate([rest, smoothed[None], abs(rest[:1])])
    trust = trust[np.array([0, 0, 2, 0, 0])]
    terms = jnp.concatenate([values * trust, trust[1:3]])
    terms = jnp.pad(terms, [(0, 0), (0, len(is_off) - length)])
    # Errors are measured on a sample of the last weeks. After a change of the clocks, a row to come
    # takes the curve of the row that had its local time, or else of that a day before.
    stride = jnp.ceil(_SCORED_WEEKS * week.clip(max=length) / SCORED_ROWS).astype(jnp.int32)
    sample = length - 1 - stride * np.arange(SCORED_ROWS, dtype=np.int32)
    local = window.shifts[length:] + np.arange(length, len(is_off), dtype=np.int32)
    local = jnp.where(local < len(is_off), local, local - day.astype(jnp.int32))
    others = jnp.concatenate([rows, local, sample])

    def kept(x: jax.Array) -> jax.Array:
        return looked_up(x, others, axis=-1)

    def sums_of(key: tuple[jax.Array, ...]) -> jax.Array:
        """Sums the earlier rows that lie whole periods back, of those that are marked."""
        is_marked, period, memory = key
        marked = delay(jnp.where(is_marked[None], terms, 0), period)
        return kept(fade_cycles(marked, period, jnp.exp(-1 / memory), _DOUBLINGS))

    marks = jnp.stack([~is_off, is_off, ~(is_daily & is_holiday)])
    periods = jnp.stack([cycle, cycle, jnp.where(is_daily, week, year)])
    memories = jnp.where(is_daily, *_MEMORIES.astype(dtype))
    working, off, by_weekday = jax.lax.map(sums_of, (marks, periods, memories))
    is_off, is_usual = kept(marks[1:])
    levels = (
        working + off,
        jnp.where(is_off[None], off, working),
        by_weekday * is_usual[None].astype(dtype),
    )
    found = [jnp.zeros_like(working[:5])]
    for sums, pooled in zip(levels, _POOLED, strict=True):
        found.append((sums[:5] + pooled * found[-1]) / (sums[np.array([5, 5, 6, 5, 5])] + pooled))
    means, counts = jnp.stack(found[1:]), jnp.stack([sums[5] for sums in levels])
    curves = means[:, 0]
    counted = jnp.where(sample >= 0, looked_up(weights[0], sample), 0)
    errors = abs(
        looked_up(rest[:1], sample, axis=1) - jnp.pad(curves[:, -SCORED_ROWS:], [(1, 0), (0, 0)])
    )
    routine = Routine(
        curves=jnp.concatenate([curves, means[1:, 3]]),
        logs=means[-1, 1:3],
        logarithm=jax.tree.map(lambda x: x[0], logarithms),
        counts=counts,
        unrest=means[1, 4] - abs(curves[1]),
        errors=jnp.log(errors @ counted / counted.sum().clip(1) + 1e-3),
        is_off=is_off.astype(dtype),
    )
    return routine.at(slice(-SCORED_ROWS))


def _moving_sum(x: jax.Array, reach: jax.Array) -> jax.Array:
    """Returns the sum of the rows up to ``reach`` away."""
    running = running_sum(x)
    ahead = jnp.concatenate([running, jnp.broadcast_to(running[:, -1:], x.shape)], axis=1)
    return rows_from(ahead, reach, x.shape[1]) - delay(running, reach + 1)
