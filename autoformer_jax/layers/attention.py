"""The layers of the Transformer and of Informer, each with its norm after its residual sum."""

import dataclasses
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from flax import nnx

from autoformer_jax.layers.basic import (
    Activation,
    CircularConvolution,
    Dropout,
    FeedForward,
    LayerNorm,
    Linear,
)
from autoformer_jax.ops.attention import attention, sparse_attention


@dataclasses.dataclass(frozen=True, kw_only=True)
class Attending:
    """What the layers share during one forward pass. ``factor`` is None for full attention."""

    heads: int
    factor: int | None
    keys: Iterator[jax.Array]
    drop: Dropout
    bfloat16: bool

    def attend(self, q: jax.Array, k: jax.Array, v: jax.Array, *, causal: bool) -> jax.Array:
        length, keys = q.shape[2], k.shape[2]
        if self.factor is None:
            last_seen = jnp.arange(length)[None, None] if causal else None
            return attention(q, k, v, last_seen=last_seen, drop=self.drop)
        keep, count = (min(max(self.factor * math.ceil(math.log(n)), 1), n) for n in (length, keys))
        samples = jax.random.randint(next(self.keys), (length, count), 0, keys)
        return sparse_attention(q, k, v, samples=samples, keep=keep, causal=causal)


class Attention(nnx.Module):
    """Several heads between four projections."""

    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.query = Linear(width, width, bias=True, rngs=rngs)
        self.key = Linear(width, width, bias=True, rngs=rngs)
        self.value = Linear(width, width, bias=True, rngs=rngs)
        self.out = Linear(width, width, bias=True, rngs=rngs)

    def __call__(
        self, x: jax.Array, source: jax.Array, run: Attending, *, causal: bool = False
    ) -> jax.Array:
        def by_head(linear: Linear, x: jax.Array) -> jax.Array:
            heads = (run.heads, len(x) // run.heads, *x.shape[1:])
            return jnp.moveaxis(linear(x, bfloat16=run.bfloat16).reshape(heads), 1, -1)

        q, k, v = by_head(self.query, x), by_head(self.key, source), by_head(self.value, source)
        merged = jnp.moveaxis(run.attend(q, k, v, causal=causal), -1, 1).reshape(x.shape)
        return run.drop(self.out(merged, bfloat16=run.bfloat16))


class AttentionLayer(nnx.Module):
    """An encoder's layer, or with ``cross`` a decoder's, whose own attention is causal."""

    def __init__(
        self, width: int, hidden: int, activation: Activation, *, cross: bool, rngs: nnx.Rngs
    ) -> None:
        self.attention = Attention(width, rngs=rngs)
        self.cross_attention = Attention(width, rngs=rngs) if cross else None
        self.feed_forward = FeedForward(width, hidden, activation, bias=True, rngs=rngs)
        self.norm1, self.norm2 = LayerNorm(width), LayerNorm(width)
        self.norm3 = LayerNorm(width) if cross else None

    def __call__(self, h: jax.Array, *memory: jax.Array, run: Attending) -> jax.Array:
        h = self.norm1(h + self.attention(h, h, run, causal=bool(memory)))
        if self.cross_attention is not None:
            h = self.norm2(h + self.cross_attention(h, memory[0], run))
        last = self.norm2 if self.norm3 is None else self.norm3
        return last(h + self.feed_forward(h, run.drop, bfloat16=run.bfloat16))


class Distilling(nnx.Module):
    """Halves the length. The original's batch norm would tie a window to its batch in training."""

    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.convolution = CircularConvolution(width, width, start="uniform", rngs=rngs)
        self.norm = LayerNorm(width)

    def __call__(self, h: jax.Array) -> jax.Array:
        length = h.shape[-1]
        h = jnp.pad(jax.nn.elu(self.norm(self.convolution(h))), [(0, 0), (0, 0), (1, 1)], "edge")
        return jnp.stack([h[..., tap : length + tap : 2] for tap in range(3)]).max(axis=0)
