"""The mean of demand that is rare or very skewed.

Where most of a mean lies in the top tenth of the distribution, it hangs on the outermost quantiles.
Those cannot tell a sale in 50 days from one in 500, but the history's own rate can. So on such
steps the quantiles say when demand comes, and the history says how much at most.
"""

import numpy as np

from autoformer_jax.data.transforms import Values

# The rate is a mean whose weights fade over one of so many steps, or seasons.
_SPANS = 4.0 ** np.arange(1, 7)


def with_history_rate(mean: Values, is_rare: np.ndarray, history: Values, season: int) -> Values:
    """Returns the means, with those of the rare steps held to the history's rate.

    Args:
        mean: ``[series, horizon]``, from the quantiles.
        is_rare: Marks the steps at which most of that lies in the top tenth.
        history: ``[series, context]``, not negative, with NaN for a gap and at least one value.
        season: In steps.
    """
    # The quantiles end at the 99th percentile, and know nothing of what lies beyond.
    top = np.nanquantile(history, 0.99, axis=1, keepdims=True, method="lower")
    most = mean + np.nanmean((history - top).clip(0), axis=1, keepdims=True)
    rate = _rate(history, mean.shape[1], season)
    allowed, asked = (x.sum(axis=1, where=is_rare, keepdims=True) for x in (rate, most))
    return np.where(is_rare, most * (allowed / np.where(asked > 0, asked, 1)).clip(max=1), mean)


def _rate(history: Values, horizon: int, season: int) -> Values:
    """Returns the fading mean, of all rows or of those in phase, that best forecast the history."""
    from scipy.signal import lfilter  # It is imported here because the import is slow.

    observed, values = ~np.isnan(history), np.nan_to_num(history)
    # Before its first row in phase, a mean is that of all rows so far.
    so_far = np.pad(values.cumsum(axis=1) / observed.cumsum(axis=1).clip(1), [(0, 0), (1, 0)])
    so_far = np.pad(so_far, [(0, 0), (0, season - 1)], mode="edge")
    length, errors, rates = history.shape[1], [], []
    for lag in sorted({1, season}):
        padded = np.pad(np.stack([values, observed]), [(0, 0), (0, 0), (-length % lag + lag, 0)])
        by_phase = padded.reshape(2, len(history), -1, lag)
        for span in _SPANS:
            sums = lfilter([1], [1, 1 / span - 1], by_phase, axis=2)
            total, count = sums.reshape(padded.shape)[..., -length - lag :]
            means = np.divide(total, count, out=so_far[:, : length + lag].copy(), where=count > 0)
            errors.append(((means[:, :length] - values) ** 2).sum(axis=1, where=observed))
            rates.append(means[:, length + np.arange(horizon) % lag])
    return np.asarray(np.array(rates)[np.argmin(errors, axis=0), np.arange(len(history))])
