"""Finds the latest break in a series' level or slope."""

import dataclasses
import itertools
from typing import Any

import numpy as np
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
        time: The first step after it: its date if the series has dates, else its position.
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
    blocks of its last 100,000 steps. So a break in the last 2% of those is not seen yet.

    Args:
        values: As for `find_periods`.
    """
    series = regular(values)[0]
    series = series.loc[series.first_valid_index() : series.last_valid_index()].iloc[-_MOST_ROWS:]
    raw = series.reset_index(drop=True).interpolate(limit_direction="both").to_numpy()
    if detrended(raw) is None:
        return None
    size = -(-len(raw) // _MOST_BLOCKS)
    rest = _without_periods(raw)[len(raw) % size :]
    blocks = np.median(rest.reshape(-1, size), axis=1)
    borders = [0, *_breaks((blocks - blocks.mean()) / raw.std())]
    if len(borders) < 3:
        return None

    start, near, end = (size * border for border in borders[-3:])
    steps = np.arange(len(rest))
    pieces = slice(start + size, near - size), slice(near + size, end)
    before, after = (np.polyfit(steps[piece], rest[piece], 1) for piece in pieces)
    about = steps[near - size : near + size]
    old, new = (np.square(rest[about] - np.polyval(line, about)) for line in (before, after))
    row = about[0] + np.append(0, old - new).cumsum().argmin()
    return Change(
        time=series.index[row - len(rest)],
        rows_after=int(len(rest) - row),
        jump=float(np.polyval(after - before, row)),
        slopes=(float(before[0]), float(after[0])),
    )


def _without_periods(values: Values) -> Values:
    """Fitted to the changes from step to step, which a break or a wandering trend hardly moves."""
    steps = np.arange(len(values))
    rates = [k / period for period in periods_of(values)["period"][:5] for k in (1, 2, 3)]
    angles = 2 * np.pi * np.outer(steps, rates)
    waves = np.hstack([np.sin(angles), np.cos(angles)])
    design = np.column_stack([np.diff(waves, axis=0), np.ones(len(steps) - 1)])
    return np.asarray(values - waves @ np.linalg.lstsq(design, np.diff(values), 1e-6)[0][:-1])


def _breaks(blocks: Values) -> list[int]:
    """The ends of the pieces, for the number of them that pays."""
    import ruptures  # Not at the top: importing it is slow.

    steps = np.linspace(-1, 1, len(blocks))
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
