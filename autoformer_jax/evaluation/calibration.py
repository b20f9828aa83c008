"""The one calibrator, through which every model's bands pass.

A model's forecast is read as a `Spread`: by its own quantiles, or else as normal with a deviation
that follows its context. From the median outwards, the stretch between two bands is then scaled
until the outer one holds its share of the held-out errors. For a model with no quantiles, that is
split conformal prediction.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from autoformer_jax.batch import Outputs
from autoformer_jax.data.marks import clock_of
from autoformer_jax.data.scaling import Values
from autoformer_jax.data.windows import ScaledPanel
from autoformer_jax.evaluation.metrics import (
    PRIOR_WINDOWS,
    SETTLED_WINDOWS,
    independent_windows,
    summed_changes,
)
from autoformer_jax.ops.quantiles import bracket, normal_scores, spans_median
from autoformer_jax.tables.frequency import DAY
from autoformer_jax.tables.panel import Indices

# Some windows' origins, and a model's scaled forecasts from them.
Part = tuple[Indices, Outputs]

# The percentages of the bands that are calibrated. The last stands for all but one in a thousand.
BANDS = np.array([0, 20, 40, 50, 60, 70, 80, 85, 90, 95, 98, 99, 100.0])
_HELD = BANDS.clip(max=99.9) / 100
# The normal score at the upper end of each, which is where an uncalibrated band ends.
OWN_SCORES = normal_scores(0.5 + _HELD / 2)
# The position of the band that sets the factor of each hour of the day.
MAIN_BAND = BANDS.tolist().index(80)
# An hour's factor draws on the hours around it, with weights of this deviation.
_NEARBY_HOURS = 1.25
# In an update, the earlier errors keep at least this share of their weight.
_LEAST_KEPT = 1 / 8


class Spread(NamedTuple):
    """Distributions around forecasts. Between two knots, and beyond the outermost, each is normal.

    Attributes:
        knots: ``[knots]`` normal scores, rising, of which one is 0.
        offsets: ``[knots, windows, horizon, targets]``, the quantiles there less the forecast.
    """

    knots: Values
    offsets: Values

    def at(self, score: float) -> Values:
        """Returns the offsets at a normal score."""
        below, share = bracket(self.knots, score)
        return np.asarray((1 - share) * self.offsets[below] + share * self.offsets[below + 1])

    def slope(self, side: int, band: int) -> Values:
        """Returns the deviation from one of `BANDS` to the next, below (-1) or above (1)."""
        inner, outer = OWN_SCORES[band : band + 2]
        return np.asarray(abs(self.at(side * outer) - self.at(side * inner)) / (outer - inner))


class _Outcomes(NamedTuple):
    """Forecasts whose outcome is known, after any logarithm.

    Attributes:
        origins: ``[windows]``.
        errors: ``[windows, horizon, targets]``, NaN where none counts.
        spread: The model's.
        unit: ``[windows, 1, targets]``, the size of a usual error.
    """

    origins: Indices
    errors: Values
    spread: Spread
    unit: Values

    def weighed(self, lower: Values, upper: Values) -> tuple[Values, Values, Values]:
        """Weighs the errors for a band with these widths below and above each forecast.

        An error weighs as much as the width on its side, up to 1 for a usual width. A factor on
        the band then minimises the pinball loss, and a side of no width, as below a median of no
        sales, has no say.

        Returns:
            The width on each error's side; the error's weight; and the mean of the weights of both
            sides, which is what it adds to the total, since errors count as symmetric.
        """
        counts, is_above = ~np.isnan(self.errors), self.errors > 0
        below, above = (np.where(counts, (x / self.unit).clip(max=1), 0) for x in (lower, upper))
        widths = np.where(is_above, upper, lower)
        return widths, np.where(is_above, above, below), (below + above) / 2

    def in_widths(self, lower: Values, upper: Values) -> tuple[Values, Values, Values]:
        """Does what `weighed` does, but gives each error as a multiple of its side's width."""
        widths, weights, chances = self.weighed(lower, upper)
        ratios = np.nan_to_num(abs(self.errors)) / np.where(weights > 0, widths, np.inf)
        return ratios, weights, chances


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Calibration:
    """How far a model's bands must reach. The default leaves the model's own as they are.

    Attributes:
        scores: ``[bands, horizon, targets]``, what takes the place of `OWN_SCORES`. A stored one
            may have a band at every half percent.
        hourly: ``[24]``, a factor on all bands at each hour of the day, if steps are shorter.
        usual_volatility: ``[targets]``, for a model that gives no band. Its deviation then grows
            with its context's volatility, as against this.
        windows: The count of held-out windows behind it.
    """

    scores: Values | None = None
    hourly: Values | None = None
    usual_volatility: Values | None = None
    windows: int = 0

    @classmethod
    def fit(cls, data: ScaledPanel, parts: Iterable[Part]) -> "Calibration":
        """Returns the calibration by a model's forecasts of held-out windows, in their order."""
        outcomes, usual = _measured(data, parts, None)
        independent = independent_windows(data.panel, outcomes.origins, data.shapes.horizon)
        own = None
        if usual is None:  # With few windows, a model's bands keep their own shape.
            own = cls(scores=OWN_SCORES[:, None, None] * _overall_factor(outcomes, independent))
        scores, main = _scores_for(outcomes, own, PRIOR_WINDOWS / independent)
        hourly = None
        if "day" in (data.config.calendar or ()) and not data.config.corpus:
            hourly = _hourly(outcomes, main, _hours(data, outcomes.origins))
            hourly **= independent / (independent + PRIOR_WINDOWS)
            errors = outcomes.errors / _at_hours(hourly, data, outcomes.origins)
            scores, _ = _scores_for(
                outcomes._replace(errors=errors), own, PRIOR_WINDOWS / independent
            )
        windows = len(outcomes.origins)
        return cls(scores=scores, hourly=hourly, usual_volatility=usual, windows=windows)

    def updated(
        self, data: ScaledPanel, parts: Iterable[Part], unseen: np.ndarray
    ) -> "Calibration":
        """Pools the errors on the ``unseen`` rows with its own, which make room for them."""
        (outcomes, _), horizon = _measured(data, parts, self), data.shapes.horizon
        is_new = unseen[outcomes.origins[:, None] + np.arange(horizon)][..., None]
        errors = outcomes.errors / _at_hours(self.hourly, data, outcomes.origins)
        outcomes = outcomes._replace(errors=np.where(is_new, errors, np.nan))
        new = independent_windows(data.panel, outcomes.origins, horizon, unseen)
        settled = float(np.clip(self.windows / horizon, 1, SETTLED_WINDOWS))
        scores, _ = _scores_for(outcomes, self, max(settled - new, _LEAST_KEPT * settled) / new)
        windows = max(self.windows, int(is_new.sum(axis=0).max()))
        return dataclasses.replace(self, scores=scores, windows=windows)

    def quantiles_of(self, data: ScaledPanel, part: Part) -> Callable[[float], Values]:
        """Returns the quantile function of some forecasts, in original units.

        It gives NaN for a model that has neither a band nor held-out errors.
        """
        (origins, outputs), usual = part, self.usual_volatility
        centre = data.transform.compress(data.unscale(outputs.forecast, origins))
        factors = _at_hours(self.hourly, data, origins)
        if usual is None:
            spread = _own_spread(data, part)
        else:
            spread = _normal(_unit(data, origins, _volatility(data, origins), usual))

        def reach(side: int, percent: float) -> Values:
            band = int(bracket(BANDS, percent)[0])
            beyond = self.score_at(percent) - self.score_at(BANDS[band])
            return (inner(side, BANDS[band]) if band else 0) + spread.slope(side, band) * beyond

        def quantile(level: float) -> Values:
            side, percent = 1 if level > 0.5 else -1, abs(200 * level - 100)
            return data.transform.expand(centre + side * factors * reach(side, round(percent, 9)))

        inner = functools.cache(reach)
        return quantile

    def score_at(self, percent: float) -> Values:
        """Returns the score at the end of a band. If calibrated, it rounds up to a half percent."""
        if self.scores is None or not percent:
            return normal_scores(0.5 + percent / 200)
        bands = BANDS if len(self.scores) == len(BANDS) else np.linspace(0, 100, len(self.scores))
        below, share = bracket(bands, np.ceil(2 * percent) / 2)
        return np.asarray((1 - share) * self.scores[below] + share * self.scores[below + 1])

    def is_thin(self, percent: float) -> bool:
        """Says whether a band rests on too few windows, with no band of the model's to lean on."""
        if self.scores is None or self.usual_volatility is None:
            return False
        return bool(self.windows < max(2 * self.scores.shape[1], 400 / (100 - percent)))


