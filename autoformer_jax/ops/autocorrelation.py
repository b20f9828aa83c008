"""Auto-correlation as the paper writes it: equations 5, 6 and 8."""

import dataclasses
import math

import chex
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from autoformer_jax.errors import require_integer, require_number
from autoformer_jax.ops.precision import as_floating, at_least_float32
from autoformer_jax.ops.shard import Shard


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class AutoCorrelation:
    """What auto-correlation gives, for queries of length ``L`` and ``K`` kept lags.

    Attributes:
        values: ``[batch, L, ...]``, the weighted sum of the rolled values.
        lags: ``[batch, K]``, the kept lags by falling score.
        weights: ``[batch, K]``, the softmax of their scores.
        scores: ``[batch, L]``, the score of every lag.
    """

    values: jax.Array
    lags: jax.Array
    weights: jax.Array
    scores: jax.Array


def auto_correlation(
    queries: ArrayLike,
    keys: ArrayLike,
    values: ArrayLike,
    *,
    factor: float = 1,
    lags: int | None = None,
    keep: ArrayLike | None = None,
    share_lags: bool | Shard = False,
) -> AutoCorrelation:
    """Finds the lags at which queries match keys, and sums the values rolled by those lags.

    Args:
        queries: ``[batch, L, width]`` or ``[batch, L, heads, width]``. Scores are averaged
            over all heads and channels, so the split into heads changes nothing.
        keys: Shaped like the queries, of any length ``S``. Zeros are appended up to ``L``,
            or the first ``L`` steps are kept.
        values: Shaped like the keys, of any width.
        factor: The paper's ``c``: ``floor(c ln L)`` lags are kept, held within ``1..L``.
        lags: A fixed number of lags, in place of the factor's.
        keep: Give weight to only this many of those lags. It may be traced, so that vmap can
            sweep it. More than there are gives NaN, unless they are all ``L``.
        share_lags: Pick one set of lags from the batch's mean score, as the original does
            in training. The weights still come from each sample's own scores. For a batch
            that is padded or split over devices, give its `Shard` in place of True.
    """
    q, k, v = as_floating(queries), as_floating(keys), as_floating(values)
    chex.assert_rank(q, {3, 4})
    batch, length = q.shape[:2]
    chex.assert_shape(k, (batch, None, *q.shape[2:]))
    chex.assert_shape(v, (*k.shape[:-1], None))

    scores = correlate(q, fit_length(k, length))
    best, weights = select_lags(scores, factor=factor, lags=lags, keep=keep, share_lags=share_lags)
    return AutoCorrelation(
        values=aggregate(fit_length(v, length), best, weights),
        lags=best,
        weights=weights,
        scores=scores,
    )


def fit_length(x: jax.Array, length: int, axis: int = 1) -> jax.Array:
    """Keeps the first ``length`` steps, or appends zeros."""
    changes = [(0, (length - x.shape[i]) * (i == axis), 0) for i in range(x.ndim)]
    return lax.pad(x, jnp.zeros((), x.dtype), changes)


def correlate(q: jax.Array, k: jax.Array) -> jax.Array:
    """``R[lag] = mean over channels of sum_t q[t + lag] k[t]``, by Wiener-Khinchin (eq. 8)."""
    spectrum = jnp.fft.rfft(at_least_float32(q), axis=1) * jnp.conj(
        jnp.fft.rfft(at_least_float32(k), axis=1)
    )
    # The mean commutes with the inverse transform, so one transform serves all channels.
    spectrum = spectrum.mean(axis=tuple(range(2, q.ndim)))
    # Without `n`, an odd length comes back one step short.
    return jnp.fft.irfft(spectrum, n=q.shape[1], axis=1)


def lag_count(length: int, factor: float, lags: int | None = None) -> int:
    """``lags``, or else ``floor(factor * ln length)``, held within ``1..length``."""
    if lags is not None:
        require_integer("lags", lags, 1)
        return min(lags, length)
    require_number("factor", factor)
    return max(int(min(factor * math.log(length), length)), 1)


def select_lags(
    scores: jax.Array,
    *,
    factor: float,
    lags: int | None,
    keep: ArrayLike | None,
    share_lags: bool | Shard,
) -> tuple[jax.Array, jax.Array]:
    """``lags = argTopk(R)`` and ``weights = SoftMax(R[lags])`` (eq. 6), each ``[batch, K]``."""
    batch, length = scores.shape
    count = lag_count(length, factor, lags)
    ranked = lax.stop_gradient(scores)
    if share_lags:
        shard = share_lags if isinstance(share_lags, Shard) else Shard()
        ranked = shard.across_devices(shard.local_sum(ranked))[None]  # Ranks as the mean does.
    best = jnp.broadcast_to(lax.top_k(ranked, count)[1], (batch, count))
    logits = jnp.take_along_axis(scores, best, axis=1)
    if keep is not None:
        chex.assert_rank(keep, 0)
        keep = jnp.minimum(jnp.asarray(keep, jnp.int32), length)
        # Compiled code cannot raise. With every lag masked the weights are NaN, which shows.
        kept = (jnp.arange(count, dtype=jnp.int32) < keep) & (keep <= count)
        logits = jnp.where(kept[None], logits, -jnp.inf)
    return best, jax.nn.softmax(logits, axis=1)


def aggregate(v: jax.Array, lags: jax.Array, weights: jax.Array) -> jax.Array:
    """``sum_i weights[i] Roll(v, lags[i])`` (eq. 6), where ``Roll(v, lag)[t] = v[t + lag]``."""
    steps = jnp.arange(v.shape[1], dtype=lags.dtype)

    def one_sample(v: jax.Array, lags: jax.Array, weights: jax.Array) -> jax.Array:
        rolled = v[(steps[None, :] + lags[:, None]) % len(steps)]
        return jnp.tensordot(weights.astype(v.dtype), rolled, axes=1)

    return jax.vmap(one_sample)(at_least_float32(v), lags, weights).astype(v.dtype)
