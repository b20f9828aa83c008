"""The layers of the Transformer and of Informer, on ``[channels, batch, time]`` arrays."""

import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from flax import nnx

from autoformer_jax.layers.basic import CircularConvolution, LayerNorm, Linear
from autoformer_jax.layers.encoder_decoder import FeedForwardSlot
from autoformer_jax.layers.options import ForwardOptions
from autoformer_jax.ops.attention import attention, sparse_attention
from autoformer_jax.ops.layout import channels_first, channels_last


class Attention(nnx.Module):
    """Several heads between four projections. With a ``factor``, attention is Informer's."""

    def __init__(
        self, width: int, heads: int, *, factor: int | None, bfloat16: bool, rngs: nnx.Rngs
    ) -> None:
        self.heads, self.factor, self.bfloat16 = heads, factor, bfloat16
        self.query, self.key, self.value, self.out = (
            Linear(width, width, bias=True, rngs=rngs) for _ in range(4)
        )

    def __call__(
        self,
        x: jax.Array,
        source: jax.Array,
        options: ForwardOptions,
        random_keys: Iterator[jax.Array],
        *,
        causal: bool = False,
    ) -> jax.Array:
        def by_head(linear: Linear, x: jax.Array) -> jax.Array:
            heads = (self.heads, len(x) // self.heads, *x.shape[1:])
            return jnp.moveaxis(linear(x, bfloat16=self.bfloat16).reshape(heads), 1, -1)

        def drop(x: jax.Array) -> jax.Array:
            return channels_first(options.dropout(channels_last(x)))

        q, k, v = by_head(self.query, x), by_head(self.key, source), by_head(self.value, source)
        lengths = q.shape[2], k.shape[2]
        if self.factor is None:
            last_seen = jnp.arange(lengths[0])[None, None] if causal else None
            attended = attention(q, k, v, last_seen=last_seen, drop=drop)
        else:
            keep, count = (min(max(self.factor * math.ceil(math.log(n)), 1), n) for n in lengths)
            samples = jax.random.randint(next(random_keys), (lengths[0], count), 0, lengths[1])
            attended = sparse_attention(q, k, v, samples=samples, keep=keep, causal=causal)
        merged = jnp.moveaxis(attended, -1, 1).reshape(x.shape)
        return drop(self.out(merged, bfloat16=self.bfloat16))


class AttentionLayer(nnx.Module):
    """An encoder's layer, or with ``cross`` a decoder's. Each norm follows its residual sum."""

    def __init__(
        self, width: int, own: Attention, cross: Attention | None, feed_forward: FeedForwardSlot
    ) -> None:
        self.attention, self.cross_attention, self.feed_forward = own, cross, feed_forward
        self.norm1, self.norm2 = LayerNorm(width), LayerNorm(width)
        self.norm3 = None if cross is None else LayerNorm(width)

    def __call__(
        self,
        h: jax.Array,
        *encoded: jax.Array,
        options: ForwardOptions,
        random_keys: Iterator[jax.Array],
    ) -> jax.Array:
        h = self.norm1(h + self.attention(h, h, options, random_keys, causal=bool(encoded)))
        if self.cross_attention is not None:
            h = self.norm2(h + self.cross_attention(h, encoded[0], options, random_keys))
        last = self.norm2 if self.norm3 is None else self.norm3
        return last(h + channels_first(self.feed_forward(channels_last(h), 0.0, options)))


class Distilling(nnx.Module):
    """Halves the length. The original's batch norm would tie a window to its batch in training."""

    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.convolution = CircularConvolution(width, width, initializer="uniform", rngs=rngs)
        self.norm = LayerNorm(width)

    def __call__(self, h: jax.Array) -> jax.Array:
        length = h.shape[-1]
        h = jnp.pad(jax.nn.elu(self.norm(self.convolution(h))), [(0, 0), (0, 0), (1, 1)], "edge")
        return jnp.stack([h[..., tap : length + tap : 2] for tap in range(3)]).max(axis=0)
