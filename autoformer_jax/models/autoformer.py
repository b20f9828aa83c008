"""Autoformer (Wu, Xu, Wang and Long, NeurIPS 2021)."""

import dataclasses
import functools
import itertools
from typing import Literal, get_args

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import ArrayLike

from autoformer_jax import ops
from autoformer_jax.data.windows import Inputs, Shapes
from autoformer_jax.errors import UserError, require_choice, require_integer, require_number
from autoformer_jax.layers.basic import Activation, Dropout, Linear, SeasonalNorm
from autoformer_jax.layers.blocks import DecoderLayer, EncoderLayer, Pass, TrendMap
from autoformer_jax.layers.embedding import Embedding, EmbeddingKind
from autoformer_jax.models.outputs import Outputs
from autoformer_jax.ops.autocorrelation import lag_count
from autoformer_jax.ops.layout import channels_first, channels_last

Precision = Literal["float32", "bfloat16"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class AutoformerConfig:
    """The network. The defaults are the paper's, but for widths that suit a CPU."""

    d_model: int = 16
    """Width of the network. The paper's is 512."""
    d_ff: int = 32
    """Width inside each feed-forward block. The paper's is 2048."""
    encoder_layers: int = 2
    """Layers in the encoder."""
    decoder_layers: int = 1
    """Layers in the decoder."""
    window: int = 25
    """Steps in the moving average that splits trend from season."""
    factor: float = 3.0
    """A block of length L keeps floor(factor * ln L) lags."""
    lags: int | None = None
    """A fixed number of lags for every block, in place of the factor's."""
    overlap: int | None = None
    """Steps of history that the decoder starts from. None: half the context."""
    dropout: float = 0.05
    """Share of activations dropped in training."""
    activation: Activation = "gelu"
    """The feed-forward blocks' activation."""
    embedding: EmbeddingKind = "timeF"
    """How calendar marks enter: a linear map, learned tables or sinusoidal tables."""
    trend_map: TrendMap = "circular"
    """From the decoder's trends to the targets: three taps that wrap round, which mix the first
    step into the last; or each step by itself."""
    precision: Precision = "float32"
    """With bfloat16, the large matrix products round their factors to it. All else is float32."""

    def __post_init__(self) -> None:
        require_integer("model.d_model", self.d_model, 1, 8192)
        require_integer("model.d_ff", self.d_ff, 1, 32768)
        require_integer("model.encoder_layers", self.encoder_layers, 1, 64)
        require_integer("model.decoder_layers", self.decoder_layers, 1, 64)
        require_integer("model.window", self.window, 1, 100_000)
        require_number("model.factor", self.factor)
        if self.lags is not None:
            require_integer("model.lags", self.lags, 1)
        if self.overlap is not None:
            require_integer("model.overlap", self.overlap, 0)
        require_number("model.dropout", self.dropout, allow_zero=True, below=1)
        require_choice("model.activation", self.activation, get_args(Activation))
        require_choice("model.trend_map", self.trend_map, get_args(TrendMap))
        require_choice("model.precision", self.precision, get_args(Precision))
        require_choice("model.embedding", self.embedding, get_args(EmbeddingKind))

    def overlap_for(self, shapes: Shapes) -> int:
        """The steps of history that the decoder starts from."""
        overlap = shapes.context // 2 if self.overlap is None else self.overlap
        if overlap > shapes.context:
            raise UserError(
                f"model.overlap is {overlap}, but the context is {shapes.context}. The decoder"
                " cannot start from more history than there is: lower model.overlap or raise"
                " data.context."
            )
        return overlap

    def lags_for(self, shapes: Shapes) -> tuple[int, int]:
        """The number of lags in the encoder's blocks, and in the decoder's."""
        encoder, decoder = shapes.context, self.overlap_for(shapes) + shapes.horizon
        return lag_count(encoder, self.factor, self.lags), lag_count(
            decoder, self.factor, self.lags
        )


class Autoformer(nnx.Module):
    """The encoder and decoder. It holds weights only: randomness comes with each call.

    It computes in the wider of the weights' and the history's dtypes.
    """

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

    def __call__(
        self,
        inputs: Inputs,
        *,
        training: bool = False,
        key: jax.Array | None = None,
        dropout: ArrayLike | None = None,
        window: ArrayLike | None = None,
        lags: ArrayLike | None = None,
        shard: ops.Shard | None = None,
        remat: bool = False,
    ) -> Outputs:
        """Forecasts the horizon of each window.

        Args:
            inputs: Windows of the model's `Shapes`.
            training: Apply dropout, and let the batch share its lags, as the original does.
                Without it, a window's forecast does not depend on the rest of the batch.
            key: The random key for dropout. Training needs one unless the rate is 0.
            dropout: A rate in place of the config's. It may be traced.
            window: A window in place of the config's. It may be traced.
            lags: A number of lags, or the pair of the encoder's and the decoder's. It may be
                traced. The model is compiled for the config's number, and more gives NaN.
            shard: For training on a batch that is padded or split over devices. The lags and
                the dropout masks are then those that the whole batch gets on one device.
            remat: Have the gradient compute each layer again, in place of keeping its activations.
        """
        inputs = jax.tree.map(channels_first, self._checked(inputs))
        rate = self.config.dropout if dropout is None else dropout
        shard = shard or ops.Shard()
        drop = _dropout_stream(key, rate if training else 0.0, shard)
        keep = (None, None) if lags is None else jnp.broadcast_to(lags, (2,))
        encoding, decoding = (
            Pass(
                window=self.config.window if window is None else jnp.asarray(window),
                lags=count,
                keep=keep[stack],
                share_lags=training and shard,
                drop=drop,
                bfloat16=self.config.precision == "bfloat16",
            )
            for stack, count in enumerate(self.config.lags_for(self.shapes))
        )
        blocks, wrap = [], jax.checkpoint if remat else lambda layer: layer

        h = drop(self.encoder_embedding(inputs.history, inputs.history_marks))
        for encoder_layer in self.encoder:
            h, block = wrap(functools.partial(encoder_layer, run=encoding))(h)
            blocks.append(block)
        memory = self.encoder_norm(h)

        seasonal, trend, marks = self._decoder_start(inputs, decoding)
        h = drop(self.decoder_embedding(seasonal, marks))
        for decoder_layer in self.decoder:
            h, shed, pair = wrap(functools.partial(decoder_layer, run=decoding))(h, memory)
            trend += shed[..., self.overlap :]
            blocks.extend(pair)
        seasonal = self.projection(self.decoder_norm(h)[..., self.overlap :])
        trend, seasonal = channels_last(trend), channels_last(seasonal)

        return Outputs(
            forecast=trend + seasonal,
            trend=trend,
            seasonal=seasonal,
            lags=tuple(block.lags for block in blocks),
            weights=tuple(block.weights for block in blocks),
        )

    def _checked(self, inputs: Inputs) -> Inputs:
        """Asserts the shapes, and brings all inputs to the dtype to compute in."""
        inputs = jax.tree.map(jnp.asarray, inputs)
        shapes = self.shapes
        chex.assert_shape(inputs.history, (None, shapes.context, shapes.channels))
        batch = inputs.history.shape[0]
        chex.assert_shape(inputs.history_marks, (batch, shapes.context, shapes.marks))
        chex.assert_shape(inputs.future_marks, (batch, shapes.horizon, shapes.marks))
        with jax.numpy_dtype_promotion("standard"):
            dtype = jnp.result_type(inputs.history, self.projection.kernel[...])
        widened: Inputs = jax.tree.map(lambda x: x.astype(dtype), inputs)
        return widened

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


def _dropout_stream(key: jax.Array | None, rate: ArrayLike, shard: ops.Shard) -> Dropout:
    """Returns a function that drops with a fresh mask each time that it is called."""
    if isinstance(rate, int | float):
        require_number("dropout", rate, allow_zero=True, below=1)
        if rate == 0:
            return lambda x: x
    if key is None:
        raise UserError("Training with dropout needs a key: pass key=jax.random.key(0).")
    sites, part = itertools.count(), shard.index()
    return lambda x: ops.dropout(
        x, jax.random.fold_in(key, next(sites)), rate=rate, part=part, axis=1
    )