def _own_spread(data: ScaledPanel, part: Part) -> Spread:
    """Returns the spread of a model's quantiles. Those that cross are put in order."""
    origins, outputs = part
    if not spans_median(list(outputs.quantiles)):
        return _normal(np.full((1, 1, 1), np.nan))
    known = outputs.quantiles | {0.5: outputs.forecast}
    levels, quantiles = zip(*sorted(known.items()), strict=True)
    values = data.transform.compress(data.unscale(np.stack(quantiles), origins))
    middle = levels.index(0.5)
    offsets = np.sort(values, axis=0) - values[middle]
    offsets[:middle], offsets[middle:] = offsets[:middle].clip(max=0), offsets[middle:].clip(0)
    offsets[middle] = 0
    return Spread(normal_scores(levels), offsets)


def _normal(deviation: Values) -> Spread:
    return Spread(np.array([0.0, 1]), np.stack([0 * deviation, deviation]))


def _measured(
    data: ScaledPanel, parts: Iterable[Part], earlier: Calibration | None
) -> tuple[_Outcomes, Values | None]:
    """Returns the forecasts' errors, and the ``usual_volatility`` if the model gives no band."""
    found, spreads, compress = [], [], data.transform.compress
    for origins, outputs in parts:
        errors = compress(data.truth(origins)) - compress(data.unscale(outputs.forecast, origins))
        found.append((origins, errors, _volatility(data, origins)))
        if earlier.usual_volatility is None if earlier else spans_median(list(outputs.quantiles)):
            spreads.append(_own_spread(data, (origins, outputs)))
    origins, errors, volatility = map(np.concatenate, zip(*found, strict=True))
    usual = earlier.usual_volatility if earlier else None
    usual = np.maximum(volatility.mean(axis=(0, 1)), 1e-6) if usual is None else usual
    unit = _unit(data, origins, volatility, usual)
    # A band that never has any width is none.
    if not (spreads and (earlier or any(spread.offsets.any() for spread in spreads))):
        return _Outcomes(origins, errors, _normal(unit), unit), usual
    spread = Spread(spreads[0].knots, np.concatenate([x.offsets for x in spreads], axis=1))
    return _Outcomes(origins, errors, spread, unit), None


