"""The paper's equations as slow float64 loops, with no FFT and no code of the package."""

import math

import numpy as np


def moving_average(x, window):
    length = x.shape[1]
    spans = [
        [min(max(t - window // 2 + i, 0), length - 1) for i in range(window)] for t in range(length)
    ]
    return np.stack([np.float64(x)[:, span].mean(axis=1) for span in spans], axis=1)


def auto_correlation(q, k, v, factor, share_lags=False):
    """Returns values, lags, weights and scores, for ``[batch, time, width]`` arrays."""
    batch, length, _ = q.shape
    q, k, v = np.float64(q), _to_length(k, length), _to_length(v, length)
    scores = np.zeros((batch, length))
    for lag in range(length):
        for t in range(length):
            scores[:, lag] += (q[:, (t + lag) % length] * k[:, t]).mean(axis=-1)

    count = min(max(math.floor(factor * math.log(length)), 1), length)
    values, lags, weights = np.zeros_like(v), [], []
    for sample in range(batch):
        ranked = scores.mean(axis=0) if share_lags else scores[sample]
        kept = sorted(range(length), key=lambda lag: -ranked[lag])[:count]
        powers = np.exp(scores[sample, kept] - scores[sample, kept].max())
        lags.append(kept)
        weights.append(powers / powers.sum())
        for lag, weight in zip(kept, weights[-1], strict=True):
            for t in range(length):
                values[sample, t] += weight * v[sample, (t + lag) % length]
    return values, np.array(lags), np.array(weights), scores


def _to_length(x, length):
    out = np.zeros((len(x), length, x.shape[2]))
    out[:, : x.shape[1]] = x[:, :length]
    return out
