"""Finds the latest break in a series' level or slope."""

import dataclasses
import itertools
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from autoformer_jax.data.periods import detrended, periods_of, regular
from autoformer_jax.data.transforms import Values

_MOST_ROWS, _MOST_BLOCKS, _MOST_BREAKS = 100_000, 200, 4
_SHORTEST_PIECE = 4  # In blocks.
# What a break must gain in twice the log likelihood, over the logarithm of the count of blocks.
_PENALTY = 6


@dataclasses.dataclass(frozen=True, kw_only=True)
class Change:
    """A break between two straight trends.

    Attributes:
        time: The first step after it: its label in a pandas Series, else its position.
        rows_after: The steps from there to the end.
        jump: The change of level there.
        slopes: The trend's rise in a step, before and after.
    """

    time: Any
    rows_after: int
    jump: float
    slopes: tuple[float, float]


def find_change(values: ArrayLike) -> Change | None:
    """The latest break in the level or the slope of one series. None if it has none.

    The series' periods are taken out, and `ruptures` fits straight pieces to the medians of 200
    blocks of its last 100,000 steps. The last break between pieces is then placed row by row. Gaps
    are skipped. A break in the last 1% of the values may not be seen yet.

    Args:
        values: As for `find_periods`.
    """
    return change_of(regular(values)[0])


def change_of(series: pd.Series) -> Change | None:
    """`find_change`, of a series that has a value or NaN at every step."""
    series = series.iloc[-_MOST_ROWS:]
    raw = series.to_numpy(float)
    if detrended(raw) is None:
        return None
    steps = np.flatnonzero(~np.isnan(raw))
    size = -(-len(steps) // _MOST_BLOCKS)
    steps = steps[len(steps) % size :]
    rest = _without_periods(raw)[steps]
    scaled = (rest - rest.mean()) / np.nanstd(raw)
    times, blocks = (np.median(x.reshape(-1, size), axis=1) for x in (steps / len(raw), scaled))
    *earlier, last, _ = [0, *_breaks(times, blocks)]
    if not last:
        return None

    # A jump within a block can be given two borders, a shortest piece apart.
    start = max((b + 1 for b in earlier if 0 < b < last - _SHORTEST_PIECE - 1), default=0)
    steps, rest = steps[start * size :], rest[start * size :]
    near = np.abs(np.arange(len(steps)) / size - (last - start)) <= _SHORTEST_PIECE + 2
    row = _best_split(steps, rest, near)
    before, after = (np.polyfit(steps[p], rest[p], 1) for p in (slice(row), slice(row, None)))
    return Change(
        time=series.index[steps[row]],
        rows_after=int(len(raw) - steps[row]),
        jump=float(np.polyval(after - before, steps[row])),
        slopes=(float(before[0]), float(after[0])),
    )


def _best_split(steps: np.ndarray, values: Values, allowed: np.ndarray) -> int:
    """The allowed row from which a second straight line lowers the squared error most."""

    def explained(x: Values, y: Values) -> Values:
        """By a line through the first rows, for each count of them."""
        count, x = np.arange(1, len(x) + 1), x - x[0]
        sum_x, sum_y = x.cumsum(), y.cumsum()
        product = (x * y).cumsum() - sum_x * sum_y / count
        spread = (x * x).cumsum() - sum_x**2 / count
        return np.asarray(sum_y**2 / count + product**2 / np.maximum(spread, 1e-9))

    x, y = steps.astype(float), values - values.mean()
    rows = np.flatnonzero(allowed)
    rows = rows[(rows >= 2) & (rows <= len(x) - 2)]
    return int(rows[(explained(x, y)[rows - 1] + explained(x[::-1], y[::-1])[::-1][rows]).argmax()])


def _without_periods(values: Values) -> Values:
    """Fitted to the changes from step to step, which a break or a wandering trend hardly moves."""
    steps, changes = np.arange(len(values)), np.diff(values)
    rates = [k / period for period in periods_of(values)["period"][:5] for k in (1, 2, 3)]
    angles = 2 * np.pi * np.outer(steps, rates)
    waves, known = np.hstack([np.sin(angles), np.cos(angles)]), ~np.isnan(changes)
    design = np.column_stack([np.diff(waves, axis=0), np.ones(len(changes))])
    return np.asarray(values - waves @ np.linalg.lstsq(design[known], changes[known], 1e-6)[0][:-1])


def _breaks(steps: Values, blocks: Values) -> list[int]:
    """The ends of the pieces, for the number of them that pays."""
    import ruptures  # Not at the top: importing it is slow.

    search = ruptures.Binseg(model="linear", min_size=_SHORTEST_PIECE, jump=1)
    search.fit(np.column_stack([blocks, steps, np.ones_like(steps)]))

    def criterion(ends: list[int]) -> float:
        """By what the last residual cannot predict, so that a random walk's wandering is none."""
        pieces = [slice(*pair) for pair in itertools.pairwise([0, *ends])]
        fits = [np.polyval(np.polyfit(steps[p], blocks[p], 1), steps[p]) for p in pieces]
        residual = blocks - np.concatenate(fits)
        memory = np.clip(residual[1:] @ residual[:-1] / (residual @ residual + 1e-30), 0, 1)
        variance = np.square(residual[1:] - memory * residual[:-1]).mean() + 1e-12
        return float(len(blocks) * np.log(variance) + _PENALTY * np.log(len(blocks)) * len(ends))

    counts = range(1, min(_MOST_BREAKS, len(blocks) // (3 * _SHORTEST_PIECE)) + 1)
    return min([[len(blocks)], *(search.predict(n_bkps=count) for count in counts)], key=criterion)
