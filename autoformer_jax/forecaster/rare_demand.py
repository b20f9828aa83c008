"""The mean of demand that is rare or very skewed.

A model is judged on its deciles, which cannot tell a sale in 20 days from one in 500. The history's
own rate can. So where most of a mean lies in the tail above them, the quantiles say when demand
comes, and the history says how much.
"""

import numpy as np

from autoformer_jax.data.transforms import Values
from autoformer_jax.tables.panel import Indices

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
