"""A paired test of two models' errors, which allows for overlapping windows and for their seeds."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy

# Each cosine of the variance's estimate takes so many horizons of windows. Errors of windows that
# overlap are alike, and faster cosines would cancel them, and so understate the variance.
_HORIZONS_PER_COSINE = 3
_LEAST_P = 1e-12


@dataclasses.dataclass(frozen=True, eq=False)
class Trials:
    """One model's errors in one metric.

    Attributes:
        means: The test error of each seed.
        has_seed: False for a model that would be the same with any seed.
        windows: Indexed by ``series`` and ``start``, with each window's ``end``, its count of
            ``values``, and its ``error`` as a mean over the seeds. None: they were not kept.
    """

    means: pd.Series
    has_seed: bool
    windows: pd.DataFrame | None

    @classmethod
    def of_seeds(cls, runs: Sequence["Trials"]) -> "Trials":
        """Joins runs that differ in the seed alone."""
        return cls(pd.concat([x.means for x in runs]), runs[0].has_seed, _mean_windows(runs))

    @classmethod
    def of_horizons(cls, cells: Sequence["Trials"]) -> "Trials":
        """Averages one model's horizons. The spread is that of the seeds that all of them have."""
        table = pd.concat([x.means for x in cells], axis=1)
        shared = (
            table.dropna().mean(axis=1) if table.notna().all(axis=1).any() else pd.Series([0.0])
        )
        means = shared - shared.mean() + table.mean().mean(skipna=False)
        return cls(means, any(x.has_seed for x in cells), _mean_windows(cells))


def _mean_windows(parts: Sequence[Trials]) -> pd.DataFrame | None:
    frames = [x.windows for x in parts if x.windows is not None]
    if len(frames) < len(parts):
        return None
    windows = pd.concat(frames).groupby(["series", "start"])
    means = windows.agg({"end": "max", "values": "mean", "error": "mean"})
    return means[windows["error"].count() == len(parts)]


def paired_test(a: Trials, b: Trials) -> float:
    """Returns the two-sided p-value of equal errors, were the rows and the seeds drawn again.

    It is the test of Diebold and Mariano (1995), on the windows that both models have. Windows of
    one start count as one, since series err together. The variance over time comes from a few slow
    cosines (Lazarus, Lewis, Stock and Watson, 2018). That of each model's seeds is added, each
    with its own quantile of Student's t (Banerjee, 1961). Welch's test would exceed its level here.

    Returns:
        NaN if nothing can be said: a model has only one of its seeds, or the windows are missing
        or span under three horizons.
    """
    seeded = [x.means for x in (a, b) if x.has_seed]
    if a.windows is None or b.windows is None or any(len(x) < 2 for x in seeded):
        return math.nan
    both = a.windows.join(b.windows["error"].rename("other"), how="inner").dropna()
    both["difference"] = (both["error"] - both["other"]) * both["values"]
    by_start = both.groupby("start").agg({"difference": "sum", "values": "sum", "end": "max"})
    count = len(by_start)
    if count < _HORIZONS_PER_COSINE:
        return math.nan
    overlap = np.max(by_start.index.searchsorted(by_start["end"], "right") - np.arange(count))
    cosines = int(min(count / (_HORIZONS_PER_COSINE * overlap), max(0.4 * count ** (2 / 3), 1)))
    if not cosines:
        return math.nan

    total = by_start["values"].sum()
    mean = by_start["difference"].sum() / total
    residuals = (by_start["difference"] - mean * by_start["values"]).to_numpy() * count / total
    terms = scipy.fft.dct(residuals, norm="ortho")[1 : cosines + 1]
    variances = np.array([np.mean(terms**2) / count, *(x.var() / len(x) for x in seeded)])
    freedoms = np.array([cosines, *(len(x) - 1 for x in seeded)])
    # The shared windows must bear out the order of the means over all of them.
    if mean * (a.means.mean() - b.means.mean()) <= 0:
        return 1.0

    def excess(log_p: float) -> float:
        """Returns how far the squared difference exceeds what chance gives at that level."""
        return float(mean**2 - variances @ scipy.special.stdtrit(freedoms, np.exp(log_p) / 2) ** 2)

    least = math.log(_LEAST_P)
    return _LEAST_P if excess(least) >= 0 else math.exp(scipy.optimize.brentq(excess, least, 0))
