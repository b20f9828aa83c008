"""Finds the periods of a whole series, or those that a table's series share, in the spectrum."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from autoformer_jax.data.scaling import Values
from autoformer_jax.errors import UserError
from autoformer_jax.tables.config import TableConfig
from autoformer_jax.tables.panel import Indices, Panel
from autoformer_jax.tables.reader import read_series

# This is the probability that noise alone gives a peak anywhere in the spectrum.
_FALSE_ALARM = 0.01
FEWEST_CYCLES = 3
# The background is the median within 25% of a frequency, or this many bins on each side if more.
_FEWEST_NEIGHBOURS = 25
_KNOTS = 200


@dataclasses.dataclass(frozen=True)
class Peak:
    """A peak in a spectrum.

    Attributes:
        cycles: Its frequency, as the number of cycles in the whole series. It may be fractional.
        power: Its power above the background.
    """

    cycles: float
    power: float


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Spectrum:
    """A power spectrum. Index ``k`` of each array is the frequency of ``k`` cycles in the series.

    Attributes:
        power: The periodogram under a Hann taper, which keeps a trend from leaking far.
        background: The power that noise alone would give.
        threshold: The power that noise alone is unlikely to exceed at any frequency.
    """

    power: Values
    background: Values
    threshold: Values

    @classmethod
    def of(cls, values: Values) -> "Spectrum":
        """Computes the spectrum of values that are detrended and not constant."""
        power = np.abs(np.fft.rfft(values * np.hanning(len(values)))) ** 2
        power += 1e-14 * power.max()
        shape = _noise_shape(power, len(values))
        bins = np.arange(len(power))
        knots = np.unique(np.geomspace(1, bins[-1], _KNOTS).astype(int))
        radius = np.maximum(knots // 4, _FEWEST_NEIGHBOURS)
        bands = [slice(max(k - r, 1), k + r + 1) for k, r in zip(knots, radius, strict=True)]
        bands = [slice(b.start, b.stop, max((b.stop - b.start) // 2000, 1)) for b in bands]
        ratios = [power[band] / shape[band] for band in bands]
        # The power of noise is exponentially distributed, and its median is robust to peaks.
        background = shape * np.interp(bins, knots, [np.median(r) / np.log(2) for r in ratios])
        # The background is as uncertain as the mean of a third as many independent bins.
        samples = np.interp(bins, knots, [len(r) / 3 for r in ratios])
        factor = samples * np.expm1(np.log(len(power) / _FALSE_ALARM) / samples)
        return cls(power=power, background=background, threshold=factor * background)

    def peaks(self, limit: int) -> list[Peak]:
        """Returns the ``limit`` highest peaks, ordered from the longest period to the shortest.

        A peak absorbs any lower one within 2% of its frequency, or within two bins.
        """
        power = np.append(self.power, self.power[-2])  # The spectrum is symmetric about its end.
        is_maximum = (power[1:-1] >= power[:-2]) & (power[1:-1] >= power[2:])
        bins = np.flatnonzero(is_maximum & (self.power > self.threshold)[1:]) + 1
        bins = bins[bins >= FEWEST_CYCLES]
        found: list[Peak] = []
        while len(bins) and len(found) < limit:
            best = bins[power[bins].argmax()]
            radius = max(best // 50, 2)
            near = slice(best - radius, best + radius + 1)
            # Under this taper the log power near a peak is nearly a parabola.
            before, at, after = np.log(power[best - 1 : best + 2])
            offset = (after - before) / (2 * (2 * at - before - after) + 1e-12)
            excess = max((self.power[near] - self.background[near]).sum(), power[best] / 2)
            found.append(Peak(best + offset, excess))
            bins = bins[np.abs(bins - best) > radius]
        return sorted(found, key=lambda peak: peak.cycles)


def _noise_shape(power: Values, length: int) -> Values:
    """Returns the spectrum of the best-fitting mix of white noise and a random walk, unscaled.

    A running median alone cannot follow a random walk's steep rise towards the longest periods.
    """
    bins = np.arange(len(power)).clip(1)
    walk = 1 / np.sin(np.pi * bins / length) ** 2
    sample = np.unique(np.geomspace(2, bins[-1], 5 * _KNOTS).astype(int))
    floors = np.geomspace(0.01, 10 * walk[1], 40)
    misfits = np.log(power[sample] / (walk[sample] + floors[:, None]))
    misfits = np.abs(misfits - np.median(misfits, axis=1, keepdims=True)).mean(axis=1)
    return np.asarray(walk + floors[misfits.argmin()])


FEWEST_VALUES = 24
# Two periods count as the same if their relative difference is within this.
TOLERANCE = 0.02
_MIN_STRENGTH = 0.005
_MOST_PEAKS, _MOST_WAVES = 200, 20
_MOST_COLUMNS = 16
_COLUMNS = ["period", "strength", "autocorrelation"]


def find_periods(values: ArrayLike) -> pd.DataFrame:
    """Finds the periods of one series.

    A period is a peak in the spectrum of the detrended series that neither noise nor a random walk
    would produce, and that repeats at least three times. A multiple of a period has no peak of its
    own, so it is not listed. The harmonics of a wave that is not a sine count towards that wave's
    period.

    Args:
        values: Evenly spaced values in time order, with NaN for a gap. A pandas Series that is
            indexed by dates may be in any order and may lack rows.

    Returns:
        A row for each period, strongest first, or an empty frame if there is none. ``period`` is
        its length in steps. ``strength`` is its share of the detrended variance.
        ``autocorrelation`` is measured at that lag, after subtracting the moving average over that
        period. If the series has dates, ``duration`` is the period as a time span.

    Example:
        >>> import numpy as np
        >>> import autoformer_jax as af
        >>> noise = np.random.RandomState(0).normal(0, 0.3, 480)
        >>> values = np.sin(2 * np.pi * np.arange(480) / 24) + noise
        >>> af.find_periods(values)["period"].tolist()
        [24.0]
    """
    series, step = regular(values)
    return with_durations(periods_of(np.asarray(series, float)), step)


def regular(values: ArrayLike) -> tuple[pd.Series, float | None]:
    """Returns one series with a value or NaN at every step, and the length of a step.

    The length is in microseconds, or None if the series has no dates.
    """
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    try:
        numbers = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise UserError(f"The values are not all numbers: {error}.") from error
    if sum(size > 1 for size in numbers.shape) > 1:
        raise UserError(f"The values have the shape {numbers.shape}. Give one series.")
    if np.isinf(numbers).any() or np.isnan(numbers).all():
        raise UserError("The series has no values, or infinite ones. Write NaN for a gap.")
    index = values.index if isinstance(values, pd.Series) else None
    if not isinstance(index, pd.DatetimeIndex) or len(index) < 2:
        return pd.Series(numbers.ravel(), index), None
    _, panel = read_series(pd.DataFrame({"time": index, "value": numbers}), TableConfig())
    return panel.frame.iloc[:, 0], panel.frequency.length


def with_durations(periods: pd.DataFrame, step: float | None) -> pd.DataFrame:
    """Adds the ``duration`` column, if the length of a step in microseconds is known."""
    if step is None:
        return periods
    duration = pd.to_timedelta(periods["period"] * step, unit="us")
    return periods.assign(duration=duration.dt.round("s" if step >= 1e6 else "us"))


def detrended(values: Values) -> Values | None:
    """Interpolates the gaps, rescales the values and subtracts their least-squares line.

    Returns None if the series is too short, or is only a straight line.
    """
    known = np.flatnonzero(~np.isnan(values))
    if len(known) < FEWEST_VALUES:
        return None
    values = np.interp(np.arange(known[0], known[-1] + 1), known, values[known])
    values = values / (np.abs(values).max() or 1)
    steps = np.linspace(-1, 1, len(values))
    residual = values - values.mean() - steps * (steps @ values) / (steps @ steps)
    return residual if residual.std() > 1e-10 else None


def periods_of(values: Values) -> pd.DataFrame:
    """Does the work of `find_periods` on an array that has a value or NaN at every step."""
    residual = detrended(values)
    return _ranked_rows([]) if residual is None else _periods_in(residual, values)


def shared_periods(columns: Mapping[str, pd.Series]) -> pd.DataFrame:
    """Returns the periods that at least half of the columns have, with their average statistics.

    Columns that are too short, or only a straight line, are not counted.
    """
    arrays = (series.to_numpy(float) for series in columns.values())
    found = [_periods_in(residual, x) for x in arrays if (residual := detrended(x)) is not None]
    if not found:
        return _ranked_rows([])
    pooled = pd.concat(found, keys=range(len(found)), names=["column"]).sort_values("period")
    starts_group = pooled["period"].diff() > TOLERANCE * pooled["period"]
    groups = pooled.reset_index("column").groupby(starts_group.cumsum().to_numpy())
    stats = groups.agg({"period": "median", "strength": "sum", "autocorrelation": "mean"})
    stats["strength"] /= len(found)
    return _ranked(stats[2 * groups["column"].nunique() >= len(found)])


def sampled_columns(panel: Panel, targets: tuple[int, ...], ends: Indices) -> dict[str, pd.Series]:
    """Returns up to 16 evenly spread columns by name, each one target of one series.

    ``targets`` are positions of columns in the panel. Each series stops before its row in ``ends``.
    """
    count, columns = len(ends) * len(targets), {}
    for position in np.unique(np.linspace(0, count - 1, _MOST_COLUMNS).astype(int)):
        series, target = divmod(int(position), len(targets))
        rows = panel.frame.iloc[panel.starts[series] : ends[series], targets[target]]
        suffix = "" if panel.ids is None else f" of {panel.describe(series)}"
        columns[f"{rows.name!r}{suffix}"] = rows
    return columns


def describe_periods(periods: pd.DataFrame) -> str:
    """Formats a table of periods for a report."""
    if periods.empty:
        return "No period was found."
    formats = dict(zip(_COLUMNS, ("{:g}".format, "{:.1%}".format, "{:.2f}".format), strict=True))
    return periods.to_string(index=False, formatters=dict(formats.items()))


def without_average(values: Values, window: int) -> Values:
    """Subtracts the centred moving average, keeping only the steps where its window is complete."""
    sums = np.append(0, values.cumsum())
    average = (sums[window:] - sums[:-window]) / window
    return np.asarray(values[window // 2 :][: len(average)] - average)


def _periods_in(residual: Values, values: Values) -> pd.DataFrame:
    """Returns the table of periods, given ``residual = detrended(values)``."""
    known = np.flatnonzero(~np.isnan(values))
    residual = _with_waves_in_gaps(residual, known - known[0])
    spectrum, rows = Spectrum.of(residual), []
    if peaks := spectrum.peaks(_MOST_PEAKS):
        total = spectrum.power[int(peaks[0].cycles / 2) :].sum()  # Slower variation is trend.
        for peak in _fundamentals(peaks):
            if peak.power >= _MIN_STRENGTH * total:
                period = _rounded(len(residual) / peak.cycles, peak.cycles)
                strength = min(peak.power / total, 1)
                rows.append((period, strength, _autocorrelation(residual, round(period))))
    return _ranked_rows(rows)


def _with_waves_in_gaps(filled: Values, known: Indices) -> Values:
    """Refills the linearly interpolated gaps with the sinusoids that fit the observed values.

    A straight line across a gap interrupts a wave, which puts false peaks beside the true one.
    """
    if len(known) > 0.99 * len(filled):
        return filled
    steps, waves, residual = np.arange(len(filled)), np.zeros(len(filled)), filled[known]
    for peak in sorted(Spectrum.of(filled).peaks(_MOST_WAVES), key=lambda peak: -peak.power):
        angles = 2 * np.pi * peak.cycles * steps / len(steps)
        pair = np.column_stack([np.sin(angles), np.cos(angles)])
        wave = pair @ np.linalg.lstsq(pair[known], residual, 1e-3)[0]
        waves, residual = waves + wave, residual - wave[known]
    return np.asarray(waves + np.interp(steps, known, residual))


def _fundamentals(peaks: list[Peak]) -> Iterator[Peak]:
    """Yields the peaks, with each run of three or more weaker harmonics merged into its base peak.

    Such a run is the shape of one wave. One or two harmonics may be separate waves, and are kept.
    """
    while peaks:
        first, *peaks = peaks
        harmonics, last, cycles = [], 1, first.cycles
        for peak in peaks:
            number = round(peak.cycles / cycles)
            fits = abs(peak.cycles - number * cycles) < max(0.5, 0.002 * peak.cycles)
            if fits and last < number <= last + 4 and peak.power < 1.5 * first.power:
                harmonics.append(peak)
                last, cycles = number, peak.cycles / number
        if len(harmonics) < 3:
            harmonics, cycles = [], first.cycles
        peaks = [peak for peak in peaks if peak not in harmonics]
        yield Peak(cycles, first.power + sum(peak.power for peak in harmonics))


def _rounded(period: float, cycles: float) -> float:
    """Rounds a period to whole steps if the series is too short to resolve the difference."""
    whole = abs(period - round(period)) < 0.25 * period / cycles
    return float(round(period) if whole else round(period, 2))


def _autocorrelation(values: Values, lag: int) -> float:
    """Returns the autocorrelation at ``lag``, after subtracting the moving average over it."""
    residual = without_average(values, lag)
    early, late = residual[:-lag], residual[lag:]
    return float(early @ late / (np.linalg.norm(early) * np.linalg.norm(late) + 1e-300))


def _ranked_rows(rows: list[tuple[float, float, float]]) -> pd.DataFrame:
    return _ranked(pd.DataFrame(rows, columns=_COLUMNS, dtype=float))


def _ranked(periods: pd.DataFrame) -> pd.DataFrame:
    return periods.sort_values("strength", ascending=False, ignore_index=True)
