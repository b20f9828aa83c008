"""What may follow some windows, in original units: any quantile, any band, and the mean."""

import bisect
import dataclasses
import functools
import numbers
from collections.abc import Callable, Iterable
from statistics import NormalDist
from typing import Any

import numpy as np

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.scaled_panel import ScaledPanel
from autoformer_jax.data.transforms import Values
from autoformer_jax.errors import UserError
from autoformer_jax.forecaster.intervals import Calibration
from autoformer_jax.tables.panel import Indices, Panel
from autoformer_jax.training.prediction import Forecasts

Numbers = Iterable[float] | float | None

# The mean is taken over the quantiles at these normal scores.
_SCORES = np.linspace(-3, 3, 31)


@dataclasses.dataclass(frozen=True, eq=False)
class Distribution:
    """Each method returns ``[windows, horizon, targets]`` values, within the bounds.

    Attributes:
        data: The rows that the windows are from.
        part: The model's scaled forecasts of them.
        calibration: The errors that give the quantiles. None: the model's own quantiles do.
        floors: ``[windows, targets]``, from `floors_of`.
    """

    data: ScaledPanel
    part: Forecasts
    calibration: Calibration | None
    floors: Values

    def quantile(self, level: float) -> Values:
        """Returns the quantile at a level between 0 and 1. That at 0.5 is the forecast."""
        if self.calibration is None:
            values = self.data.unscale(self._learned(level), self.part.origins)
        else:
            values = self._forecast if level == 0.5 else self._conformal(level)
        return values.clip(self.floors[:, None], self.data.config.limits[1])

    def band(self, percent: float) -> tuple[Values, Values]:
        """Returns the two ends of a central interval."""
        return self.quantile(0.5 - percent / 200), self.quantile(0.5 + percent / 200)

    def mean(self) -> Values:
        """Returns the expected value, which unlike the median adds up over steps and series."""
        weights = np.exp(-(_SCORES**2) / 2)
        terms = (
            self.quantile(NormalDist().cdf(z)) * w for z, w in zip(_SCORES, weights, strict=True)
        )
        return np.asarray(sum(terms) / weights.sum())

    @functools.cached_property
    def _forecast(self) -> Values:
        return self.data.unscale(self.part.outputs.forecast, self.part.origins)

    @functools.cached_property
    def _conformal(self) -> Callable[[float], Values]:
        assert self.calibration
        return self.calibration.quantiles_around(self.data, self.part.origins, self._forecast)

    def _learned(self, level: float) -> Any:
        """Between two of the model's quantiles, and beyond the outermost, it is normal."""
        score, quantiles = NormalDist().inv_cdf, self.part.outputs.quantiles
        known = sorted(quantiles)
        above = min(max(bisect.bisect(known, level), 1), len(known) - 1)
        low, high = known[above - 1], known[above]
        share = (score(level) - score(low)) / (score(high) - score(low))
        values = quantiles[low] + round(share, 9) * (quantiles[high] - quantiles[low])
        # A tail that is not negative where the model gives it does not become so.
        return np.where(quantiles[low] >= 0, values.clip(0), values)


def floors_of(panel: Panel, config: DataConfig, origins: Indices, series: Indices) -> Values:
    """Returns the least forecast at each origin of these series, as ``[origins, targets]``.

    It is the lower bound. With none, it is 0 for a target that has not been negative before.
    """
    values, low = panel.frame.to_numpy()[:, : len(config.targets)], config.limits[0]
    rows = np.where(values < 0, np.arange(len(values))[:, None], len(values))
    has_been_negative = np.minimum.reduceat(rows, panel.starts)[series] < origins[:, None]
    is_free = config.bounds[0] is not None or not config.robust
    return np.where(has_been_negative | is_free, low, min(0, config.limits[1]))


def checked_levels(levels: Numbers) -> list[float]:
    """Returns the levels in rising order, and refuses any that is no percentage."""
    if (found := _sorted_within(levels, 1, 100)) is None:
        raise UserError(f"levels is {levels!r}. Give percentages from 1 to below 100, such as 80.")
    return found


def checked_quantiles(quantiles: Numbers) -> list[float]:
    """Does the same for the levels of quantiles."""
    if (found := _sorted_within(quantiles, 1e-9, 1)) is None:
        raise UserError(f"quantiles is {quantiles!r}. Give levels between 0 and 1, such as 0.9.")
    return found


def _sorted_within(given: Numbers, low: float, below: float) -> list[float] | None:
    each = list(given) if isinstance(given, Iterable) else [] if given is None else [given]
    fit = all(isinstance(x, numbers.Real) and low <= float(x) < below for x in each)
    return sorted(set(map(float, each))) if fit else None
