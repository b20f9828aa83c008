"""Sums one series up in all that the network weighs. Nothing here has weights."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from autoformer_jax.models.zero_shot.evidence import (
    Evidence,
    evidence_of,
    series_features,
    step_features,
)
from autoformer_jax.models.zero_shot.regression import (
    FIT_FEATURES,
    REGRESSIONS,
    Covariates,
    effects_of,
)
from autoformer_jax.models.zero_shot.scale import Series
from autoformer_jax.models.zero_shot.seasons import (
    PROFILES,
    Curves,
    Period,
    calendar_periods,
    find_period,
    profiles,
)
from autoformer_jax.ops.cycles import delay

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
CANDIDATES = len(PERIOD_OF_CANDIDATE)
# What another curve leaves of a series has no zero, and its proportional profile is not used.
_NO_ZERO = 0.0


class Candidates(NamedTuple):
    """The candidates' curves over the steps to forecast, and how they did on the history.

    Attributes:
        future: ``[candidates, steps]``.
        is_usable: False for one whose period or covariates the series lacks.
        evidence: What the history says of each.
        fit: The features of the regression that each rests on, or zeros.
    """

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


class SeriesSummary(NamedTuple):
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


def summarise(
    x: jax.Array, observed: jax.Array, step: jax.Array, steps: jax.Array, lags: tuple[int, ...]
) -> SeriesSummary:
    """Finds a series' periods one after the other, and makes and measures its candidates.

    Args:
        x: ``[time]``, in any unit.
        observed: Marks its values that count.
        step: The days from one row to the next, or 0 if it has no dates.
        steps: The steps to forecast, counted from 0.
        lags: The only periods to choose among. Empty: any.
    """
    chex.assert_shape([x, observed], (len(x),))
    chex.assert_rank([step, steps], [0, 1])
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
    return SeriesSummary(
        series=series,
        periods=periods,
        candidates=Candidates.of(curves, series, periods.steps[0]),
        features=series_features(series, periods, step),
        steps=steps,
        step_features=step_features(series, periods, steps, rests[0], weights * own.tested[0, 0]),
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
        rest: Curves = profiles(x - base.past[0], weights, period, steps, _NO_ZERO)
        return rest.take(*names).plus(base)

    return _flattened(jax.vmap(on_top)(own, jax.tree.map(lambda x: x[::-1], periods)))


def with_covariates(
    summaries: SeriesSummary, covariates: Covariates, vary: jax.Array
) -> SeriesSummary:
    """Adds the candidates that rest on covariates to a batch. They count where those ``vary``."""

    def regress() -> Any:
        return jax.vmap(_regressed)(summaries, covariates)

    def skip() -> Any:
        like = summaries.features
        return jax.tree.map(
            lambda x: jnp.zeros_like(like, x.dtype, x.shape), jax.eval_shape(regress)
        )

    added, leads = jax.lax.cond(vary.any(), regress, skip)
    added = added._replace(is_usable=added.is_usable & vary[:, None])
    own = summaries.candidates
    return summaries._replace(
        candidates=jax.tree.map(lambda *x: jnp.concatenate(x, axis=1), own, added),
        step_features=summaries.step_features.at[..., -2:].set(leads),
    )


@jax.jit
def _regressed(summary: SeriesSummary, covariates: Covariates) -> tuple[Candidates, jax.Array]:
    """Returns those candidates of one series, and for each step how far past covariates reach."""
    series, steps = summary.series, summary.steps
    x, weights, length = series.values, series.weights, len(series.values)
    # The regression needs the rows where they stood, beside their covariates.
    unmoved = delay(jnp.stack([x, weights])[:, ::-1], series.stale)[:, ::-1]
    effects = effects_of(unmoved[0], unmoved[1], covariates, summary.periods.steps)

    def candidates(effect: jax.Array) -> Curves:
        base = Curves.known(
            delay(effect[:length], series.stale), effect[length + steps - series.stale]
        )
        rest, periods = x - base.past[0], summary.periods
        own = jax.vmap(lambda period: profiles(rest, weights, period, steps, _NO_ZERO))(periods)
        single = _flattened(jax.vmap(lambda curves: curves.take(*_ON_EFFECT))(own))
        layered = _layered(rest, weights, own, periods, steps, _ON_BOTH)
        return Curves.joined(base, single.plus(base), layered.plus(base))

    curves = _flattened(jax.vmap(candidates)(effects.curves))
    fit = effects.features.repeat(len(curves.past) // REGRESSIONS, axis=0)
    ahead = (steps - series.stale + 1).astype(x.dtype)
    leads = jnp.stack(
        [(ahead <= effects.lead).astype(x.dtype), (effects.lead / ahead).clip(0, 2)], axis=1
    )
    return Candidates.of(curves, series, summary.periods.steps[0])._replace(fit=fit), leads


def _flattened(curves: Curves) -> Curves:
    return Curves(*(jax.lax.collapse(x, 0, 2) for x in curves))
