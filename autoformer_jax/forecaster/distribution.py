"""What may follow some windows, in original units: any quantile, any band, and the mean.

The mean of rare demand needs care. A model is judged on its deciles, which cannot tell a sale in 20
days from one in 500, and the history's own rate can. So where most of a mean lies in the tail above
them, the quantiles say when demand comes, and the history says how much.
"""

import dataclasses
import functools
import numbers
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from autoformer_jax.data.scaling import Values
from autoformer_jax.data.windows import ScaledPanel
from autoformer_jax.errors import UserError
from autoformer_jax.evaluation.calibration import Calibration
from autoformer_jax.evaluation.copula import LEVELS, MASSES
from autoformer_jax.evaluation.surprise import scores
from autoformer_jax.ops.quantiles import spans_median
from autoformer_jax.tables.panel import Indices
from autoformer_jax.training.prediction import Forecasts

Numbers = Iterable[float] | float | None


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
    def named_levels(self) -> dict[str, float]:
        """The level of each column that is a quantile."""
        ends = {"lo": -200, "hi": 200}
        bands = {f"{end}_{x:g}": 0.5 + x / side for x in self.levels for end, side in ends.items()}
        return {"forecast": 0.5} | bands | {f"q_{level:g}": level for level in self.quantiles}

    @property
    def count(self) -> int:
        """How many columns of numbers that makes."""
        return len(self.named_levels) + self.mean + 2 * self.parts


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

    @property
    def has_bands(self) -> bool:
        """Whether the model gives quantiles, or has been calibrated. Else all but one are NaN."""
        return bool(self.calibration.windows) or spans_median(list(self.part.outputs.quantiles))

    def require_bands(self) -> None:
        """Refuses a model that has none."""
        if not self.has_bands:
            raise UserError("This needs quantiles, and the model gives none until it is fitted.")

    def columns(self, requested: RequestedColumns) -> dict[str, Values]:
        """Returns the values of each column of a forecast."""
        columns = {name: self.quantile(level) for name, level in requested.named_levels.items()}
        forecast = columns["forecast"]
        if requested.mean:
            columns = {"forecast": forecast, "mean": self.mean()} | columns
        if requested.parts and self.data.config.parts == "model":
            trend = self.data.unscale(self.part.outputs.trend, self.part.origins)
            columns |= {"trend": trend, "seasonal": forecast - trend}
        return columns

    def quantile(self, level: float) -> Values:
        """Returns the quantile at a level between 0 and 1. That at 0.5 is the forecast."""
        values = self._forecast if level == 0.5 else self._calibrated(level)
        return self.bounded(values)

    def bounded(self, values: Values) -> Values:
        """Brings values within the bounds."""
        return values.clip(self.floors[:, None], self.data.config.limits[1])

    def after_lead(self, level: float) -> Values:
        """Returns `quantile` without the steps of the lead."""
        return self.quantile(level)[:, self.data.config.lead :]

    def band(self, percent: float) -> tuple[Values, Values]:
        """Returns the two ends of a central interval."""
        return self.quantile(0.5 - percent / 200), self.quantile(0.5 + percent / 200)

    def mean(self) -> Values:
        """Returns the expected value, which unlike the median adds up over steps and series."""
        body, tail = (self.table @ (MASSES * own) for own in (LEVELS <= TAIL, LEVELS > TAIL))
        low, high = self.quantile(1 - TAIL), self.quantile(TAIL)
        (history, keys), mean = self._history(), np.empty_like(low)
        for target in range(mean.shape[2]):
            own = np.s_[:, :, target]
            band = low[own], high[own]
            mean[own] = mean_of_demand(body[own], tail[own], band, history[own], keys)
        return self.bounded(mean)

    @functools.cached_property
    def table(self) -> Values:
        """``[windows, horizon, targets, LEVELS]``, the quantiles that stand for all."""
        return np.stack([self.quantile(level) for level in LEVELS], axis=-1)

    def table_with(self, mean: Values) -> Values:
        """Returns `table` with that mean. The tail takes up the difference, as far as it can."""
        body = np.minimum(self.table, self.quantile(TAIL)[..., None])
        tail = self.table - body
        in_body, in_tail = body @ MASSES, tail @ MASSES
        is_less = (mean < in_body) & (mean >= 0)
        of_body = np.divide(mean, in_body, out=np.ones_like(mean), where=is_less)
        of_tail = np.divide(mean - in_body, in_tail, out=np.ones_like(mean), where=in_tail > 0)
        table = of_body[..., None] * body + of_tail.clip(0)[..., None] * tail
        return np.asarray(table).clip(self.floors[:, None, :, None], self.data.config.limits[1])

    def surprise(self, actual: Values) -> Values:
        """Returns `evaluation.surprise.scores` for ``[windows, steps, targets]`` first steps.

        Calibration widens the outer bands for a failure among its rows, which would then hide it.
        So a model that has bands of its own is judged by those.
        """
        panel, (_, steps, targets) = self.data.panel, actual.shape
        values = panel.frame.to_numpy()[:, :targets]
        changes = abs(np.diff(values, axis=0, append=np.nan))
        least = np.fmin.reduceat(np.where(changes > 0, changes, np.nan), panel.starts)
        are_counts = panel.count_by_series(values > np.floor(values)) == 0
        least = np.where(np.isnan(least), are_counts, least)
        own = panel.series_of(self.part.origins)
        judge, seen = self, np.array(self.calibration.windows)
        if spans_median(list(self.part.outputs.quantiles)):
            judge = Distribution(self.data, self.part, Calibration(), self.floors)
            seen = panel.count_by_series(changes > 0)[own, None]
        moved = self.quantile(0.5) - judge.quantile(0.5)  # By the covariates that have a sign.
        return scores(
            actual, lambda x: (judge.quantile(x) + moved)[:, :steps], least[own, None], seen
        )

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


