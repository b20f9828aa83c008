"""Reads one series into all that the network weighs. Nothing here has weights."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autoformer_jax.models.zero_shot.evidence import Evidence, evidence_of, fading
from autoformer_jax.models.zero_shot.periods import Period, calendar_periods, find_period
from autoformer_jax.models.zero_shot.profiles import PROFILES, Curves, profiles
from autoformer_jax.models.zero_shot.regression import (
    FIT_FEATURES,
    REGRESSIONS,
    Covariates,
    effects_of,
)
from autoformer_jax.models.zero_shot.scale import Scale
from autoformer_jax.ops.cycles import aggregate_cycles, delay

# The profiles that are also laid on top of the other period's longest, of a regression's effect,
# and of both.
_ON_PROFILE, _ON_EFFECT, _ON_BOTH = ("1", "4", "32", "smoothed"), ("4", "32"), ("4",)
# For each candidate, the share that the first period and the second have in it.
PERIOD_OF_CANDIDATE = np.array(
    [(0, 0), *[(1, 0)] * len(PROFILES), *[(0, 1)] * len(PROFILES)]
    + [(0.5, 0.5)] * 2 * len(_ON_PROFILE)
    + [(0, 0), *[(1, 0)] * len(_ON_EFFECT), *[(0, 1)] * len(_ON_EFFECT), *[(0.5, 0.5)] * 2]
    * REGRESSIONS
)
CANDIDATES, SERIES_FEATURES, STEP_FEATURES = len(PERIOD_OF_CANDIDATE), 30, 22
_SPANS = (3, 12, 50, 1000)


class Series(NamedTuple):
    """A series on its standard scale, moved so that its last observed value comes last.

    Attributes:
        values: ``[time]``, with 0 where it was not observed.
        weights: 1 where it was observed, and else 0.
        stale: The rows that it was moved by.
        scale: The way back.
    """

    values: jax.Array
    weights: jax.Array
    stale: jax.Array
    scale: Scale

    @classmethod
    def of(cls, x: jax.Array, observed: jax.Array) -> "Series":
        """Takes ``[time]`` values in any unit."""
        x, stale = jnp.where(observed, x, 0), observed[::-1].argmax().astype(jnp.int32)
        scale, weights = Scale.of(x, observed), observed.astype(x.dtype)
        values, weights = delay(jnp.stack([scale.apply(x) * weights, weights]), stale)
        return cls(values, weights, stale, scale)


class Candidates(NamedTuple):
    """The candidates' curves over the steps to forecast, and how they did on the history."""

    future: jax.Array
    is_usable: jax.Array
    evidence: Evidence
    fit: jax.Array

    @classmethod
    def of(cls, curves: Curves, series: Series, period: jax.Array) -> "Candidates":
        """Measures the curves on the series."""
        evidence = evidence_of(series.values, series.weights, curves, period)
        no_fit = jnp.zeros_like(curves.future, shape=(len(curves.future), FIT_FEATURES))
        return cls(curves.future, curves.is_usable, evidence, no_fit)


class Reading(NamedTuple):
    """What the network gets of one series.

    Attributes:
        series: The series.
        periods: The two that were found, each field with an axis for them.
        candidates: For its seasonal part.
        features: `SERIES_FEATURES` numbers on the whole series.
        steps: The steps to forecast, counted from 0 after its last observed value.
        step_features: ``[steps, STEP_FEATURES]``.
    """

    series: Series
    periods: Period
    candidates: Candidates
    features: jax.Array
    steps: jax.Array
    step_features: jax.Array


def read(
    x: jax.Array, observed: jax.Array, step: jax.Array, steps: jax.Array, lags: tuple[int, ...]
) -> Reading:
    """Finds a series' periods one after the other, and makes and measures its candidates.

    Args:
        x: ``[time]``, in any unit.
        observed: Marks its values that count.
        step: The days from one row to the next, or 0 if it has no dates.
        steps: The steps to forecast, counted from 0.
        lags: The only periods to choose among. Empty: any.
    """
    series = Series.of(x, observed)
    x, weights, zero, steps = series.values, series.weights, series.scale.zero, steps + series.stale
    calendar = calendar_periods(step)
    allowed = np.isin(np.arange(len(x)), lags) if lags else np.ones(len(x), bool)

    def next_period(state: Any, _: None) -> Any:
        rest, other = state
        period = find_period(rest, weights, calendar, allowed, other)
        own = profiles(x, weights, period, steps, zero)
        rest = (x - own.take("32").past[0]) * weights
        return (rest, period.steps), (period, own, rest)

    _, (periods, own, rests) = jax.lax.scan(next_period, (x, jnp.zeros_like(zero)), length=2)
    layered = _layered(x, weights, own, periods, steps, _ON_PROFILE)
    flat = Curves.known(jnp.zeros_like(x), jnp.zeros_like(x, shape=steps.shape))
    curves = Curves.joined(flat, _flattened(own), layered)
    return Reading(
        series=series,
        periods=periods,
        candidates=Candidates.of(curves, series, periods.steps[0]),
        features=_series_features(series, periods, step),
        steps=steps,
        step_features=_step_features(series, periods, steps, rests[0], weights * own.tested[0, 0]),
    )


