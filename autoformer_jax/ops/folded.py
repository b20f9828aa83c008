"""A cheaper way to compute the auto-correlation layer, with its projections folded together."""

import dataclasses

import chex
import jax
import jax.numpy as jnp

from autoformer_jax.ops.autocorrelation import AutoCorrelation, Memory, fit_length
from autoformer_jax.ops.lags import Selection
from autoformer_jax.ops.layout import map_channels, per_channel
from autoformer_jax.ops.precision import at_least_float32, full_precision


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Projections:
    """The layer's four maps, each ``[width + 1, width]``: a kernel, with its bias as last row."""

    query: jax.Array
    key: jax.Array
    value: jax.Array
    out: jax.Array


@full_precision()
def folded_auto_correlation(
    x: jax.Array,
    source: jax.Array,
    projections: Projections,
    selection: Selection,
    *,
    memory: Memory = "oldest",
    bfloat16: bool = False,
) -> AutoCorrelation:
    """Computes ``out(auto_correlation(query(x), key(source), value(source)))``.

    Scores are summed over channels and rolling commutes with a map over channels. So the
    query and key maps fold into one, as do the value and out maps, and the raw source serves
    as both keys and values. Its one spectrum then serves the scores and the aggregation,
    which is a circular filter with a tap at each kept lag.

    Args:
        x: ``[width, batch, L]``, the input of the queries. The result's values have this shape.
        source: ``[width, batch, S]``, the input of the keys and values.
        projections: The four maps, in the dtype of ``x``.
        selection: How the lags are picked.
        memory: As in `auto_correlation`.
        bfloat16: Whether to round the factors of the two large matrix products to bfloat16.
    """
    chex.assert_rank(x, 3)
    width, batch, length = x.shape
    chex.assert_shape(source, (width, batch, None))
    chex.assert_shape(jax.tree.leaves(projections), (width + 1, width))

    # A channel of ones carries the key and value biases. It is added before the padding,
    # because the original pads after its projections and so has no bias there.
    source = jnp.concatenate([source, jnp.ones_like(source[:1])])
    spectrum = jnp.fft.rfft(at_least_float32(fit_length(source, length, memory, axis=2)))

    query_key = projections.query @ projections.key.T
    queries = map_channels(query_key[:-1], x, bfloat16=bfloat16)
    cross = jnp.fft.rfft(at_least_float32(queries)) * jnp.conj(spectrum)
    # The queries' bias meets only the source's sum over time, and so adds the same to every lag.
    offset = at_least_float32(query_key[-1]) @ spectrum[..., 0].real
    scores = jnp.fft.irfft(cross.sum(axis=0), n=length) + offset[:, None]
    scores = selection.smoothed(scores / width)
    best, weights = selection.select(scores)

    taps = (weights[..., None] * jax.nn.one_hot(best, length, dtype=weights.dtype)).sum(axis=1)
    rolled = jnp.fft.irfft(spectrum * jnp.conj(jnp.fft.rfft(taps))[None], n=length).astype(x.dtype)
    value_out = projections.value @ projections.out[:-1]
    values = map_channels(value_out, rolled, bfloat16=bfloat16) + per_channel(
        projections.out[-1], x
    )
    return AutoCorrelation(values=values, lags=best, weights=weights, scores=scores)
