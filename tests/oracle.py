"""The paper's equations as slow float64 loops, with no FFT and no code of the package."""

import math

import numpy as np


def moving_average(x, window, edges="repeat"):
    x, length, means = np.float64(x), x.shape[1], []
    for t in range(length):
        span = [t - window // 2 + i for i in range(window)]
        if edges == "repeat":
            span = [min(max(step, 0), length - 1) for step in span]
        inside = [step for step in span if 0 <= step < length]
        means.append(x[:, inside].sum(axis=1) / (len(inside) if edges == "inside" else window))
    return np.stack(means, axis=1)


def auto_correlation(
    q,
    k,
    v,
    factor,
    share_lags=False,
    *,
    lag_zero=True,
    by_magnitude=False,
    smoothing=0,
    memory="oldest",
):
    """Returns values, lags, weights and scores, for ``[batch, time, width]`` arrays."""
    batch, length, _ = q.shape
    q, k, v = np.float64(q), _to_length(k, length, memory), _to_length(v, length, memory)
    scores = np.zeros((batch, length))
    for lag in range(length):
        for t in range(length):
            scores[:, lag] += (q[:, (t + lag) % length] * k[:, t]).mean(axis=-1)
    scores = _smoothed(scores, smoothing) if smoothing else scores

    count = min(max(math.floor(factor * math.log(length)), 1), length)
    merit = np.abs(scores) if by_magnitude else scores
    values, lags, weights = np.zeros_like(v), [], []
    for sample in range(batch):
        ranked = merit.mean(axis=0) if share_lags else merit[sample]
        kept = sorted(range(0 if lag_zero else 1, length), key=lambda lag: -ranked[lag])[:count]
        powers = np.exp(merit[sample, kept] - merit[sample, kept].max())
        lags.append(kept)
        weights.append(
            powers / powers.sum() * (np.sign(scores[sample, kept]) if by_magnitude else 1)
        )
        for lag, weight in zip(kept, weights[-1], strict=True):
            for t in range(length):
                values[sample, t] += weight * v[sample, (t + lag) % length]
    return values, np.array(lags), np.array(weights), scores


def _smoothed(scores, reach):
    length = scores.shape[1]
    fourier = np.exp(-2j * np.pi * np.outer(np.arange(length), np.arange(length)) / length)
    spectrum = sum(
        (reach + 1 - abs(shift)) * np.roll(scores @ fourier, shift, axis=1)
        for shift in range(-reach, reach + 1)
    )
    return (spectrum @ fourier.conj()).real / length / (reach + 1) ** 2


def _to_length(x, length, memory):
    out = np.zeros((len(x), length, x.shape[2]))
    out[:, : x.shape[1]] = x[:, -length:] if memory == "newest" else x[:, :length]
    return out