def _layered(
    x: jax.Array,
    weights: jax.Array,
    own: Curves,
    periods: Period,
    steps: jax.Array,
    names: tuple[str, ...],
) -> Curves:
    """Lays these profiles of each period on top of the longest of the other's ``own``."""

    def on_top(base: Curves, period: Period) -> Curves:
        base = base.take("32")
        return profiles(x - base.past[0], weights, period, steps, x[0]).take(*names).plus(base)

    return _flattened(jax.vmap(on_top)(own, jax.tree.map(lambda x: x[::-1], periods)))


def with_covariates(readings: Reading, covariates: Covariates, vary: jax.Array) -> Reading:
    """Adds the candidates that rest on covariates to a batch. They count where those ``vary``."""

    def regress() -> tuple[Candidates, jax.Array]:
        return jax.vmap(_regressed)(readings, covariates)

    def skip() -> Any:
        like = readings.features
        return jax.tree.map(
            lambda x: jnp.zeros_like(like, x.dtype, x.shape), jax.eval_shape(regress)
        )

    added, leads = jax.lax.cond(vary.any(), regress, skip)
    added = added._replace(is_usable=added.is_usable & vary[:, None])
    own = readings.candidates
    return readings._replace(
        candidates=jax.tree.map(lambda *x: jnp.concatenate(x, axis=1), own, added),
        step_features=readings.step_features.at[..., -2:].set(leads),
    )


@jax.jit
def _regressed(reading: Reading, covariates: Covariates) -> tuple[Candidates, jax.Array]:
    """Returns those candidates of one series, and for each step how far past covariates reach."""
    series, steps = reading.series, reading.steps
    x, weights, length = series.values, series.weights, len(series.values)
    in_place = delay(jnp.stack([x, weights])[:, ::-1], series.stale)[:, ::-1]
    effects = effects_of(*in_place, covariates, reading.periods.steps)

    def candidates(effect: jax.Array) -> Curves:
        base = Curves.known(
            delay(effect[:length], series.stale), effect[length + steps - series.stale]
        )
        rest, periods = x - base.past[0], reading.periods
        own = jax.vmap(lambda period: profiles(rest, weights, period, steps, x[0]))(periods)
        single = _flattened(jax.vmap(lambda curves: curves.take(*_ON_EFFECT))(own))
        layered = _layered(rest, weights, own, periods, steps, _ON_BOTH)
        return Curves.joined(base, single.plus(base), layered.plus(base))

    curves = _flattened(jax.vmap(candidates)(effects.curves))
    fit = effects.features.repeat(len(curves.past) // REGRESSIONS, axis=0)
    ahead = (steps - series.stale + 1).astype(x.dtype)
    leads = jnp.stack(
        [(ahead <= effects.lead).astype(x.dtype), (effects.lead / ahead).clip(0, 2)], axis=1
    )
    return Candidates.of(curves, series, reading.periods.steps[0])._replace(fit=fit), leads


def _flattened(curves: Curves) -> Curves:
    return Curves(*(jax.lax.collapse(x, 0, 2) for x in curves))


def _is_least(series: Series) -> jax.Array:
    """Returns 1 where the series is at its least value, as intermittent demand mostly is."""
    is_least = series.values <= series.scale.apply(series.scale.low) + 1e-4
    return is_least.astype(series.weights.dtype) * series.weights


def _series_features(series: Series, periods: Period, step: jax.Array) -> jax.Array:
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


def _step_features(
    series: Series, periods: Period, steps: jax.Array, rest: jax.Array, known: jax.Array
) -> jax.Array:
    """Says how far ahead each step is, and how the rows in phase with it have behaved."""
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
