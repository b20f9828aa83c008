"""Auto-correlation as the paper writes it: equations 5, 6 and 8."""

import dataclasses
import functools
from typing import Literal, get_args

import chex
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from autoformer_jax.errors import require_choice
from autoformer_jax.ops.lags import Selection
from autoformer_jax.ops.precision import as_floating, at_least_float32
from autoformer_jax.ops.shard import Shard

Per = Literal["sample", "head", "channel"]
Memory = Literal["oldest", "newest"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class AutoCorrelation:
    """What auto-correlation gives, for queries of length ``L`` and ``K`` kept lags.

    With lags for each head or channel, the last three have those axes after the batch's.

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
    per: Per = "sample",
    lag_zero: bool = True,
    by_magnitude: bool = False,
    smoothing: int = 0,
    memory: Memory = "oldest",
) -> AutoCorrelation:
    """Finds the lags at which queries match keys, and sums the values rolled by those lags.

    Args:
        queries: ``[batch, L, width]`` or ``[batch, L, heads, width]``.
        keys: Shaped like the queries, of any length ``S``. Zeros are appended up to ``L``.
        values: Shaped like the keys, of any width.
        factor: The paper's ``c``: ``floor(c ln L)`` lags are kept, held within ``1..L``.
        lags: A fixed number of lags, in place of the factor's.
        keep: Give weight to only this many of those lags. It may be traced, so that vmap can
            sweep it. More than there are gives NaN, unless they are all ``L``.
        share_lags: Pick one set of lags from the batch's mean score, as the original does
            in training. The weights still come from each sample's own scores. For a batch
            that is padded or split over devices, give its `Shard` in place of True.
        per: What has lags of its own: a ``sample``, whose scores are a mean over all heads and
            channels; each ``head``; or each ``channel``, which needs values as wide as the keys.
        lag_zero: Whether lag 0 may be kept. At length 1 it is, as there is no other.
        by_magnitude: Rank and weigh the lags by their absolute scores. A weight then takes its
            score's sign, so values that run against the queries are subtracted.
        smoothing: Average the spectrum over so many frequencies on either side, with triangular
            weights. It steadies near ties, in favour of lags near 0 and ``L``.
        memory: The ``L`` steps to keep of longer keys and values: ``oldest`` or ``newest``.
    """
    require_choice("per", per, get_args(Per))
    require_choice("memory", memory, get_args(Memory))
    q, k, v = as_floating(queries), as_floating(keys), as_floating(values)
    chex.assert_rank(q, 4 if per == "head" else {3, 4})
    chex.assert_shape(k, (len(q), None, *q.shape[2:]))
    chex.assert_shape(v, k.shape if per == "channel" else (*k.shape[:-1], None))
    selection = Selection(
        factor=factor,
        lags=lags,
        keep=keep,
        share_lags=share_lags,
        lag_zero=lag_zero,
        by_magnitude=by_magnitude,
        smoothing=smoothing,
    )
    k, v = (fit_length(x, q.shape[1], memory) for x in (k, v))
    return by_groups(q, k, v, selection, {"sample": 0, "head": 1, "channel": q.ndim - 2}[per])


def by_groups(
    q: jax.Array, k: jax.Array, v: jax.Array, selection: Selection, axes: int
) -> AutoCorrelation:
    """For arrays of one length. Each place on the ``axes`` axes after time has its own lags."""
    if axes:
        within = functools.partial(by_groups, selection=selection, axes=axes - 1)
        found = jax.vmap(within, in_axes=2, out_axes=1)(q, k, v)
        return dataclasses.replace(found, values=found.values.swapaxes(1, 2))
    scores = selection.smoothed(correlate(q, k))
    best, weights = selection.select(scores)
    return AutoCorrelation(
        values=aggregate(v, best, weights), lags=best, weights=weights, scores=scores
    )


def fit_length(x: jax.Array, length: int, memory: Memory, axis: int = 1) -> jax.Array:
    """Keeps the oldest or the newest ``length`` steps, or appends zeros."""
    change = length - x.shape[axis]
    ends = (change, 0) if change < 0 and memory == "newest" else (0, change)
    changes = [(*ends, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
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


def aggregate(v: jax.Array, lags: jax.Array, weights: jax.Array) -> jax.Array:
    """``sum_i weights[i] Roll(v, lags[i])`` (eq. 6), where ``Roll(v, lag)[t] = v[t + lag]``."""
    steps = jnp.arange(v.shape[1], dtype=lags.dtype)

    def one_sample(v: jax.Array, lags: jax.Array, weights: jax.Array) -> jax.Array:
        rolled = v[(steps[None, :] + lags[:, None]) % len(steps)]
        return jnp.tensordot(weights.astype(v.dtype), rolled, axes=1)

    return jax.vmap(one_sample)(at_least_float32(v), lags, weights).astype(v.dtype)
