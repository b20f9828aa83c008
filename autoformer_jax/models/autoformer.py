"""Autoformer (Wu, Xu, Wang and Long, NeurIPS 2021)."""

import dataclasses
from typing import get_args

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from autoformer_jax.data.windows import Inputs, Shapes
from autoformer_jax.errors import require_choice, require_integer, require_number
from autoformer_jax.layers.basic import Linear, SeasonalNorm
from autoformer_jax.layers.blocks import DecoderLayer, EncoderLayer, Pass, TrendMap
from autoformer_jax.layers.embedding import Embedding
from autoformer_jax.models.base import Call, Model, Parts
from autoformer_jax.models.network import NetworkConfig
from autoformer_jax.ops.autocorrelation import lag_count


@dataclasses.dataclass(frozen=True, kw_only=True)
class AutoformerConfig(NetworkConfig):
    """The network. The defaults are the paper's, but for widths that suit a CPU."""

    name: str = "autoformer"
    """Or a baseline, which has flags of its own: transformer, informer, dlinear or line."""
    window: int = 25
    """Steps in the moving average that splits trend from season."""
    factor: float = 3.0
    """A block of length L keeps floor(factor * ln L) lags."""
    lags: int | None = None
    """A fixed number of lags for every block, in place of the factor's."""
    trend_map: TrendMap = "circular"
    """From the decoder's trends to the targets: three taps that wrap round, which mix the first
    step into the last; or each step by itself."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("model.window", self.window, 1, 100_000)
        require_number("model.factor", self.factor)
        if self.lags is not None:
            require_integer("model.lags", self.lags, 1)
        require_choice("model.trend_map", self.trend_map, get_args(TrendMap))

    def build(self, shapes: Shapes, *, rngs: nnx.Rngs) -> "Autoformer":
        return Autoformer(self, shapes, rngs=rngs)

    def lags_for(self, shapes: Shapes) -> tuple[int, int]:
        """The number of lags in the encoder's blocks, and in the decoder's."""
        encoder, decoder = shapes.context, self.overlap_for(shapes) + shapes.horizon
        return lag_count(encoder, self.factor, self.lags), lag_count(
            decoder, self.factor, self.lags
        )


class Autoformer(Model):
    """The encoder and decoder. `Model` says how it is called."""

    config: AutoformerConfig

    def __init__(self, config: AutoformerConfig, shapes: Shapes, *, rngs: nnx.Rngs) -> None:
        self.config = config
        self.shapes = shapes
        self.overlap = config.overlap_for(shapes)
        width, hidden, targets = config.d_model, config.d_ff, len(shapes.targets)

        def embedding() -> Embedding:
            return Embedding(shapes.channels, shapes.marks, width, config.embedding, rngs=rngs)

        self.encoder_embedding = embedding()
        self.encoder = nnx.List(
            EncoderLayer(width, hidden, config.activation, rngs=rngs)
            for _ in range(config.encoder_layers)
        )
        self.encoder_norm = SeasonalNorm(width)
        self.decoder_embedding = embedding()
        self.decoder = nnx.List(
            DecoderLayer(width, hidden, targets, config.activation, config.trend_map, rngs=rngs)
            for _ in range(config.decoder_layers)
        )
        self.decoder_norm = SeasonalNorm(width)
        self.projection = Linear(width, targets, bias=True, rngs=rngs)

    def _parts(self, inputs: Inputs, call: Call) -> Parts:
        keep = (None, None) if call.lags is None else jnp.broadcast_to(call.lags, (2,))
        encoding, decoding = (
            Pass(
                window=self.config.window if call.window is None else call.window,
                lags=count,
                keep=keep[stack],
                share_lags=call.shard or False,
                drop=call.drop,
                bfloat16=self.config.precision == "bfloat16",
            )
            for stack, count in enumerate(self.config.lags_for(self.shapes))
        )
        blocks = []

        h = call.drop(self.encoder_embedding(inputs.history, inputs.history_marks))
        for encoder_layer in self.encoder:
            h, block = call.layer(encoder_layer, run=encoding)(h)
            blocks.append(block)
        memory = self.encoder_norm(h)

        seasonal, trend, marks = self._decoder_start(inputs, decoding)
        h = call.drop(self.decoder_embedding(seasonal, marks))
        for decoder_layer in self.decoder:
            h, shed, pair = call.layer(decoder_layer, run=decoding)(h, memory)
            trend += shed[..., self.overlap :]
            blocks.extend(pair)
        return trend, self.projection(self.decoder_norm(h)[..., self.overlap :]), blocks

    def _decoder_start(self, inputs: Inputs, run: Pass) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Equation 2: the seasonal input, the trend's start and the decoder's marks.

        The trend is only ever added to, so it is kept for the horizon and the targets alone.
        """
        horizon, first = self.shapes.horizon, self.shapes.context - self.overlap
        seasonal, _ = run.decompose(inputs.history)
        seasonal = jnp.pad(seasonal[..., first:], [(0, 0), (0, 0), (0, horizon)])
        level = inputs.history.mean(axis=-1, keepdims=True)[np.array(self.shapes.targets)]
        marks = jnp.concatenate([inputs.history_marks[..., first:], inputs.future_marks], axis=-1)
        return seasonal, jnp.repeat(level, horizon, axis=-1), marks