def _overall_factor(outcomes: _Outcomes, independent: float) -> Values:
    """Returns the factor that each target's main band needs over all steps, beyond mere chance."""
    ends = (abs(outcomes.spread.at(side * OWN_SCORES[MAIN_BAND])) for side in (-1, 1))
    ratios, weights, chances = (x.reshape(-1, x.shape[2]) for x in outcomes.in_widths(*ends))
    found = _exceeded_by((1 - _HELD[MAIN_BAND]) * chances.sum(axis=0), ratios, weights)
    logarithm, standard_error = np.log(np.where(found > 0, found, 1)), independent**-0.5
    return np.asarray(np.exp(logarithm - logarithm.clip(-standard_error, standard_error)))


def _scores_for(
    outcomes: _Outcomes, earlier: Calibration | None, weight: float
) -> tuple[Values, list[Values]]:
    """Fits one band after the other, from the median outwards.

    Args:
        outcomes: The errors.
        earlier: A calibration to pool them with. None: one error is added that is larger than all,
            as conformal prediction has it.
        weight: The earlier calibration's weight, as a multiple of the errors' total.

    Returns:
        `Calibration.scores`, and how far the main band then reaches below and above each forecast.
    """
    errors, shape = np.nan_to_num(abs(outcomes.errors)), outcomes.errors.shape[1:]
    scores, reach = [np.zeros(shape)], [np.zeros(()), np.zeros(())]
    for band, held in enumerate(_HELD[1:]):
        slopes = [outcomes.spread.slope(side, band) for side in (-1, 1)]
        slope, weights, chances = outcomes.weighed(*slopes)
        beyond = errors - np.where(outcomes.errors > 0, reach[1], reach[0])
        needed, total = scores[-1] + beyond / np.where(weights > 0, slope, np.inf), chances.sum(0)
        if earlier is None:
            found = _exceeded_by(((1 - held) * (total + 1) - 1).clip(0), needed, weights)
        else:
            old = np.where(total > 0, weight * total, 1)
            ends, left = _ranked((1 - held) * (total + old), needed, weights)
            # Near this band, the earlier errors are taken to be logistic. Unlike a sample of them,
            # that lets one new error move it a little either way.
            ratios = np.arctanh((1 - left / old).clip(0, 1 - 1e-12)) / np.arctanh(held)
            ends = np.maximum(ends, earlier.score_at(BANDS[band + 1]) * ratios)
            found = np.where(left > 0, ends, np.inf).min(axis=0)
        scores.append(np.maximum(found, scores[-1]))
        gap = scores[-1] - scores[-2]
        reach = [x + own * gap for x, own in zip(reach, slopes, strict=True)]
        if band < MAIN_BAND:
            main = reach
    return np.stack(scores).astype(np.float32), main  # A wide table has many to store.


