"""What the network is told of a series as a whole, and of each step to forecast.

A feature's shift and its divisor only bring it near 1, and the weights were trained with them.
Sizes are held within those of pretraining, so that a longer history is nothing new.
"""

import chex
import jax
import jax.numpy as jnp
import numpy as np

from autoformer_jax.models.zero_shot.bounds import Bounds
from autoformer_jax.models.zero_shot.evidence import fading
from autoformer_jax.models.zero_shot.routine import LEVELS_OF_KEYS, Routine
from autoformer_jax.models.zero_shot.scale import Series
from autoformer_jax.models.zero_shot.seasons import Period
from autoformer_jax.models.zero_shot.window import Window
from autoformer_jax.ops.cycles import aggregate_cycles, delay
from autoformer_jax.ops.keys import looked_up
from autoformer_jax.ops.normalization import compressed

SERIES_FEATURES, STEP_FEATURES = 40, 29
# The rows over which the weight of the past falls by e, and the steps over which nearness does.
_SPANS, _NEARNESS = (3, 12, 50, 1000), (1, 3, 10, 30, 100)
# The largest sizes of pretraining: rows, a period, cycles in the history, and cycles ahead.
_MOST_ROWS, _LONGEST_PERIOD, _MOST_CYCLES, _MOST_CYCLES_AHEAD = 1024, 512, 40, 50
# Its shortest and longest steps in days, its most steps ahead, and those as a multiple of the rows.
_STEP_DAYS, _MOST_AHEAD, _MOST_HISTORIES_AHEAD = (1 / 96, 365), 1000, 4
# A step of more days than this is a month or longer.
_MONTH = 20
# A value this near the least, in spreads, is at it. And 0 counts as no further away than this.
_AT_LEAST, FARTHEST_ZERO = 1e-4, 100
# The rows in phase with a step are those of two to this power of cycles.
_DOUBLINGS = 4


def _is_least(series: Series) -> jax.Array:
    """Returns 1 where the series is at its least value, as intermittent demand mostly is."""
    is_least = series.values <= series.scale.ends[0] + _AT_LEAST
    return is_least.astype(series.weights.dtype) * series.weights


def series_features(
    series: Series, periods: Period, window: Window, routine: Routine, bounds: Bounds
) -> jax.Array:
    """Describes a series' length, clock, range, recent level and periods."""
    x, weights, scale = series.values, series.weights, series.scale
    kernel, count = fading(len(x), _SPANS, x.dtype), weights.sum().clip(1, _MOST_ROWS)
    means = jnp.stack([x, _is_least(series)]) @ kernel / (weights @ kernel).clip(1e-6)[None]
    span, step = len(x) - weights.argmax().astype(x.dtype), window.step
    (rises, falls), (low, high) = bounds.moves, scale.range
    features = {
        "rows": jnp.log(count) / 2 - 2,
        "sampling error": count**-0.5,
        "share observed": weights.sum() / span,
        "is dated": step > 0,
        "step": jnp.where(step > 0, jnp.log(step.clip(*_STEP_DAYS)) / 3, 0),
        "is monthly or slower": step > _MONTH,
        "is never negative, touches 0, is constant": jnp.stack([low >= 0, low == 0, low == high]),
        "where 0 lies": compressed(scale.zero.clip(-FARTHEST_ZERO, FARTHEST_ZERO)) / 2,
        "least, greatest and last": compressed(jnp.append(scale.ends, x[-1])),
        "rows since the last": jnp.log1p(series.stale.astype(x.dtype)) / 3,
        "recent means": compressed(means[0]),
        "recent shares at the least": 2 * means[1],
        "periods": jnp.log(periods.steps.clip(max=_LONGEST_PERIOD)) / 2 - 1,
        "cycles seen": jnp.log((span / periods.steps).clip(max=_MOST_CYCLES)) / 2 - 1,
        "periods' scores": 2 * periods.score,
        "periods are the calendar's": periods.in_calendar,
        "never fell, never rose": jnp.stack([falls == 0, rises == 0]),
        "moves": jnp.log1p(rises + falls) / 3,
        "share that rose": (rises + 1) / (rises + falls + 2) * 2 - 1,
        "share that moved": (rises + falls + 1) / count - 1,
        "has peers": jnp.isfinite(window.peers[:, 0]).any(),
        "is a day or less": (step > 0) & (step < 2),
        "gains of the routine": compressed(5 * jnp.diff(routine.errors)),
    }
    joined = jnp.hstack([feature.astype(x.dtype) for feature in features.values()])
    chex.assert_shape(joined, (SERIES_FEATURES,))
    return joined


def step_features(
    series: Series,
    periods: Period,
    steps: jax.Array,
    rest: jax.Array,
    known: jax.Array,
    lead: jax.Array,
    routine: Routine,
) -> jax.Array:
    """Says how far ahead each step is, and how the rows in phase with it have behaved.

    ``rest`` is the series less its first period's profile, and counts where ``known`` is 1. Past
    covariates come ``lead`` rows before the series. The routine is that of these steps.
    """
    dtype, period = rest.dtype, periods.steps[0]
    ahead, count = steps.astype(dtype) + 1, series.weights.sum().clip(1, _MOST_ROWS)
    pairs = known * delay(known, 1)
    change = abs(rest - delay(rest, 1)) * pairs
    rows = jnp.stack([change, pairs, _is_least(series), series.weights])
    cycles = jnp.ceil((ahead - 0.49) / period)
    sources = len(rest) + steps - jnp.round(cycles * period).astype(steps.dtype)
    in_phase = looked_up(aggregate_cycles(rows, period, _DOUBLINGS)[-1], sources, axis=1)
    changes, changed, at_least, seen = in_phase
    usual = change.sum() / pairs.sum().clip(1) + _AT_LEAST
    histories = (ahead / count).clip(max=_MOST_HISTORIES_AHEAD)
    angles = 2 * jnp.pi * ahead[None] / periods.steps[:, None]
    cycles_ahead = (ahead[None] / periods.steps[:, None]).clip(max=_MOST_CYCLES_AHEAD)
    in_lead = lead / (ahead - series.stale.astype(dtype)).clip(1)
    features = {
        "steps ahead": jnp.log(ahead) / 2 - 1,
        "histories ahead": jnp.log(histories) / 2 + 1,
        "nearness": jnp.exp(-ahead[None] / np.array(_NEARNESS, dtype)[:, None]),
        "cycles ahead": jnp.log(cycles_ahead) / 2,
        "is in the first cycle": (ahead[None] <= periods.steps[:, None]).astype(dtype),
        "cosine of the phase": jnp.cos(angles),
        "sine of the phase": jnp.sin(angles),
        "change in phase": jnp.log((changes + usual / 2) / (changed + 0.5) / usual),
        "share at the least in phase": 2 * at_least / seen.clip(1),
        "rows in phase": jnp.log1p(seen) / 2,
        "root of the steps ahead": jnp.sqrt(ahead.clip(max=_MOST_AHEAD)) / 10,
        "root of the histories ahead": jnp.sqrt(histories),
        "is within past covariates' lead": (in_lead >= 1).astype(dtype),
        "their lead by the steps ahead": in_lead.clip(0, 2),
        "is a day off": routine.is_off,
        "routine's own parts": compressed(
            jnp.diff(routine.curves[:LEVELS_OF_KEYS], axis=0) / usual
        ),
        "routine's counts": jnp.log1p(routine.counts) / 2,
        "routine's unrest": compressed(routine.unrest / usual) / 2,
    }
    joined = jnp.vstack(list(features.values())).T
    chex.assert_shape(joined, (len(steps), STEP_FEATURES))
    return joined
