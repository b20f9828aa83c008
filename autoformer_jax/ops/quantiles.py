"""The levels that built-in models forecast, the way from any levels to those, and their loss."""

from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

QUANTILES = (0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.975, 0.99)
MEDIAN = QUANTILES.index(0.5)
DECILES = QUANTILES[QUANTILES.index(0.1) : QUANTILES.index(0.9) + 1]


def pinball(error: Any, level: Any) -> Any:
    """Returns ``max(level * error, (level - 1) * error)``, in NumPy or in JAX.

    Args:
        error: The truth less the forecast of a quantile.
        level: That quantile's level, between 0 and 1. It broadcasts against the error.
    """
    return level * error - error.clip(max=0)


def normal_scores(levels: Any) -> np.ndarray:
    """Returns the standard normal distribution's quantiles at these levels."""
    return np.asarray(np.vectorize(NormalDist().inv_cdf)(levels))


def levels_at(scores: Any) -> np.ndarray:
    """Undoes `normal_scores`."""
    return np.asarray(np.vectorize(NormalDist().cdf)(scores))


def spans_median(levels: Sequence[float]) -> bool:
    """Says whether quantiles at these levels make a band: there is one on each side of 0.5."""
    return min(levels, default=0.5) < 0.5 < max(levels, default=0.5)


def bracket(knots: np.ndarray, x: Any) -> tuple[Any, Any]:
    """Places values among rising ``knots``, to interpolate or, beyond the ends, to extrapolate.

    Returns:
        The position of the knot below each value, and the share of the way to the next knot.
    """
    below = np.searchsorted(knots, x).clip(1, len(knots) - 1) - 1
    return below, (x - knots[below]) / (knots[below + 1] - knots[below])


def at_levels(known: Mapping[float, Any], levels: Sequence[float] = QUANTILES) -> Any:
    """Returns ``[..., levels]``, from NumPy or JAX arrays of the quantiles at two levels or more.

    Between two of those, and beyond the outermost, the distribution is taken to be normal.
    """
    own, quantiles = zip(*sorted(known.items()), strict=True)
    below, share = bracket(normal_scores(own), normal_scores(levels))
    picks = np.eye(len(own))
    stacked = quantiles[0].__array_namespace__().stack(quantiles, axis=-1)
    return stacked @ (picks[:, below] * (1 - share) + picks[:, below + 1] * share).astype(
        stacked.dtype
    )
