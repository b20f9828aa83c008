"""Finds the periods of a series, or those that a table's series share."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from autoformer_jax.data.spectrum import Peak, Spectrum
from autoformer_jax.data.transforms import Values
from autoformer_jax.errors import UserError
from autoformer_jax.tables.config import TableConfig
from autoformer_jax.tables.panel import Indices, Panel
from autoformer_jax.tables.reader import read_series

FEWEST_VALUES = 24
# Periods this close, as a share, are one.
TOLERANCE = 0.02
_WEAKEST = 0.005
_MOST_PEAKS, _MOST_WAVES = 200, 20
_MOST_COLUMNS = 16
_COLUMNS = ["period", "strength", "autocorrelation"]


def find_periods(values: ArrayLike) -> pd.DataFrame:
    """The periods of one series, strongest first. The frame is empty if there is none.

    A period is a peak of the detrended series' spectrum that noise or a random walk would not
    give, and that repeats three times or more. So a mere multiple of a period is none. A wave
    that is no sine has a comb of harmonics, which count towards its period.

    Args:
        values: Evenly spaced and in order, with NaN for a gap. A pandas Series that is indexed by
            dates may be in any order and lack rows.

    Returns:
        ``period``, in steps; ``strength``, its share of the variance without the trend;
        ``autocorrelation``, of the series less its moving average over that period, at that lag;
        and where there are dates, ``duration``.
    """
    series, step = regular(values)
    return with_durations(periods_of(np.asarray(series, float)), step)


def regular(values: ArrayLike) -> tuple[pd.Series, float | None]:
    """One series with a value or NaN at every step, and the step's microseconds if it is dated."""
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
    _, grid = read_series(pd.DataFrame({"time": index, "value": numbers}), TableConfig())
    return grid.panel.frame.iloc[:, 0], grid.frequency.length


def with_durations(periods: pd.DataFrame, step: float | None) -> pd.DataFrame:
    if step is None:
        return periods
    duration = pd.to_timedelta(periods["period"] * step, unit="us")
    return periods.assign(duration=duration.dt.round("s" if step >= 1e6 else "us"))


def detrended(values: Values) -> Values | None:
    """Less its straight line, with gaps bridged. None if it is too short, or no more than that."""
    known = np.flatnonzero(~np.isnan(values))
    if len(known) < FEWEST_VALUES:
        return None
    values = np.interp(np.arange(known[0], known[-1] + 1), known, values[known])
    values = values / (np.abs(values).max() or 1)
    steps = np.linspace(-1, 1, len(values))
    rest = values - values.mean() - steps * (steps @ values) / (steps @ steps)
    return rest if rest.std() > 1e-10 else None


def periods_of(values: Values) -> pd.DataFrame:
    """`find_periods`, of an array."""
    rest = detrended(values)
    return _ranked_rows([]) if rest is None else _periods_in(rest, values)


def shared_periods(columns: Mapping[str, pd.Series]) -> pd.DataFrame:
    """Those that half or more have, of the columns that could have any, with their mean figures."""
    arrays = (series.to_numpy(float) for series in columns.values())
    found = [_periods_in(rest, x) for x in arrays if (rest := detrended(x)) is not None]
    if not found:
        return _ranked_rows([])
    every = pd.concat(found, keys=range(len(found)), names=["column"]).sort_values("period")
    apart = every["period"].diff() > TOLERANCE * every["period"]
    groups = every.reset_index("column").groupby(apart.cumsum().to_numpy())
    figures = groups.agg({"period": "median", "strength": "sum", "autocorrelation": "mean"})
    figures["strength"] /= len(found)
    return _ranked(figures[2 * groups["column"].nunique() >= len(found)])


def sampled_columns(panel: Panel, targets: tuple[int, ...], ends: Indices) -> dict[str, pd.Series]:
    """By name, up to 16 series and targets, spread evenly, each with its rows before ``ends``."""
    count, columns = len(ends) * len(targets), {}
    for place in np.unique(np.linspace(0, count - 1, _MOST_COLUMNS).astype(int)):
        series, target = divmod(int(place), len(targets))
        rows = panel.frame.iloc[panel.starts[series] : ends[series], targets[target]]
        owner = f" of {panel.describe(series)}" * (panel.ids is not None)
        columns[f"{rows.name!r}{owner}"] = rows
    return columns


