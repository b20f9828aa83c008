"""What the network is told of a whole series, and of each step to forecast. All are near 1."""

import jax
import jax.numpy as jnp

from autoformer_jax.models.zero_shot.evidence import fading
from autoformer_jax.models.zero_shot.periods import Period
from autoformer_jax.models.zero_shot.scale import Series
from autoformer_jax.ops.cycles import aggregate_cycles, delay

SERIES_FEATURES, STEP_FEATURES = 30, 22
_SPANS = (3, 12, 50, 1000)


def _is_least(series: Series) -> jax.Array:
    """Returns 1 where the series is at its least value, as intermittent demand mostly is."""
    is_least = series.values <= series.scale.apply(series.scale.low) + 1e-4
    return is_least.astype(series.weights.dtype) * series.weights


def series_features(series: Series, periods: Period, step: jax.Array) -> jax.Array:
    """Describes a series' length, clock, range, recent level and periods.

    Sizes are held within those of pretraining, so that a longer history is nothing new.
    """
    x, weights, scale = series.values, series.weights, series.scale
    kernel, count = fading(len(x), _SPANS, x.dtype), weights.sum().clip(1, 1024)
    means = jnp.stack([x, _is_least(series)]) @ kernel / (weights @ kernel).clip(1e-6)[None]
    span = len(x) - weights.argmax().astype(x.dtype)
    numbers = [
        jnp.log(count) / 2 - 2,
        count**-0.5,
        weights.sum() / span,
        step > 0,
        jnp.where(step > 0, jnp.log(step.clip(1 / 96, 365)) / 3, 0),
        step > 20,
        scale.low >= 0,
        scale.low == 0,
        scale.low == scale.high,
        jnp.arcsinh(scale.zero.clip(-100, 100)) / 2,
        jnp.arcsinh(scale.apply(scale.low)),
        jnp.arcsinh(scale.apply(scale.high)),
        jnp.arcsinh(x[-1]),
        jnp.log1p(series.stale.astype(x.dtype)) / 3,
    ]
    parts = [
        jnp.stack([number.astype(x.dtype) for number in numbers]),
        jnp.arcsinh(means[0]),
        2 * means[1],
        jnp.log(periods.steps.clip(max=512)) / 2 - 1,
        jnp.log((span / periods.steps).clip(max=40)) / 2 - 1,
        2 * periods.score,
        periods.in_calendar.astype(x.dtype),
    ]
    return jnp.concatenate(parts)


def step_features(
    series: Series, periods: Period, steps: jax.Array, rest: jax.Array, known: jax.Array
) -> jax.Array:
    """Says how far ahead each step is, and how the rows in phase with it have behaved.

    ``rest`` is the series less its first period's profile, and counts where ``known`` is 1.
    """
    dtype, period = rest.dtype, periods.steps[0]
    ahead, count = steps.astype(dtype) + 1, series.weights.sum().clip(1, 1024)
    pairs = known * delay(known, 1)
    change = abs(rest - delay(rest, 1)) * pairs
    rows = jnp.stack([change, pairs, _is_least(series), series.weights])
    cycles = jnp.ceil((ahead - 0.49) / period)
    sources = (len(rest) + steps - jnp.round(cycles * period).astype(steps.dtype)).clip(0)
    in_phase = aggregate_cycles(rows, period, 4)[-1][:, sources.clip(max=len(rest) - 1)]
    usual = change.sum() / pairs.sum().clip(1) + 1e-4
    angles = 2 * jnp.pi * ahead[None] / periods.steps[:, None]
    features = [
        jnp.log(ahead) / 2 - 1,
        jnp.log((ahead / count).clip(max=4)) / 2 + 1,
        *(jnp.exp(-ahead / span) for span in (1, 3, 10, 30, 100)),
        *jnp.log((ahead[None] / periods.steps[:, None]).clip(max=50)) / 2,
        *(ahead[None] <= periods.steps[:, None]).astype(dtype),
        *jnp.cos(angles),
        *jnp.sin(angles),
        jnp.log((in_phase[0] + usual / 2) / (in_phase[1] + 0.5) / usual),
        2 * in_phase[2] / in_phase[3].clip(1),
        jnp.log1p(in_phase[3]) / 2,
        jnp.sqrt(ahead.clip(max=1000)) / 10,
        jnp.sqrt((ahead / count).clip(max=4)),
        *[jnp.zeros_like(ahead)] * 2,  # `with_covariates` fills these in.
    ]
    return jnp.stack(features, axis=1)
