"""Finds the latest break in a series' level or slope."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from autoformer_jax.data.periods import FEWEST_CYCLES, detrended, periods_of, regular
from autoformer_jax.data.scaling import Values

_MOST_ROWS, _MOST_BLOCKS, _MOST_BREAKS = 100_000, 200, 4
_MIN_SEGMENT = 4  # The unit is blocks.
# A break must raise twice the log likelihood by this times the log of the number of blocks.
_PENALTY = 6


@dataclasses.dataclass(frozen=True, kw_only=True)
class Change:
    """A change point between two linear trends, as `find_change` returns it.

    Attributes:
        time: The first step after the break. It is an index label for a pandas Series, and
            otherwise a position.
        rows_after: The number of steps from ``time`` to the end of the series.
        jump: The change of level at the break.
        slopes: The trend's rise per step, before and after the break.
    """

    time: Any
    rows_after: int
    jump: float
    slopes: tuple[float, float]


def find_change(values: ArrayLike) -> Change | None:
    """Finds the latest break in the level or the slope of one series.

    The periodic part is removed, and the last 100,000 steps are reduced to the medians of 200
    blocks. Binary segmentation fits lines to those medians, and the last break between them is
    then refined to a single row. Gaps are skipped. A break in the last 1% of the values may not be
    detected yet.

    Args:
        values: Evenly spaced values in time order, with NaN for a gap. A pandas Series that is
            indexed by dates may be in any order and may lack rows.

    Returns:
        The latest break, or None if there is none.

    Example:
        >>> import numpy as np
        >>> import autoformer_jax as af
        >>> values = np.random.RandomState(0).normal(0, 0.1, 400)
        >>> values[300:] += 5
        >>> change = af.find_change(values)
        >>> int(change.time), change.rows_after, round(change.jump)
        (300, 100, 5)
    """
    return change_of(regular(values)[0])


def change_of(series: pd.Series) -> Change | None:
    """Does the work of `find_change` on a series that has a value or NaN at every step."""
    series = series.iloc[-_MOST_ROWS:]
    raw = series.to_numpy(float)
    if detrended(raw) is None:
        return None
    steps = np.flatnonzero(~np.isnan(raw))
    size = -(-len(steps) // _MOST_BLOCKS)
    steps = steps[len(steps) % size :]
    adjusted = _without_periods(raw, series.index)[steps]
    scaled = (adjusted - adjusted.mean()) / np.nanstd(raw)
    times, blocks = (np.median(x.reshape(-1, size), axis=1) for x in (steps / len(raw), scaled))
    *earlier, last, _ = [0, *_breaks(times, blocks)]
    if not last:
        return None

    # A jump inside a block can be reported as two breaks, one minimal segment apart.
    start = max((b + 1 for b in earlier if 0 < b < last - _MIN_SEGMENT - 1), default=0)
    steps, adjusted = steps[start * size :], adjusted[start * size :]
    near = np.abs(np.arange(len(steps)) / size - (last - start)) <= _MIN_SEGMENT + 2
    row = _best_split(steps, adjusted, near)
    before, after = (np.polyfit(steps[p], adjusted[p], 1) for p in (slice(row), slice(row, None)))
    return Change(
        time=series.index[steps[row]],
        rows_after=int(len(raw) - steps[row]),
        jump=float(np.polyval(after - before, steps[row])),
        slopes=(float(before[0]), float(after[0])),
    )


def _best_split(steps: np.ndarray, values: Values, allowed: np.ndarray) -> int:
    """Returns the allowed row at which starting a second line lowers the squared error most."""

    def explained(x: Values, y: Values) -> Values:
        """Returns, for each n, the sum of squares that a line through the first n rows explains."""
        count, x = np.arange(1, len(x) + 1), x - x[0]
        sum_x, sum_y = x.cumsum(), y.cumsum()
        product = (x * y).cumsum() - sum_x * sum_y / count
        spread = (x * x).cumsum() - sum_x**2 / count
        return np.asarray(sum_y**2 / count + product**2 / np.maximum(spread, 1e-9))

    x, y = steps.astype(float), values - values.mean()
    rows = np.flatnonzero(allowed)
    rows = rows[(rows >= 2) & (rows <= len(x) - 2)]
    return int(rows[(explained(x, y)[rows - 1] + explained(x[::-1], y[::-1])[::-1][rows]).argmax()])


def _without_periods(values: Values, index: pd.Index) -> Values:
    """Subtracts sinusoids at the five strongest periods, their first harmonics, and the weekdays.

    A weekend has edges that sinusoids do not follow, so each weekday of a dated series has a level.
    All are fitted to the first differences, which a break or a wandering trend hardly affects.
    """
    steps, diffs = np.arange(len(values)), np.diff(values)
    frequencies = [k / period for period in periods_of(values)["period"][:5] for k in (1, 2, 3)]
    angles = 2 * np.pi * np.outer(steps, frequencies)
    waves, known = np.hstack([np.sin(angles), np.cos(angles)]), ~np.isnan(diffs)
    if isinstance(index, pd.DatetimeIndex) and (index[-1] - index[0]).days >= 7 * FEWEST_CYCLES:
        waves = np.hstack([waves, np.eye(7)[index.day_of_week]])
    design = np.column_stack([np.diff(waves, axis=0), np.ones(len(diffs))])
    design, diffs = design[known], diffs[known]
    errors = np.abs(diffs - design @ np.linalg.lstsq(design, diffs, 1e-6)[0])
    rest = errors.argsort()[:-1]  # The largest may be the break's own jump.
    return np.asarray(values - waves @ np.linalg.lstsq(design[rest], diffs[rest], 1e-6)[0][:-1])


def _breaks(steps: Values, blocks: Values) -> list[int]:
    """Returns the end of each linear segment, for the number of segments that scores best."""

    def criterion(ends: list[int]) -> float:
        """Returns a penalised score of the fit, where lower is better.

        It counts only the part of each residual that the previous one does not predict, so that the
        drift of a random walk is not taken for a break.
        """
        segments = [slice(*pair) for pair in itertools.pairwise([0, *ends])]
        fits = [np.polyval(np.polyfit(steps[p], blocks[p], 1), steps[p]) for p in segments]
        residual = blocks - np.concatenate(fits)
        ar1 = np.clip(residual[1:] @ residual[:-1] / (residual @ residual + 1e-30), 0, 1)
        variance = np.square(residual[1:] - ar1 * residual[:-1]).mean() + 1e-12
        return float(len(blocks) * np.log(variance) + _PENALTY * np.log(len(blocks)) * len(ends))

    most = min(_MOST_BREAKS, len(blocks) // (3 * _MIN_SEGMENT))
    return min(itertools.islice(_segmentations(steps, blocks), most + 1), key=criterion)


def _segmentations(steps: Values, blocks: Values) -> Iterator[list[int]]:
    """Yields the ends of one segment, then of two, and so on, by binary segmentation.

    Each new break is the one that lowers the squared error of the segments' lines most.
    """

    @functools.cache
    def error(start: int, end: int) -> float:
        design = np.column_stack([steps[start:end], np.ones(end - start)])
        return float(np.linalg.lstsq(design, blocks[start:end])[1].sum())

    ends = [len(blocks)]
    while True:
        yield ends
        gains = [
            (error(start, end) - error(start, split) - error(split, end), split)
            for start, end in itertools.pairwise([0, *ends])
            for split in range(start + _MIN_SEGMENT, end - _MIN_SEGMENT + 1)
        ]
        if not gains:
            return
        ends = sorted([*ends, max(gains)[1]])