def describe_periods(periods: pd.DataFrame) -> str:
    if periods.empty:
        return "No period was found."
    formats = dict(zip(_COLUMNS, ("{:g}".format, "{:.1%}".format, "{:.2f}".format), strict=True))
    return periods.to_string(index=False, formatters=dict(formats.items()))


def without_average(values: Values, window: int) -> Values:
    """Less the centred moving average, for the steps at which that is whole."""
    sums = np.append(0, values.cumsum())
    average = (sums[window:] - sums[:-window]) / window
    return np.asarray(values[window // 2 :][: len(average)] - average)


def _periods_in(rest: Values, values: Values) -> pd.DataFrame:
    """Of ``rest``, which is ``detrended(values)``."""
    known = np.flatnonzero(~np.isnan(values))
    rest = _with_waves_in_gaps(rest, known - known[0])
    spectrum, rows = Spectrum.of(rest), []
    if peaks := spectrum.peaks(_MOST_PEAKS):
        total = spectrum.power[int(peaks[0].cycles / 2) :].sum()  # What is slower is trend.
        for peak in _fundamentals(peaks):
            if peak.power >= _WEAKEST * total:
                period = _rounded(len(rest) / peak.cycles, peak.cycles)
                rows.append((period, min(peak.power / total, 1), _repeats(rest, round(period))))
    return _ranked_rows(rows)


def _with_waves_in_gaps(bridged: Values, known: Indices) -> Values:
    """A straight bridge interrupts a wave, and so would put false peaks beside the true one."""
    if len(known) > 0.99 * len(bridged):
        return bridged
    steps, waves, rest = np.arange(len(bridged)), np.zeros(len(bridged)), bridged[known]
    for peak in sorted(Spectrum.of(bridged).peaks(_MOST_WAVES), key=lambda peak: -peak.power):
        angles = 2 * np.pi * peak.cycles * steps / len(steps)
        pair = np.column_stack([np.sin(angles), np.cos(angles)])
        wave = pair @ np.linalg.lstsq(pair[known], rest, 1e-3)[0]
        waves, rest = waves + wave, rest - wave[known]
    return np.asarray(waves + np.interp(steps, known, rest))


def _fundamentals(peaks: list[Peak]) -> Iterator[Peak]:
    """Three weaker harmonics or more are one wave's shape. Fewer may be waves of their own."""
    while peaks:
        first, *peaks = peaks
        comb, last, cycles = [], 1, first.cycles
        for peak in peaks:
            number = round(peak.cycles / cycles)
            fits = abs(peak.cycles - number * cycles) < max(0.5, 0.002 * peak.cycles)
            if fits and last < number <= last + 4 and peak.power < 1.5 * first.power:
                comb.append(peak)
                last, cycles = number, peak.cycles / number
        comb = comb if len(comb) >= 3 else []
        peaks = [peak for peak in peaks if peak not in comb]
        yield Peak(cycles if comb else first.cycles, first.power + sum(p.power for p in comb))


def _rounded(period: float, cycles: float) -> float:
    """To whole steps, if the series is too short to tell the difference."""
    whole = abs(period - round(period)) < 0.25 * period / cycles
    return float(round(period) if whole else round(period, 2))


def _repeats(values: Values, lag: int) -> float:
    rest = without_average(values, lag)
    early, late = rest[:-lag], rest[lag:]
    return float(early @ late / (np.linalg.norm(early) * np.linalg.norm(late) + 1e-300))


def _ranked_rows(rows: list[tuple[float, float, float]]) -> pd.DataFrame:
    return _ranked(pd.DataFrame(rows, columns=_COLUMNS, dtype=float))


def _ranked(periods: pd.DataFrame) -> pd.DataFrame:
    return periods.sort_values("strength", ascending=False, ignore_index=True)
