"""Split conformal prediction, for a model that has no calibrated quantiles of its own."""

import dataclasses
from collections.abc import Callable

import numpy as np

from autoformer_jax.data.scaled_panel import ScaledPanel
from autoformer_jax.data.transforms import Values
from autoformer_jax.tables.panel import Indices

_EVERY_HALF = np.linspace(0, 100, 201)
# A horizon with more values than this, of all targets, keeps fewer levels, and in float32.
_MOST_VALUES = 5000
_FEW = np.array([0, 20, 40, 50, 60, 70, 80, 85, 90, 95, 98, 99, 100.0])


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Calibration:
    """The errors on held-out windows, each in a unit that grows with its context's volatility.

    Attributes:
        quantiles: ``[levels, horizon, targets]``.
        usual_volatility: ``[targets]``, its mean over those windows.
        windows: Their count.
    """

    quantiles: Values
    usual_volatility: Values
    windows: int

    @classmethod
    def fit(cls, data: ScaledPanel, origins: Indices, forecast: Values) -> "Calibration":
        """Returns the calibration by the forecasts at those origins, in original units."""
        volatility = _volatility_in_parts(data, origins)
        usual = np.maximum(volatility.mean(axis=(0, 1)), 1e-6)
        errors = np.sort(_errors(data, origins, forecast, volatility, usual), axis=0)  # NaN last.
        counts = (~np.isnan(errors)).sum(axis=0)
        levels = _EVERY_HALF if counts.size <= _MOST_VALUES else _FEW
        ranks = np.ceil((counts + 1) * levels[:, None, None] / 100).clip(1, np.maximum(counts, 1))
        quantiles = np.take_along_axis(errors, ranks.astype(int) - 1, axis=0)
        quantiles = quantiles.astype(np.float32) if levels is _FEW else quantiles
        return cls(quantiles=quantiles, usual_volatility=usual, windows=len(origins))

    @property
    def levels(self) -> Values:
        """The percentages that its quantiles are at."""
        return _FEW if len(self.quantiles) == len(_FEW) else _EVERY_HALF

    def updated(
        self, data: ScaledPanel, origins: Indices, forecast: Values, unseen: np.ndarray
    ) -> "Calibration":
        """Pools the errors on the ``unseen`` rows with its own, which make room for them."""
        volatility, horizon = _volatility_in_parts(data, origins), len(self.quantiles[0])
        errors = _errors(data, origins, forecast, volatility, self.usual_volatility)
        errors[~unseen[origins[:, None] + np.arange(horizon)]] = np.nan
        counts = (~np.isnan(errors)).sum(axis=0)
        kept = np.maximum(self.windows - counts, self.windows / 8)
        # Each stored quantile stands for the errors that are nearest to it.
        shares = (
            np.diff(np.concatenate([[0], (self.levels[1:] + self.levels[:-1]) / 2, [100]])) / 100
        )
        weights = np.concatenate([shares[:, None, None] * kept, ~np.isnan(errors)])
        pooled = np.nan_to_num(np.concatenate([self.quantiles, errors]))
        quantiles = np.quantile(
            pooled, self.levels / 100, axis=0, weights=weights, method="inverted_cdf"
        )
        windows = max(self.windows, int(counts.max()))
        return dataclasses.replace(
            self, quantiles=quantiles.astype(self.quantiles.dtype), windows=windows
        )

    def quantiles_around(
        self, data: ScaledPanel, origins: Indices, forecast: Values
    ) -> Callable[[float], Values]:
        """Returns the quantile function in original units. Errors count as symmetric."""
        unit = _unit(data, origins, _volatility(data, origins), self.usual_volatility)
        centre = data.transform.compress(forecast)

        def quantile(level: float) -> Values:
            # The next half percent up, or a straight line between two of the few levels.
            percent = np.ceil(round(abs(400 * level - 200), 9)) / 2
            above = max(int(np.searchsorted(self.levels, percent)), 1)
            share = np.interp(percent, self.levels[above - 1 : above + 1], [0, 1])
            half = unit * ((1 - share) * self.quantiles[above - 1] + share * self.quantiles[above])
            return data.transform.expand(centre + np.sign(level - 0.5) * half)

        return quantile


def _errors(
    data: ScaledPanel, origins: Indices, forecast: Values, volatility: Values, usual: Values
) -> Values:
    compress = data.transform.compress
    errors = np.abs(compress(data.truth(origins)) - compress(forecast))
    return np.asarray(errors / _unit(data, origins, volatility, usual))


def _volatility_in_parts(data: ScaledPanel, origins: Indices) -> Values:
    return np.concatenate([_volatility(data, part) for part in np.array_split(origins, 64)])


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
