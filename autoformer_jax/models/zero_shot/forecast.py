"""The pretrained model's forecast of one series, from its window to its quantiles."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from autoformer_jax.batch import LIFT
from autoformer_jax.models.zero_shot.bounds import Bounds
from autoformer_jax.models.zero_shot.evidence import USUAL_ERROR
from autoformer_jax.models.zero_shot.network import Hold, Network
from autoformer_jax.models.zero_shot.seasons import Period
from autoformer_jax.models.zero_shot.special_days import (
    Differences,
    Effect,
    Judge,
    by_key,
    differences_of,
    has_special_days,
    telling_steps,
)
from autoformer_jax.models.zero_shot.summary import PERIOD_OF_CANDIDATE, SeriesSummary, summarise
from autoformer_jax.models.zero_shot.window import Window
from autoformer_jax.ops.quantiles import MEDIAN, QUANTILES, normal_scores

# The least error to expect, in spreads, and the power of the band's width in the loss's unit.
_LEAST_ERROR, _WIDTH_POWER = 2e-3, 2 / 3


class Forecast(NamedTuple):
    """One series' forecast, in its own units.

    Attributes:
        steps: Those that it is for, counted from 0.
        quantiles: ``[steps, QUANTILES]``.
        seasonal: ``[steps]``, the part of the median that is not the trend.
        special: ``[steps]``, the part of that which special days make.
        unit: ``[steps]``, the error to expect.
        periods: The two that were found.
        shares: ``[2]``, the weight of each of those.
        has_floor: As in `Bounds`.
    """

    steps: jax.Array
    quantiles: jax.Array
    seasonal: jax.Array
    special: jax.Array
    unit: jax.Array
    periods: Period
    shares: jax.Array
    has_floor: jax.Array


class Measured(NamedTuple):
    """What one series' history says, before the network has seen it.

    Attributes:
        steps: Those to forecast, counted from 0.
        summary: Of the series without its special days.
        effect: Of special days on those steps.
        usual_difference: `Differences.unit`.
        bounds: Those of its recent rows.
    """

    steps: jax.Array
    summary: SeriesSummary
    effect: Effect
    usual_difference: jax.Array
    bounds: Bounds


def measured(
    network: Network,
    window: Window,
    steps: jax.Array,
    luck: jax.Array | None,
    *,
    rows: int,
    lags: tuple[int, ...],
    training: bool,
) -> Measured:
    """Takes special days out of the history, and summarises what is left.

    With ``luck``, `telling_steps` replaces every third step. The other arguments are as in
    `summarise`.
    """
    found, context = differences_of(window), len(window.values)
    # Older rows only serve the routine, which gives unusual ones little weight as they are.
    recent = slice(max(context - rows, 0), context)
    bounds = Bounds.of(window.values[recent], window.observed[recent])
    none = [
        Effect(*jnp.zeros_like(found.usual, shape=(3, len(x))))
        for x in (found.usual[recent], steps)
    ]
    steps, before, effect = lax.cond(
        has_special_days(window.step),
        lambda: _special_days(network.judge, window, found, recent, steps, luck),
        lambda: (steps, *none),
    )
    # Only the peers can tell the effect of a covariate that changes for the first time.
    is_positive = window.values[recent].min() >= 0
    first = jnp.where(is_positive, (1 + LIFT) * jnp.expm1(window.peers[context + steps, 2]), 0)
    effect = effect._replace(ratio=effect.ratio + (1 + effect.ratio) * first.clip(-1))
    usual = window.values[recent] - before.ratio * found.usual[recent] - before.amount
    # Training reaches the judge through the horizon alone, which spares the summary's gradient.
    usual = lax.stop_gradient(usual) if training else usual
    usual = jnp.where(is_positive, usual.clip(0), usual)
    usual = jnp.where(window.observed, window.values.at[recent].set(usual), 0)
    summary = summarise(
        window._replace(values=usual),
        found.trust,
        bounds,
        steps,
        rows=rows,
        lags=lags,
        breadth=lax.stop_gradient(network.breadth[...].astype(usual.dtype)),
    )
    return Measured(steps, summary, effect, found.unit, bounds)


def forecast_of(
    network: Network, found: Measured, added: jax.Array | None, *, training: bool
) -> Forecast:
    """Forecasts a series, and puts its special days back. ``added`` is as in `Network`."""
    steps, summary, effect, usual_difference, bounds = found
    hold: Hold = lax.stop_gradient if training else lambda x: x
    series = summary.series
    spread = jnp.maximum(series.scale.spread, usual_difference)
    amount = effect.amount / jnp.where(spread > 0, spread, 1)
    mixture = network(summary, effect._replace(amount=amount), added, hold)

    quantiles = series.scale.undo(mixture.quantiles)
    special = effect.ratio * quantiles[:, MEDIAN] + effect.amount
    band = mixture.doubt * (abs(special) + hold(effect.doubt) * usual_difference)
    scores = normal_scores(QUANTILES)[None].astype(band.dtype)
    quantiles += effect.ratio[:, None] * quantiles + effect.amount[:, None] + band[:, None] * scores
    quantiles = bounds.applied(quantiles, in_order=not training)
    return Forecast(
        steps=steps,
        quantiles=quantiles,
        seasonal=mixture.seasonal * series.scale.spread + special,
        special=special,
        unit=_expected_error(summary, quantiles),
        periods=summary.periods,
        shares=mixture.shares.mean(axis=0) @ PERIOD_OF_CANDIDATE.astype(band.dtype),
        has_floor=bounds.has_floor,
    )


def _special_days(
    judge: Judge,
    window: Window,
    differences: Differences,
    recent: slice,
    steps: jax.Array,
    luck: jax.Array | None,
) -> tuple[jax.Array, Effect, Effect]:
    """Returns the steps to forecast, and the effect on the recent rows and on those steps."""
    found, context = by_key(window, differences), len(window.values)
    if luck is not None:
        steps = steps.at[1::3].set(telling_steps(found, context, luck, len(steps[1::3])))
    return steps, *judge.effects(found, recent, context + steps)


def _expected_error(summary: SeriesSummary, quantiles: jax.Array) -> jax.Array:
    """Returns a unit for the loss at each step, mostly from the width of the 80% band.

    The rest is the best candidate's error, so that a band cannot shed its weight by widening.
    """
    half_width = (quantiles[:, QUANTILES.index(0.9)] - quantiles[:, QUANTILES.index(0.1)]) / 2
    candidates = summary.candidates
    errors = jnp.where(candidates.is_usable, candidates.evidence.errors[:, USUAL_ERROR], jnp.inf)
    usual = (jnp.exp(errors.min()) + _LEAST_ERROR) * summary.series.scale.spread
    return (half_width + usual / 2) ** _WIDTH_POWER * usual ** (1 - _WIDTH_POWER)
