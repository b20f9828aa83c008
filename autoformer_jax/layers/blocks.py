"""The encoder and decoder layers: equations 3 and 4 of the paper."""

import dataclasses
from typing import Literal

import jax
from flax import nnx

from autoformer_jax import ops
from autoformer_jax.layers.basic import (
    Activation,
    CircularConvolution,
    Dropout,
    FeedForward,
    Linear,
)
from autoformer_jax.ops.folded import Projections, folded_auto_correlation

TrendMap = Literal["circular", "stepwise"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pass:
    """What the layers of one stack share during one forward pass, apart from their weights."""

    window: int | jax.Array
    lags: int
    keep: jax.Array | None
    share_lags: bool | ops.Shard
    drop: Dropout
    bfloat16: bool

    def decompose(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        return ops.decompose(x, window=self.window, axis=-1)


class AutoCorrelationLayer(nnx.Module):
    """Auto-correlation between the original's four projections."""

    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.query = Linear(width, width, bias=True, rngs=rngs)
        self.key = Linear(width, width, bias=True, rngs=rngs)
        self.value = Linear(width, width, bias=True, rngs=rngs)
        self.out = Linear(width, width, bias=True, rngs=rngs)

    def __call__(self, x: jax.Array, source: jax.Array, run: Pass) -> ops.AutoCorrelation:
        projections = Projections(
            query=self.query.matrix().astype(x.dtype),
            key=self.key.matrix().astype(x.dtype),
            value=self.value.matrix().astype(x.dtype),
            out=self.out.matrix().astype(x.dtype),
        )
        return folded_auto_correlation(
            x,
            source,
            projections,
            lags=run.lags,
            keep=run.keep,
            share_lags=run.share_lags,
            bfloat16=run.bfloat16,
        )


class EncoderLayer(nnx.Module):
    """Keeps the seasonal part after each of its two steps, and discards the trend."""

    def __init__(self, width: int, hidden: int, activation: Activation, *, rngs: nnx.Rngs) -> None:
        self.correlation = AutoCorrelationLayer(width, rngs=rngs)
        self.feed_forward = FeedForward(width, hidden, activation, rngs=rngs)

    def __call__(self, h: jax.Array, run: Pass) -> tuple[jax.Array, ops.AutoCorrelation]:
        found = self.correlation(h, h, run)
        h, _ = run.decompose(h + run.drop(found.values))
        h, _ = run.decompose(h + self.feed_forward(h, run.drop, bfloat16=run.bfloat16))
        return h, found


class DecoderLayer(nnx.Module):
    """Refines the seasonal part, and projects the three trends that it sheds to the targets."""

    def __init__(
        self,
        width: int,
        hidden: int,
        targets: int,
        activation: Activation,
        trend_map: TrendMap,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.correlation = AutoCorrelationLayer(width, rngs=rngs)
        self.cross_correlation = AutoCorrelationLayer(width, rngs=rngs)
        self.feed_forward = FeedForward(width, hidden, activation, rngs=rngs)
        self.trend_projection = (
            CircularConvolution(width, targets, start="uniform", rngs=rngs)
            if trend_map == "circular"
            else Linear(width, targets, bias=False, rngs=rngs)
        )

    def __call__(
        self, h: jax.Array, memory: jax.Array, run: Pass
    ) -> tuple[jax.Array, jax.Array, tuple[ops.AutoCorrelation, ops.AutoCorrelation]]:
        own = self.correlation(h, h, run)
        h, trend1 = run.decompose(h + run.drop(own.values))
        cross = self.cross_correlation(h, memory, run)
        h, trend2 = run.decompose(h + run.drop(cross.values))
        h, trend3 = run.decompose(h + self.feed_forward(h, run.drop, bfloat16=run.bfloat16))
        return h, self.trend_projection(trend1 + trend2 + trend3), (own, cross)