# The level at which the tail begins.
TAIL = 0.9
# A rate is a mean whose weights fade over one of so many rows. Of equals, the first is taken.
_SPANS: Values = np.array([4096.0, 1024, 256, 64, 16, 4])


def mean_of_demand(
    body: Values, tail: Values, band: tuple[Values, Values], history: Values, keys: Indices
) -> Values:
    """Returns the ``[series, horizon]`` means.

    Args:
        body: The part of each mean that the quantiles put below `TAIL`.
        tail: The part above.
        band: The first decile and the last.
        history: ``[series, context]``, with NaN for a gap.
        keys: ``[kinds, series, context + horizon]``. Rows with one key may share a rate.
    """
    count, ordered = (~np.isnan(history)).sum(axis=1, keepdims=True), np.sort(history)
    ranks = (np.array([1 - TAIL, TAIL]) * (count - 1)).astype(int)
    low, high = np.hsplit(np.take_along_axis(ordered, ranks, axis=1), 2)
    # The history's tail, less of it on a step whose last decile is lower than the history's.
    excess = np.nansum((history - high).clip(0), axis=1, keepdims=True) / count.clip(1)
    excess = excess * np.divide(band[1], high, out=np.ones_like(body), where=high > 0).clip(0, 1)
    # At most, the quantiles have missed all of that, and demand jumps to each decile just after the
    # one before, half a step sooner than they say.
    mean = body + tail
    most = mean + excess + (band[1] - band[0]) / 20
    # Demand is negative only now and then, as when goods are returned.
    is_rare = (tail + excess >= body) & (low >= 0) & (most > 0)
    if (own := is_rare.any(axis=1)).any():
        rate, most, is_rare = _rate(history[own], keys[:, own]), most[own], is_rare[own]
        allowed, asked = (x.sum(axis=1, where=is_rare, keepdims=True) for x in (rate, most * rate))
        # What the other steps have beyond their rate, such as a foreseen peak, is a part of it.
        allowed -= (mean[own] - rate).sum(axis=1, where=~is_rare, keepdims=True).clip(0)
        share = (rate * allowed / np.where(asked > 0, asked, 1)).clip(0, 1)
        mean[own] = np.where(is_rare, share * most, mean[own])
    return mean


def _rate(history: Values, keys: Indices) -> Values:
    """Returns the fading mean over the horizon whose keys and span best forecast the history."""
    context = history.shape[1]
    rows = np.pad(history, [(0, 0), (0, keys.shape[2] - context)], constant_values=np.nan)
    (overall,) = np.nan_to_num(_earlier_means(rows, 0 * keys[0], _SPANS[:1]))
    best, least = overall[:, context:], np.full((len(rows), 1), np.inf)
    for kind in keys:
        for means in _earlier_means(rows, kind, _SPANS):
            means = np.where(np.isnan(means), overall, means)
            error = np.nansum((means - rows) ** 2, axis=1, keepdims=True)
            best = np.where(error < least, means[:, context:], best)
            least = np.minimum(error, least)
    return np.asarray(best)


def _earlier_means(rows: Values, keys: Indices, spans: Values) -> list[Values]:
    """Returns, for each span, the fading mean of the earlier rows with each row's key, or NaN."""
    from scipy.signal import lfilter  # It is imported here because the import is slow.

    order, place = np.argsort(keys, kind="stable"), np.arange(rows.shape[1])
    rows, keys = np.take_along_axis(rows, order, 1), np.take_along_axis(keys, order, 1)
    firsts = np.maximum.accumulate(np.where(np.diff(keys, prepend=0) != 0, place, 0), axis=1)
    terms, found = np.stack([np.nan_to_num(rows), ~np.isnan(rows)]), []
    seen = terms[1].cumsum(axis=1) - terms[1]
    has_earlier = seen > np.take_along_axis(seen, firsts, 1)
    for fade in 1 - 1 / spans:
        sums = lfilter([0, 1], [1, -fade], terms)
        sums -= (fade**place)[place - firsts] * np.take_along_axis(sums, firsts[None], 2)
        means = np.divide(
            sums[0], sums[1], out=np.full(rows.shape, np.nan), where=has_earlier & (sums[1] > 0)
        )
        found.append(np.empty(rows.shape))
        np.put_along_axis(found[-1], order, means.clip(0), 1)
    return found
