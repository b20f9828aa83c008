"""Auto-correlation as the paper writes it: equations 5, 6 and 8."""

import dataclasses
import math
from typing import Any, Literal, get_args

import chex
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from autoformer_jax.errors import UserError, require_choice
from autoformer_jax.ops.lags import Selection
from autoformer_jax.ops.observed import as_mask
from autoformer_jax.ops.precision import as_floating, at_least_float32, full_precision
from autoformer_jax.ops.shard import Shard, on_each_part

Per = Literal["sample", "head", "channel"]
Memory = Literal["oldest", "newest"]
_Masks = tuple[jax.Array, jax.Array]  # The first is for the queries, and the second for the keys.

# A lag's score is corrected as if it had at least this share of the most pairs that any lag has.
_LEAST_PAIRS = 0.25


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class AutoCorrelation:
    """The result of `auto_correlation`, for queries of length ``L`` and ``K`` chosen lags.

    If each head or channel has its own lags, then ``lags``, ``weights`` and ``scores`` have those
    axes after the batch axis. If the input had no batch axis, the results have none either.

    Attributes:
        values: The weighted sum of the rolled values, as ``[batch, L, ...]``.
        lags: The chosen lags, as ``[batch, K]``, from the highest score to the lowest.
        weights: The softmax of those lags' scores, as ``[batch, K]``. With a mask, each step
            renormalises the weights over the lags that bring it an observed value.
        scores: The score of every lag, as ``[batch, L]``.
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
    observed: ArrayLike | None = None,
    keys_observed: ArrayLike | None = None,
) -> AutoCorrelation:
    """The paper's Auto-Correlation mechanism, which takes the place of attention.

    It scores each lag by the correlation between the queries and the keys at that lag. It then
    rolls the values by the best lags, and sums them with the softmax of the scores as weights.

    With a mask, the missing values may be NaN or infinite, and affect no output or gradient. A
    lag's score is then the mean product of its observed pairs, multiplied by ``min(L, S)``, the
    number of pairs without gaps. That mean divides by at least a quarter of the largest number of
    pairs that any lag has. So a lag with few pairs gets a smaller score, and a lag with none gets
    0. Each step of the result is a weighted mean of the observed rolled values, or 0 if there are
    none. The zeros that pad short values count as observed.

    Args:
        queries: An array of shape ``[batch, L, width]`` or ``[batch, L, heads, width]``. A single
            sample is ``[L, width]``, or ``[L, heads, width]`` if ``per`` is ``head``.
        keys: An array shaped like the queries, but of any length ``S``. Shorter keys are padded
            with zeros to length ``L``.
        values: An array shaped like the keys, but of any width.
        factor: The paper's ``c``. It chooses ``floor(c ln L)`` lags, at least 1 and at most ``L``.
        lags: A fixed number of lags, which overrides ``factor``.
        keep: Give weight to only this many of the chosen lags. It may be a JAX tracer, so that
            `jax.vmap` can sweep it. A number above the number of chosen lags gives NaN, unless all
            ``L`` lags are chosen.
        share_lags: Whether to choose one set of lags from the batch's mean score, as the authors'
            code does in training. The weights still come from each sample's own scores. If the
            batch is padded, or split over devices or by `jax.vmap`, give a `Shard` in place of
            True.
        per: The unit that chooses its own lags: each ``sample``, ``head`` or ``channel``. A
            sample's scores are the mean over its heads and channels. With ``channel``, the values
            must be as wide as the keys.
        lag_zero: Whether lag 0 may be chosen. A sequence of length 1 always gets lag 0.
        by_magnitude: Whether to rank and weight the lags by their absolute scores. Each weight then
            has its score's sign, so values that run against the queries are subtracted.
        smoothing: The number of neighbouring frequencies on each side over which the spectrum is
            averaged, with triangular weights. Smoothing steadies the choice between nearly equal
            lags, and favours lags near 0 and ``L``.
        memory: Whether to keep the ``oldest`` or the ``newest`` ``L`` steps of longer keys and
            values.
        observed: A boolean mask that is false for missing queries. Its shape is ``[batch, L]`` or
            that of the queries. For a single sample it has no batch axis.
        keys_observed: The same mask for the keys and values, or True if none is missing. It
            defaults to ``observed``, so keys of another length need it whenever ``observed`` is
            given. A mask for each channel needs values as wide as the keys.

    Returns:
        The summed values, the chosen lags, their weights, and the scores of all lags.

    Example:
        >>> import jax
        >>> import numpy as np
        >>> from autoformer_jax import ops
        >>> x = np.array([3.0, -1.0, -2.0, 3.0, np.nan, -2.0, 3.0, -1.0, -2.0])[:, None]
        >>> correlate = jax.jit(ops.auto_correlation, static_argnames="lags")
        >>> found = correlate(x, x, x, lags=3, observed=~np.isnan(x))
        >>> sorted(found.lags.tolist())
        [0, 3, 6]
        >>> np.ravel(found.values).round().tolist()
        [3.0, -1.0, -2.0, 3.0, -1.0, -2.0, 3.0, -1.0, -2.0]
    """
    require_choice("per", per, get_args(Per))
    require_choice("memory", memory, get_args(Memory))
    q, k, v = as_floating(queries), as_floating(keys), as_floating(values)
    one_sample = q.ndim == (3 if per == "head" else 2)
    if one_sample:
        q, k, v = q[None], k[None], v[None]
        observed, keys_observed = (
            mask if mask is None or jnp.ndim(mask) == 0 else jnp.expand_dims(mask, 0)
            for mask in (observed, keys_observed)
        )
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
    length, axes = q.shape[1], {"sample": 0, "head": 1, "channel": q.ndim - 2}[per]
    if keys_observed is None and observed is not None:
        if k.shape[1] != length:
            raise UserError(
                f"The keys have {k.shape[1]} steps and the queries {length}, so one mask cannot "
                "serve both. Give keys_observed a mask, or True if all keys were observed."
            )
        keys_observed = observed

    def of_part(arrays: Any, keep: Any, shard: Shard) -> tuple[AutoCorrelation, None]:
        (q, k, v, observed, keys_observed), masks = arrays, None
        if keys_observed is not None:
            q, query_mask = _zero_gaps(q, True if observed is None else observed, axes)
            (k, key_mask), (v, _) = (_zero_gaps(x, keys_observed, axes) for x in (k, v))
            masks = query_mask, fit_length(key_mask, min(length, k.shape[1]), memory)
        k, v = (fit_length(x, length, memory) for x in (k, v))
        own = dataclasses.replace(selection, keep=keep, share_lags=share_lags and shard)
        return by_groups(q, k, v, own, axes, masks), None

    given = [None if x is None else jnp.asarray(x) for x in (observed, keys_observed)]
    shard = share_lags if isinstance(share_lags, Shard) else Shard()
    found: AutoCorrelation = on_each_part(of_part, (q, k, v, *given), keep, shard)[0]
    return jax.tree.map(lambda x: x[0], found) if one_sample else found


def by_groups(
    q: jax.Array,
    k: jax.Array,
    v: jax.Array,
    selection: Selection,
    axes: int,
    masks: _Masks | None = None,
) -> AutoCorrelation:
    """Correlates arrays of one length. Each index of the ``axes`` axes after time has its own lags.

    With ``masks``, the arrays must be 0 where they were not observed. The keys' mask leaves out
    the zeros that were appended to short keys.
    """
    if axes:
        found = jax.vmap(
            lambda q, k, v, masks: by_groups(q, k, v, selection, axes - 1, masks), 2, out_axes=1
        )(q, k, v, masks)
        return dataclasses.replace(found, values=found.values.swapaxes(1, 2))
    scores = correlate(q, k)
    scores = selection.smoothed(scores if masks is None else _correct_for_gaps(scores, *masks))
    best, weights = selection.select(scores)
    if masks is None:
        values = aggregate(v, best, weights)
    else:
        usable = jax.vmap(_roll)(~fit_length(~masks[1], v.shape[1], "oldest"), best)
        # Each step takes a softmax of its own. Dividing the weights by their sum over the usable
        # lags would fail where those weights have underflowed to 0.
        weigh = jax.vmap(selection.weigh, (None, None, 2), out_axes=2)
        by_step = weigh(scores, best, lax.collapse(usable, 2)).reshape(usable.shape)
        rolled = jax.vmap(_roll)(at_least_float32(v), best)
        values = (by_step.astype(rolled.dtype) * rolled).sum(axis=1).astype(v.dtype)
    return AutoCorrelation(values=values, lags=best, weights=weights, scores=scores)


def _zero_gaps(x: jax.Array, observed: ArrayLike, axes: int) -> tuple[jax.Array, jax.Array]:
    """Returns ``x`` with 0 where it was not observed, and a mask for each sample and group."""
    mask = as_mask(observed, x, axis=1)
    shape = x.shape[: 2 + axes] + mask.shape[2 + axes :]
    return jnp.where(mask, x, 0), jnp.broadcast_to(mask, shape)


def _correct_for_gaps(scores: jax.Array, query_mask: jax.Array, key_mask: jax.Array) -> jax.Array:
    """Scales each lag's score from the pairs that were observed to those of a complete series."""
    channels = math.prod(jnp.broadcast_shapes(query_mask.shape[2:], key_mask.shape[2:]))
    padded = fit_length(key_mask, scores.shape[1], "oldest")
    pairs = (channels * correlate(*(m.astype(scores.dtype) for m in (query_mask, padded)))).round()
    least = jnp.maximum(_LEAST_PAIRS * pairs.max(axis=1, keepdims=True), 1)
    scale = channels * key_mask.shape[1] / jnp.maximum(pairs, least)
    return jnp.where(pairs > 0, scores * scale, 0)


