"""Splits a forecast into a level and seasons, by what its history shows of each period."""

import functools
from collections.abc import Mapping

import chex
import numpy as np

from autoformer_jax.data.scaling import Values

# A season is measured on up to so many last cycles, by up to so many harmonics.
_MOST_CYCLES, _MOST_HARMONICS = 8, 12
# A harmonic counts if noise alone would make it so strong less often than this.
_CHANCE = 0.05


def seasons_of(
    history: Values, covariates: Values, forecast: Values, periods: Mapping[str, int]
) -> dict[str, Values]:
    """Returns each season's part in a forecast. What they leave is its level.

    A season is the mean of the history's cycles, without their trend and the covariates. The first
    one also takes what then remains of the forecast around a smooth line, so the level is smooth.

    Args:
        history: ``[rows]``, with NaN for a gap.
        covariates: ``[rows, count]``, likewise.
        forecast: ``[steps]``, with the covariates at their usual values.
        periods: In steps, by name. One is left out unless the history has two cycles of it.
    """
    chex.assert_shape(covariates, (len(history), None))
    known = np.flatnonzero(~np.isnan(history))
    rows = np.arange(known[0] if len(known) else len(history), len(history))
    periods = {name: period for name, period in periods.items() if 2 <= period <= len(rows) // 2}
    if not periods:
        return {}
    first, seasons = next(iter(periods)), {}
    rest = history - _linear_effect(history, covariates, periods[first])
    known = np.flatnonzero(~np.isnan(rest))
    rest = np.interp(rows, known, rest[known])
    for name, period in periods.items():
        profile = _profile(rest, period)
        rest = rest - profile[np.arange(-len(rest), 0) % period]
        seasons[name] = np.resize(profile, len(forecast))
    left = forecast - sum(seasons.values())
    seasons[first] += left - _smoothing(len(left), periods[first]) @ left
    return seasons


def _linear_effect(history: Values, covariates: Values, period: int) -> Values:
    """Regresses the changes over a period, from which the level and that season drop out."""
    both = np.column_stack([covariates, history])
    changes = both[period:] - both[:-period]
    changes = changes[~np.isnan(changes).any(axis=1)]
    if not covariates.size or len(changes) <= both.shape[1]:
        return np.zeros(len(history))
    changes -= changes.mean(axis=0)
    effect = covariates @ np.linalg.lstsq(changes[:, :-1], changes[:, -1])[0]
    return np.asarray(np.nan_to_num(effect - np.nanmean(effect)))


def _profile(x: Values, period: int) -> Values:
    """Returns one cycle from the end of a series on, with a mean of 0."""
    count = min(len(x) // period, _MOST_CYCLES)
    cycles = x[-count * period :].reshape(count, period)
    slope = (cycles[-1].mean() - cycles[0].mean()) / ((count - 1) * period)
    harmonics = np.fft.rfft(cycles - slope * np.arange(period))[:, 1 : _MOST_HARMONICS + 1]
    mean, noise = harmonics.mean(axis=0), harmonics.var(axis=0, ddof=1) / count
    # The F distribution with 2 and 2 * (count - 1) degrees of freedom has this quantile.
    critical = (count - 1) * (_CHANCE ** (-1 / (count - 1)) - 1)
    return np.fft.irfft(np.append(0, np.where(abs(mean) ** 2 > critical * noise, mean, 0)), period)


@functools.lru_cache(maxsize=8)
def _smoothing(steps: int, period: int) -> Values:
    """Returns the map to a local straight line, whose weights are normal and a period wide."""
    distances = (np.arange(steps) - np.arange(steps)[:, None]) / period
    weights = np.exp(-(distances**2) / 2)
    weights /= weights.sum(axis=1, keepdims=True)
    centre = (weights * distances).sum(axis=1, keepdims=True)
    variance = (weights * (distances - centre) ** 2).sum(axis=1, keepdims=True)
    return np.asarray(weights * (1 - centre * (distances - centre) / variance.clip(1e-12)))
