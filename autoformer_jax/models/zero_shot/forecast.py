"""The pretrained model's forecast of one series, from its window to its quantiles."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from autoformer_jax.models.zero_shot.evidence import USUAL_ERROR
from autoformer_jax.models.zero_shot.network import Mixture, Network
from autoformer_jax.models.zero_shot.scale import Series
from autoformer_jax.models.zero_shot.seasons import Period
from autoformer_jax.models.zero_shot.special_days import differences_of, telling_steps
from autoformer_jax.models.zero_shot.summary import PERIOD_OF_CANDIDATE, SeriesSummary, summarise
from autoformer_jax.models.zero_shot.window import Window
from autoformer_jax.ops.keys import at_keys
from autoformer_jax.ops.quantiles import MEDIAN, QUANTILES, normal_scores

# The least error to expect, in spreads, and the power of the band's width in the loss's unit.
_LEAST_ERROR, _WIDTH_POWER = 2e-3, 2 / 3


class Forecast(NamedTuple):
    """One series' forecast, in its own units.

    Attributes:
        steps: Those that it is for, counted from 0.
        quantiles: ``[steps, QUANTILES]``.
        seasonal: ``[steps]``, the part of the median that is not the trend.
        unit: ``[steps]``, the error to expect.
        periods: The two that were found.
        shares: ``[2]``, the weight of each of those.
    """

    steps: jax.Array
    quantiles: jax.Array
    seasonal: jax.Array
    unit: jax.Array
    periods: Period
    shares: jax.Array


def forecast_of(
    network: Network,
    window: Window,
    steps: jax.Array,
    luck: jax.Array | None,
    added: jax.Array | None,
    regresses: jax.Array,
    *,
    rows: int,
    lags: tuple[int, ...],
    training: bool,
) -> Forecast:
    """Takes special days out of the history, forecasts what is left, and puts them back.

    With ``luck``, `telling_steps` replaces every third step. ``added`` is as in `Network`, and the
    other arguments are as in `summarise`.
    """
    found, context = differences_of(window), len(window.values)
    if luck is not None:
        steps = steps.at[1::3].set(telling_steps(found, context, luck, len(steps[1::3])))
    odds, keys = network.judge(found), found.keys[:, context + steps]
    # Older rows only serve the routine, which gives unusual ones little weight as they are.
    recent = slice(max(context - rows, 0), context)
    before = network.judge.effect_at(at_keys(odds, found.keys[:, recent]), found, recent)
    usual = window.values[recent] - before.ratio * found.usual[recent] - before.amount
    usual = jnp.where(window.values[recent].min() >= 0, usual.clip(0), usual)
    # Training reaches the judge through the horizon alone, which spares the summary's gradient.
    usual = lax.stop_gradient(usual) if training else usual
    usual = jnp.where(window.observed, window.values.at[recent].set(usual), 0)
    summary = summarise(
        window._replace(values=usual), found.trust, steps, rows=rows, lags=lags, regresses=regresses
    )
    odds = network.judge(found, keys) if training else at_keys(odds, keys)
    series, effect = summary.series, network.judge.effect_at(odds, found, context + steps)
    spread = jnp.maximum(series.scale.spread, found.unit)
    amount = effect.amount / jnp.where(spread > 0, spread, 1)
    mixture = network(summary, effect._replace(amount=amount), added)

    quantiles = series.scale.undo(mixture.quantiles)
    median, (ratio, amount, share) = quantiles[:, MEDIAN], mixture.effect
    special = ratio * median + amount * spread
    band = share * (abs(special) + lax.stop_gradient(effect.doubt) * found.unit)
    scores = normal_scores(QUANTILES)[None].astype(band.dtype)
    quantiles = (
        (1 + ratio[:, None]) * quantiles + (amount * spread)[:, None] + band[:, None] * scores
    )
    quantiles = _bounded(quantiles, series, mixture, training)
    return Forecast(
        steps=steps,
        quantiles=quantiles,
        seasonal=mixture.seasonal * series.scale.spread + special,
        unit=_expected_error(summary, quantiles),
        periods=summary.periods,
        shares=mixture.shares.mean(axis=0) @ PERIOD_OF_CANDIDATE.astype(band.dtype),
    )


def _bounded(quantiles: jax.Array, series: Series, mixture: Mixture, training: bool) -> jax.Array:
    """Keeps to each bound that the history kept, if the network takes that for a law.

    In training a bound holds in part, by its probability, so that the network can learn it.
    """
    rises, falls = series.moves
    # With weights of 0, only the first bound holds.
    holds = jnp.concatenate([mixture.keeps[:1] >= 0, mixture.keeps[1:] > 0]).astype(rises.dtype)
    holds = jax.nn.sigmoid(mixture.keeps) if training else holds
    holds = jnp.where(jnp.stack([series.scale.low >= 0, falls == 0, rises == 0]), holds, 0)
    bounds: list[Callable[[jax.Array], jax.Array]] = [
        lambda x: x.clip(0),
        lambda x: (x if training else lax.cummax(x)).clip(series.last),
        lambda x: (x if training else lax.cummin(x)).clip(max=series.last),
    ]
    for share, bound in list(zip(holds, bounds, strict=True))[::-1]:
        quantiles = share * bound(quantiles) + (1 - share) * quantiles
    return quantiles


def _expected_error(summary: SeriesSummary, quantiles: jax.Array) -> jax.Array:
    """Returns a unit for the loss at each step, mostly from the width of the 80% band.

    The rest is the best candidate's error, so that a band cannot shed its weight by widening.
    """
    half_width = (quantiles[:, QUANTILES.index(0.9)] - quantiles[:, QUANTILES.index(0.1)]) / 2
    candidates = summary.candidates
    errors = jnp.where(candidates.is_usable, candidates.evidence.errors[:, USUAL_ERROR], jnp.inf)
    usual = (jnp.exp(errors.min()) + _LEAST_ERROR) * summary.series.scale.spread
    return (half_width + usual / 2) ** _WIDTH_POWER * usual ** (1 - _WIDTH_POWER)
