"""How unlikely a forecast found a value, and the stretches in which most values were unlikely."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from autoformer_jax.data.scaling import Values
from autoformer_jax.evaluation.metrics import PRIOR_WINDOWS
from autoformer_jax.tables.panel import Indices

# The share of ordinary values that count as anomalies, unless another is asked for.
RATE = 0.001
# The chances of leaving the two bands through which the tails are drawn.
INNER, OUTER = 0.1, 0.02
# A value adds to the evidence of a stretch what it scores beyond the end of the inner band.
_USUAL = -np.log10(INNER)
# No score is higher, not even that of a change in a series that was always the same.
_MOST = 99


def scores(
    actual: Values, quantile: Callable[[float], Values], resolution: Values, seen: Values
) -> Values:
    """Returns minus the decimal logarithm of the chance of a value so far out, on either side.

    A model cannot know its rarest errors. So the tails are exponential, which is more cautious than
    normal, and pass through the ends of the 90% band and the 98% band. Their scale is uncertain if
    few errors have been seen in them, which makes them Lomax's, and heavier still.

    Args:
        actual: The values.
        quantile: Gives their forecast quantiles at a level.
        resolution: The least change that each series has shown, such as 1 for counts. No tail is
            narrower than that.
        seen: The count of values that those quantiles rest on.
    """
    sides, in_tails = [], np.maximum(INNER * seen, 1)
    for side in (-1, 1):
        inner, outer = (quantile(0.5 + side * (1 - x) / 2) for x in (INNER, OUTER))
        scale = np.maximum(side * (outer - inner), resolution) / np.log(INNER / OUTER)
        beyond = side * (actual - inner) - resolution / 2
        most = np.where(beyond > 0, np.inf, beyond - 1)
        with np.errstate(over="ignore"):
            sides.append(np.divide(beyond, scale, out=most, where=scale > 0))
    scales = np.maximum(*sides)
    decay = scales.clip(max=0) + in_tails * np.log1p(scales.clip(0) / in_tails)
    return np.asarray(decay / np.log(10) - np.log10(INNER)).clip(0, _MOST)


def correlations(errors: Values, series: Indices) -> Values:
    """Returns at each value how alike its series' neighbouring errors have been, from 0 to 1.

    It compares only their signs, so that no anomaly counts for more than another value.

    Args:
        errors: ``[forecasts, steps]``, by series and then by time.
        series: ``[forecasts * steps]``, that of each value.
    """
    signs = np.sign(errors)
    agrees = pd.Series(
        np.pad(signs[:, 1:] * signs[:, :-1], [(0, 0), (1, 0)], constant_values=np.nan).ravel()
    )
    total, count = (
        x.groupby(series).cumsum().to_numpy() for x in (agrees.fillna(0), agrees.notna())
    )
    # Until a series has shown otherwise, its errors are taken to be alike.
    return np.asarray(np.sin(np.pi / 2 * (total + PRIOR_WINDOWS) / (count + PRIOR_WINDOWS)).clip(0))


def stretches(score: Values, series: Indices, correlation: Values) -> pd.DataFrame:
    """Follows runs of unlikely values by Page's cumulative sum.

    A value outside the 98% band adds 1, any other takes 1 away, and a stretch lasts while that sum
    is above 0. Its evidence is a score for all its values together. If their errors are
    independent, their scores add up. If they are fully correlated, they count as one.

    Args:
        score: ``[values]``, by series and then by time. NaN counts neither way.
        series: That of each value.
        correlation: As `correlations` gives it.

    Returns:
        A row for each value within a stretch, under its position, with what is known up to it: the
        position of the stretch's ``first`` value; that of its ``last``, where the sum was greatest;
        and its greatest ``evidence``.
    """
    beyond = np.nan_to_num(score + np.log10(OUTER))
    total = pd.Series(np.sign(beyond)).groupby(series).cumsum()
    excess = (total - total.groupby(series).cummin().clip(upper=0)).to_numpy()
    inside = np.flatnonzero(excess > 0)
    begins = (np.diff(inside, prepend=-2) > 1) | (np.diff(series[inside], prepend=-1) != 0)
    first = np.maximum.accumulate(np.where(begins, inside, 0))
    count, alike = inside - first + 1, correlation[first]
    independent = 1 + (count - 1) * (1 - alike) / (1 + alike)
    sums: pd.Series = pd.Series(np.nan_to_num(score[inside] - _USUAL)).groupby(first).cumsum()
    evidence = (sums * independent / count).groupby(first).cummax().to_numpy() + _USUAL
    is_highest = excess[inside] == pd.Series(excess[inside]).groupby(first).cummax()
    last = np.maximum.accumulate(np.where(is_highest, inside, 0))
    return pd.DataFrame({"first": first, "last": last, "evidence": evidence}, inside)
