"""The paper's equations as slow float64 loops, with no FFT and no code of the package."""

import math

import numpy as np


def moving_average(x, window, edges="repeat", observed=None):
    x, length, means = np.float64(x), x.shape[1], []
    seen = _mask(observed, x)
    x = np.where(seen, x, 0)
    overall = x.sum(axis=1) / np.maximum(seen.sum(axis=1), 1)
    for t in range(length):
        span = [t - window // 2 + i for i in range(window)]
        if edges == "repeat":
            span = [min(max(step, 0), length - 1) for step in span]
        inside = [step for step in span if 0 <= step < length]
        count = seen[:, inside].sum(axis=1) + (window - len(inside) if edges == "zeros" else 0)
        means.append(np.where(count, x[:, inside].sum(axis=1) / np.maximum(count, 1), overall))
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
    observed=None,
    keys_observed=None,
):
    """Returns values, lags, weights and scores, for ``[batch, time, width]`` arrays."""
    batch, length, _ = q.shape
    complete = min(length, k.shape[1])
    q_seen, k_seen, v_seen = _mask(observed, q), _mask(keys_observed, k), _mask(keys_observed, v)
    q, k, v = np.where(q_seen, np.float64(q), 0), np.where(k_seen, k, 0), np.where(v_seen, v, 0)
    k, v, k_seen, v_missing = (_to_length(x, length, memory) for x in (k, v, k_seen, ~v_seen))
    sums, pairs = np.zeros((2, batch, length))
    for lag in range(length):
        for t in range(length):
            sums[:, lag] += (q[:, (t + lag) % length] * k[:, t]).sum(axis=-1)
            pairs[:, lag] += (q_seen[:, (t + lag) % length] * k_seen[:, t]).sum(axis=-1)
    scores = complete * sums / np.maximum(pairs, pairs.max(axis=1, keepdims=True) / 4).clip(1)
    scores = _smoothed(scores, smoothing) if smoothing else scores

    count = min(max(math.floor(factor * math.log(length)), 1), length)
    merit = np.abs(scores) if by_magnitude else scores
    values, lags, weights = np.zeros_like(v), [], []
    for sample in range(batch):
        ranked = merit.mean(axis=0) if share_lags else merit[sample]
        kept = sorted(range(0 if lag_zero else 1, length), key=lambda lag: -ranked[lag])[:count]
        signs = np.where(by_magnitude & (scores[sample] < 0), -1, 1)
        lags.append(kept)
        weights.append(signs[kept] * _softmax(merit[sample, kept]))
        for t, channel in np.ndindex(v.shape[1:]):
            usable = [lag for lag in kept if not v_missing[sample, (t + lag) % length, channel]]
            if usable:
                rolled = [v[sample, (t + lag) % length, channel] for lag in usable]
                shares = signs[usable] * _softmax(merit[sample, usable])
                values[sample, t, channel] = shares @ rolled
    return values, np.array(lags), np.array(weights), scores


def _mask(observed, x):
    if observed is None:
        return np.ones(x.shape, bool)
    return np.broadcast_to(np.atleast_3d(observed), x.shape)


def _softmax(logits):
    powers = np.exp(logits - logits.max())
    return powers / powers.sum()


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
