"""The encoder and decoder layers: equations 3 and 4 of the paper."""

import dataclasses
from collections.abc import Callable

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
from autoformer_jax.ops.autocorrelation import Memory, by_groups, fit_length
from autoformer_jax.ops.decomposition import Edges
from autoformer_jax.ops.folded import Projections, folded_auto_correlation
from autoformer_jax.ops.lags import Selection
from autoformer_jax.ops.layout import channels_first, channels_last

# The sum of the trends that a stack has shed, for its feed-forward blocks to see. The paper's see
# only the seasonal part, and so cannot tell a hot day from a cold one: None.
Level = jax.Array | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pass:
    """What the layers of one stack share during one forward pass, apart from their weights.

    ``groups`` counts the groups of channels that have lags of their own.
    """

    window: int | jax.Array
    edges: Edges
    selection: Selection
    groups: int
    memory: Memory
    drop: Dropout
    bfloat16: bool

    def decompose(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        return ops.decompose(x, window=self.window, edges=self.edges, axis=-1)


class AutoCorrelationLayer(nnx.Module):
    """Auto-correlation between the original's four projections."""

    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.query = Linear(width, width, bias=True, rngs=rngs)
        self.key = Linear(width, width, bias=True, rngs=rngs)
        self.value = Linear(width, width, bias=True, rngs=rngs)
        self.out = Linear(width, width, bias=True, rngs=rngs)

    def __call__(self, x: jax.Array, source: jax.Array, run: Pass) -> ops.AutoCorrelation:
        if run.groups > 1:
            return self._unfolded(x, source, run)
        projections = Projections(
            query=self.query.matrix().astype(x.dtype),
            key=self.key.matrix().astype(x.dtype),
            value=self.value.matrix().astype(x.dtype),
            out=self.out.matrix().astype(x.dtype),
        )
        return folded_auto_correlation(
            x, source, projections, run.selection, memory=run.memory, bfloat16=run.bfloat16
        )

    def _unfolded(self, x: jax.Array, source: jax.Array, run: Pass) -> ops.AutoCorrelation:
        """Rolls that differ between channels do not commute with a map over them."""
        width, batch, length = x.shape

        def grouped(linear: Linear, x: jax.Array) -> jax.Array:
            mapped = fit_length(channels_last(linear(x, bfloat16=run.bfloat16)), length, run.memory)
            return mapped.reshape(batch, length, run.groups, width // run.groups)

        q, k, v = grouped(self.query, x), grouped(self.key, source), grouped(self.value, source)
        found = by_groups(q, k, v, run.selection, 1)
        merged = channels_first(found.values.reshape(batch, length, width))
        return dataclasses.replace(found, values=self.out(merged, bfloat16=run.bfloat16))


class EncoderLayer(nnx.Module):
    """Keeps the seasonal part after each of its two steps."""

    def __init__(self, width: int, hidden: int, activation: Activation, *, rngs: nnx.Rngs) -> None:
        self.correlation = AutoCorrelationLayer(width, rngs=rngs)
        self.feed_forward = FeedForward(width, hidden, activation, rngs=rngs)

    def __call__(
        self, h: jax.Array, level: Level, run: Pass
    ) -> tuple[jax.Array, Level, ops.AutoCorrelation]:
        found = self.correlation(h, h, run)
        h, trend = run.decompose(h + run.drop(found.values))
        h, _, level = _feed(self.feed_forward, h, trend, level, run)
        return h, level, found


class DecoderLayer(nnx.Module):
    """Refines the seasonal part, and projects the three trends that it sheds to the targets."""

    def __init__(
        self,
        width: int,
        hidden: int,
        activation: Activation,
        make_projection: Callable[[], Linear | CircularConvolution],
        *,
        rngs: nnx.Rngs,
    ) -> None:
        self.correlation = AutoCorrelationLayer(width, rngs=rngs)
        self.cross_correlation = AutoCorrelationLayer(width, rngs=rngs)
        self.feed_forward = FeedForward(width, hidden, activation, rngs=rngs)
        self.trend_projection = make_projection()

    def __call__(
        self, h: jax.Array, level: Level, memory: jax.Array, run: Pass
    ) -> tuple[jax.Array, Level, jax.Array, list[ops.AutoCorrelation]]:
        own = self.correlation(h, h, run)
        h, trend1 = run.decompose(h + run.drop(own.values))
        cross = self.cross_correlation(h, memory, run)
        h, trend2 = run.decompose(h + run.drop(cross.values))
        h, shed, level = _feed(self.feed_forward, h, trend1 + trend2, level, run)
        return h, level, self.trend_projection(shed), [own, cross]


def _feed(
    block: FeedForward, h: jax.Array, shed: jax.Array, level: Level, run: Pass
) -> tuple[jax.Array, jax.Array, Level]:
    """A layer's last step. Returns the seasonal part, all that the layer shed, and the level."""
    seen = h if level is None else h + level + shed
    h, trend = run.decompose(h + block(seen, run.drop, bfloat16=run.bfloat16))
    return h, shed + trend, None if level is None else level + shed + trend
