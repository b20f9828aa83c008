"""Prediction intervals: by split conformal prediction, or from a model's own quantiles."""

import bisect
import dataclasses
import numbers
from collections.abc import Iterable, Mapping
from statistics import NormalDist
from typing import Any

import numpy as np

from autoformer_jax.data.scaled_panel import ScaledPanel
from autoformer_jax.data.transforms import Values
from autoformer_jax.errors import UserError
from autoformer_jax.tables.panel import Indices

# The low and high ends of intervals, by their level as columns spell it.
Bands = dict[str, tuple[Values, Values]]

_LEVELS = np.linspace(0, 100, 201)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Calibration:
    """The errors on held-out windows, each in a unit that grows with its context's volatility.

    Attributes:
        quantiles: ``[201, horizon, targets]``, at each half percent.
        usual_volatility: ``[targets]``, its mean over those windows.
        windows: Their count.
    """

    quantiles: Values
    usual_volatility: Values
    windows: int

    @classmethod
    def fit(cls, data: ScaledPanel, origins: Indices, forecast: Values) -> "Calibration":
        """Returns the calibration by the forecasts at those origins, in original units."""
        volatility = np.concatenate(
            [_volatility(data, part) for part in np.array_split(origins, 64)]
        )
        usual = np.maximum(volatility.mean(axis=(0, 1)), 1e-6)
        compress = data.transform.compress
        errors = np.abs(compress(data.truth(origins)) - compress(forecast))
        errors = np.sort(errors / _unit(data, origins, volatility, usual), axis=0)  # NaN last.
        counts = (~np.isnan(errors)).sum(axis=0)
        ranks = np.ceil((counts + 1) * _LEVELS[:, None, None] / 100).clip(1, np.maximum(counts, 1))
        quantiles = np.take_along_axis(errors, ranks.astype(int) - 1, axis=0)
        return cls(quantiles=quantiles, usual_volatility=usual, windows=len(origins))

    def bands(
        self, data: ScaledPanel, origins: Indices, forecast: Values, levels: Iterable[float]
    ) -> Bands:
        """Returns the intervals around a forecast in original units."""
        transform, bands = data.transform, {}
        centre = transform.compress(forecast)
        unit = _unit(data, origins, _volatility(data, origins), self.usual_volatility)
        for level in levels:
            half = unit * self.quantiles[np.searchsorted(_LEVELS, level)]
            bands[f"{level:g}"] = transform.expand(centre - half), transform.expand(centre + half)
        return bands


def learned_bands(
    data: ScaledPanel, origins: Indices, quantiles: Mapping[float, Any], levels: Iterable[float]
) -> Bands:
    """Returns the intervals that a model's own scaled quantiles give, in original units.

    Between two quantiles, and beyond the outermost, the distribution is taken to be normal.
    """
    score, known = NormalDist().inv_cdf, sorted(quantiles)

    def quantile(level: float) -> Values:
        above = min(max(bisect.bisect(known, level), 1), len(known) - 1)
        low, high = known[above - 1], known[above]
        share = (score(level) - score(low)) / (score(high) - score(low))
        values = quantiles[low] + round(share, 9) * (quantiles[high] - quantiles[low])
        # A tail that is not negative where the model gives it does not become so.
        return data.unscale(np.where(quantiles[low] >= 0, values.clip(0), values), origins)

    return {f"{x:g}": (quantile(0.5 - x / 200), quantile(0.5 + x / 200)) for x in levels}


def checked_levels(levels: Iterable[float] | float | None) -> list[float]:
    """Returns the levels in rising order, and refuses any that is no percentage."""
    given = list(levels) if isinstance(levels, Iterable) else [] if levels is None else [levels]
    if not all(isinstance(level, numbers.Real) and 1 <= level < 100 for level in given):
        raise UserError(f"levels is {levels!r}. Give percentages from 1 to below 100, such as 80.")
    return sorted(set(map(float, given)))


def _volatility(data: ScaledPanel, origins: Indices) -> Values:
    """Returns a context's mean change over a season, in deviations: ``[windows, 1, targets]``."""
    context, seasons = data.shapes.context, data.seasons(origins)
    lags = np.where(2 * seasons <= context, seasons, 1)
    past = data.transform.compress(data.filled_targets[origins[:, None] + np.arange(-context, 0)])
    changes = np.empty((len(past), 1, past.shape[2]))
    for lag in np.unique(lags):
        own = past[lags == lag]
        total = np.nansum(np.abs(own[:, lag:] - own[:, :-lag]), axis=1, keepdims=True)
        changes[lags == lag] = total / max(context - lag, 1)
    return changes / data.scales(origins)[1]


def _unit(data: ScaledPanel, origins: Indices, volatility: Values, usual: Values) -> Values:
    """Returns the unit of errors. Half is fixed, so that a calm context leaves a band."""
    return data.scales(origins)[1] * (volatility + usual) / 2
