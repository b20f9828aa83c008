"""What may follow some windows, in original units: any quantile, any band, and the mean."""

import dataclasses
import functools
import numbers
from collections.abc import Callable, Iterable
from statistics import NormalDist

import numpy as np
import pandas as pd

from autoformer_jax.data.scaled_panel import ScaledPanel
from autoformer_jax.data.transforms import Values
from autoformer_jax.errors import UserError
from autoformer_jax.evaluation.calibration import Calibration
from autoformer_jax.forecaster.rare_demand import TAIL, mean_of_demand
from autoformer_jax.tables.panel import Indices
from autoformer_jax.training.prediction import Forecasts

Numbers = Iterable[float] | float | None

# The mean is taken over the quantiles at these normal scores.
_SCORES = np.linspace(-3, 3, 31)


@dataclasses.dataclass(frozen=True)
class RequestedColumns:
    """The columns that a forecast is asked to have, as `Forecaster.predict` describes them."""

    levels: list[float]
    quantiles: list[float]
    mean: bool = False
    parts: bool = False

    @classmethod
    def of(
        cls, levels: Numbers, quantiles: Numbers, mean: bool, parts: bool = False
    ) -> "RequestedColumns":
        """Sorts the levels, and refuses any that is out of its range."""
        if (percentages := _sorted_within(levels, 1, 100)) is None:
            raise UserError(
                f"levels is {levels!r}. Give percentages from 1 to below 100, such as 80."
            )
        if (shares := _sorted_within(quantiles, 1e-9, 1)) is None:
            raise UserError(
                f"quantiles is {quantiles!r}. Give levels between 0 and 1, such as 0.9."
            )
        return cls(percentages, shares, mean, parts)

    @property
    def count(self) -> int:
        """How many columns of numbers that makes."""
        return 1 + 2 * len(self.levels) + len(self.quantiles) + self.mean + 2 * self.parts


@dataclasses.dataclass(frozen=True, eq=False)
class Distribution:
    """Each method returns ``[windows, horizon, targets]`` values, within the bounds.

    Attributes:
        data: The rows that the windows are from.
        part: The model's scaled forecasts of them.
        calibration: Gives the quantiles around them.
        floors: ``[windows, targets]``, the least forecast of each.
    """

    data: ScaledPanel
    part: Forecasts
    calibration: Calibration
    floors: Values

    def columns(self, requested: RequestedColumns) -> dict[str, Values]:
        """Returns the values of each column of a forecast."""
        columns = {"forecast": (forecast := self.quantile(0.5))}
        if requested.mean:
            columns["mean"] = self.mean()
        for level in requested.levels:
            columns[f"lo_{level:g}"], columns[f"hi_{level:g}"] = self.band(level)
        columns |= {f"q_{level:g}": self.quantile(level) for level in requested.quantiles}
        if requested.parts:
            trend = self.data.unscale(self.part.outputs.trend, self.part.origins)
            columns |= {"trend": trend, "seasonal": forecast - trend}
        return columns

    def quantile(self, level: float) -> Values:
        """Returns the quantile at a level between 0 and 1. That at 0.5 is the forecast."""
        values = self._forecast if level == 0.5 else self._calibrated(level)
        return values.clip(self.floors[:, None], self.data.config.limits[1])

    def after_lead(self, level: float) -> Values:
        """Returns `quantile` without the steps of the lead."""
        return self.quantile(level)[:, self.data.config.lead :]

    def band(self, percent: float) -> tuple[Values, Values]:
        """Returns the two ends of a central interval."""
        return self.quantile(0.5 - percent / 200), self.quantile(0.5 + percent / 200)

    def mean(self) -> Values:
        """Returns the expected value, which unlike the median adds up over steps and series."""
        weights = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()
        body = tail = np.zeros(())
        for level, weight in zip(map(NormalDist().cdf, _SCORES), weights, strict=True):
            term = weight * self.quantile(level)
            body, tail = (body, tail + term) if level > TAIL else (body + term, tail)
        low, high = self.quantile(1 - TAIL), self.quantile(TAIL)
        (history, keys), mean = self._history(), np.empty_like(low)
        for target in range(mean.shape[2]):
            own = np.s_[:, :, target]
            band = low[own], high[own]
            mean[own] = mean_of_demand(body[own], tail[own], band, history[own], keys)
        return mean.clip(self.floors[:, None], self.data.config.limits[1])

    def _history(self) -> tuple[Values, Indices]:
        """Returns the ``[windows, context, targets]`` values, and `mean_of_demand`'s keys.

        Rows may share a rate with all others, with those in phase, or with those that have the
        same value of a future covariate.
        """
        panel, shapes, origins = self.data.panel, self.data.shapes, self.part.origins
        steps = np.arange(-shapes.context, shapes.horizon)
        rows, values = origins[:, None] + steps, panel.frame.to_numpy()
        past = rows[:, : shapes.context]
        history = values[past.clip(0), : len(shapes.targets)]
        history[past < panel.starts[panel.series_of(origins), None]] = np.nan
        keys = [0 * rows, 0 * rows + steps % self.data.season]
        keys += [pd.factorize(x)[0][rows.clip(0)] for x in values.T[shapes.channels :]]
        return history, np.array(keys)

    @functools.cached_property
    def _forecast(self) -> Values:
        return self.data.unscale(self.part.outputs.forecast, self.part.origins)

    @functools.cached_property
    def _calibrated(self) -> Callable[[float], Values]:
        return self.calibration.quantiles_of(self.data, (self.part.origins, self.part.outputs))


def _sorted_within(given: Numbers, low: float, below: float) -> list[float] | None:
    each = list(given) if isinstance(given, Iterable) else [] if given is None else [given]
    fit = all(isinstance(x, numbers.Real) and low <= float(x) < below for x in each)
    return sorted(set(map(float, each))) if fit else None