def _ranked(allowed: Values, sizes: Values, weights: Values) -> tuple[Values, Values]:
    """Returns ``[count, ...]`` sizes from the largest to 0, and the allowed weight left at each."""
    # Sorting and gathering are several times as fast along the last axis of a contiguous array.
    sizes, weights = (np.ascontiguousarray(np.moveaxis(x, 0, -1)) for x in (sizes, weights))
    order, zero = np.argsort(-sizes), np.zeros((*sizes.shape[:-1], 1))
    ends = np.concatenate([np.take_along_axis(sizes, order, -1), zero], axis=-1)
    above = np.concatenate([zero, np.take_along_axis(weights, order, -1).cumsum(-1)], axis=-1)
    return np.moveaxis(ends, -1, 0), allowed - np.moveaxis(above, -1, 0)


def _exceeded_by(allowed: Values, sizes: Values, weights: Values) -> Values:
    """Returns the least of ``[count, ...]`` sizes that at most the ``allowed`` weight exceeds."""
    ends, left = _ranked(allowed, sizes, weights)
    return np.asarray(np.where(left > -1e-9, ends, np.inf).min(axis=0))


def _hourly(outcomes: _Outcomes, main: list[Values], hours: Values) -> Values:
    """Returns the factor that the ``main`` band needs at each hour of the day."""
    ratios, weights, chances = outcomes.in_widths(*main)
    hours, factors = np.broadcast_to(hours, ratios.shape), np.ones(24)
    for hour in range(24):
        distances = abs((hours - hour + 12) % 24 - 12) / _NEARBY_HOURS
        if (is_near := distances < 3).any():
            nearness = np.exp(-(distances[is_near] ** 2) / 2)
            allowed = (1 - _HELD[MAIN_BAND]) * nearness @ chances[is_near]
            factors[hour] = _exceeded_by(allowed, ratios[is_near], nearness * weights[is_near]) or 1
    return factors


def _hours(data: ScaledPanel, origins: Indices) -> Values:
    """Returns the time of day of each step, as ``[windows, horizon, 1]``."""
    rows = origins[:, None, None] + np.arange(data.shapes.horizon)[:, None]
    clock = clock_of(data.panel.frame.index[rows.ravel()])
    return np.asarray(clock % DAY * (24 / DAY), float).reshape(rows.shape)


def _at_hours(hourly: Values | None, data: ScaledPanel, origins: Indices) -> Values | float:
    if hourly is None:
        return 1.0
    return np.asarray(np.interp(_hours(data, origins), np.arange(24), hourly, period=24))


def _volatility(data: ScaledPanel, origins: Indices) -> Values:
    """Returns a context's mean change over a season, in deviations: ``[windows, 1, targets]``."""
    context, seasons = data.shapes.context, data.seasons(origins)
    lengths = np.minimum(origins - data.panel.starts[data.panel.series_of(origins)], context)
    lags, ages = np.where(2 * seasons <= lengths, seasons, 1), np.arange(context, 0, -1)
    past = data.transform.compress(data.filled_targets[(origins[:, None] - ages).clip(0)])
    past[ages > lengths[:, None]] = np.nan
    totals = np.empty((len(past), 1, past.shape[2]))
    for lag in np.unique(lags):
        totals[lags == lag] = summed_changes(past[lags == lag], lag)[0]
    return np.asarray(totals / (lengths - lags).clip(1)[:, None, None] / data.scales(origins)[1])


def _unit(data: ScaledPanel, origins: Indices, volatility: Values, usual: Values) -> Values:
    """Returns the size of a usual error. Half is fixed, so that a calm context leaves a band."""
    return data.scales(origins)[1] * (volatility + usual) / 2