def fit_length(x: jax.Array, length: int, memory: Memory, axis: int = 1) -> jax.Array:
    """Keeps the oldest or the newest ``length`` steps, or appends zeros."""
    change = length - x.shape[axis]
    ends = (change, 0) if change < 0 and memory == "newest" else (0, change)
    changes = [(*ends, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return lax.pad(x, jnp.zeros((), x.dtype), changes)


def correlate(q: jax.Array, k: jax.Array) -> jax.Array:
    """Computes ``R[lag] = mean over channels of sum_t q[t + lag] k[t]`` by FFT (equation 8)."""
    spectrum = jnp.fft.rfft(at_least_float32(q), axis=1) * jnp.conj(
        jnp.fft.rfft(at_least_float32(k), axis=1)
    )
    # The mean commutes with the inverse transform, so one transform serves all channels.
    spectrum = spectrum.mean(axis=tuple(range(2, q.ndim)))
    # Without `n`, an odd length comes back one step short.
    return jnp.fft.irfft(spectrum, n=q.shape[1], axis=1)


@full_precision()
def aggregate(v: jax.Array, lags: jax.Array, weights: jax.Array) -> jax.Array:
    """Computes ``sum_i weights[i] Roll(v, lags[i])`` (equation 6)."""

    def one_sample(v: jax.Array, lags: jax.Array, weights: jax.Array) -> jax.Array:
        return jnp.tensordot(weights.astype(v.dtype), _roll(v, lags), axes=1)

    return jax.vmap(one_sample)(at_least_float32(v), lags, weights).astype(v.dtype)


def _roll(v: jax.Array, lags: jax.Array) -> jax.Array:
    """Stacks ``Roll(v, lag)[t] = v[t + lag]`` for each lag of one sample."""
    steps = jnp.arange(len(v), dtype=lags.dtype)
    return v[(steps[None, :] + lags[:, None]) % len(v)]
