"""Autoformer as its paper has it (Wu, Xu, Wang and Long, NeurIPS 2021).

`layers/encoder_decoder.py` has equations 2 to 4, and `recipe.py` builds our additions around this.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from autoformer_jax import layers
from autoformer_jax.batch import Inputs, Outputs, Shapes
from autoformer_jax.config_fields import document_inherited_fields, traced
from autoformer_jax.errors import require_choice, require_integer, require_number
from autoformer_jax.layers import ForwardOptions
from autoformer_jax.layers.basic import CircularProjection, Projection
from autoformer_jax.layers.encoder_decoder import (
    Correlations,
    DecompositionSlot,
    MixerSlot,
    decoder_start,
)
from autoformer_jax.models.base import Model, ModelConfig
from autoformer_jax.models.network import NetworkConfig, require_heads
from autoformer_jax.ops.autocorrelation import Memory
from autoformer_jax.ops.decomposition import Edges
from autoformer_jax.ops.lags import lag_count

LagSharing = Literal["batch", "window", "head", "channel"]
ArrayMap = Callable[[jax.Array], jax.Array]


@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True)
class PaperConfig(NetworkConfig):
    """The settings of decomposition and auto-correlation, and the blocks that they make.

    Attributes:
        window: The number of steps in the moving average that separates the trend from the seasonal
            part.
        edges: How the moving average treats the ends of a sequence. With repeat, it pads with the
            end value. With inside, it averages only the values inside the sequence. With zeros, it
            pads with zeros.
        factor: The paper's factor c. A block of L tokens keeps floor(factor * ln L) lags.
        lags: A fixed number of lags for every block. None derives the number from the factor.
        lag_sharing: The unit that chooses one set of lags: batch, window, head or channel. A batch
            shares its lags only in training.
        heads: The number of heads, if lag_sharing is head. It must divide d_model.
        lag_zero: Whether lag 0 may be chosen.
        by_magnitude: Whether to rank lags by their absolute scores. Values at a lag with a negative
            score are then subtracted.
        smoothing: The number of neighbouring frequencies on each side over which the spectrum of
            the lags' scores is smoothed.
        memory: Whether the decoder reads the oldest or the newest tokens of the encoder's output,
            if the decoder's sequence is shorter.
    """

    window: int = traced(25)
    edges: Edges = "repeat"
    factor: float = 1.5
    lags: int | None = traced(None)
    lag_sharing: LagSharing = "window"
    heads: int = 8
    lag_zero: bool = True
    by_magnitude: bool = False
    smoothing: int = 0
    memory: Memory = "oldest"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("model.window", self.window, 1, 100_000)
        require_number("model.factor", self.factor)
        if self.lags is not None:
            require_integer("model.lags", self.lags, 1)
        require_choice("model.lag_sharing", self.lag_sharing, get_args(LagSharing))
        require_choice("model.edges", self.edges, get_args(Edges))
        require_choice("model.memory", self.memory, get_args(Memory))
        require_integer("model.smoothing", self.smoothing, 0, 10_000)
        require_integer("model.heads", self.heads, 1)
        if self.lag_sharing == "head":
            require_heads(self.heads, self.d_model)

    def make_mixer(self, length: int, source_length: int, *, rngs: nnx.Rngs) -> MixerSlot:
        """Returns the block that mixes along time. Override it to replace auto-correlation.

        Args:
            length: The number of tokens in the block's input ``x``, and in its result.
            source_length: The number of tokens in the block's ``source``, which is ``x`` or the
                encoder's output.
            rngs: The random streams for the initial weights.
        """
        names = ("factor", "lags", "lag_zero", "by_magnitude", "smoothing", "memory")
        return layers.AutoCorrelationLayer(
            self.d_model,
            groups={"head": self.heads, "channel": self.d_model}.get(self.lag_sharing, 1),
            share_lags=self.lag_sharing == "batch",
            bfloat16=self.precision == "bfloat16",
            rngs=rngs,
            **{name: getattr(self, name) for name in names},
        )

    def make_decomposition(self, *, rngs: nnx.Rngs) -> DecompositionSlot:
        """Returns a layer's decomposition block. Override it to use another.

        Within a layer, ``options.settings["window"]`` is measured in tokens and not in steps.
        """
        return layers.Decomposition(edges=self.edges)

    def lengths_for(self, shapes: Shapes) -> tuple[int, int]:
        """Returns the length of the encoder's sequence, and that of the decoder's."""
        return shapes.context, self.overlap_for(shapes) + shapes.horizon

    def lags_for(self, shapes: Shapes) -> tuple[int, int]:
        """Returns the number of lags in the encoder's blocks, and in the decoder's."""
        encoder, decoder = (lag_count(n, self.factor, self.lags) for n in self.lengths_for(shapes))
        return encoder, decoder

    def _sweepable(self) -> set[str]:
        # A mixer of the user's may not mask its lags, so there they are compiled in.
        names = super()._sweepable()
        return names | {"factor"} if self.is_built_in else names - {"lags"}

    def _shared_by(
        self, configs: Sequence[Any], shapes: Shapes
    ) -> tuple[ModelConfig, list[dict[str, Any]]]:
        """The step is compiled for the most lags, and each member masks the rest."""
        _, settings = super()._shared_by(configs, shapes)
        settings = [{name: x for name, x in own.items() if name != "lags"} for own in settings]
        counts = [config.lags_for(shapes) for config in configs]
        if len(set(counts)) == 1:
            return self, settings
        return dataclasses.replace(self, lags=max(map(max, counts))), [
            own | {"lags": np.array(pair)} for own, pair in zip(settings, counts, strict=True)
        ]


class PaperAutoformer(Model):
    """An encoder of the history, and a decoder that refines a seasonal part and a trend."""

    config: PaperConfig

    def __init__(self, config: PaperConfig, shapes: Shapes, *, rngs: nnx.Rngs) -> None:
        self.config, self.shapes = config, shapes
        encoder_length, decoder_length = config.lengths_for(shapes)
        self.encoder_embedding = self._make_embedding(encoder_length, rngs)
        self.encoder = nnx.List(
            layers.EncoderLayer(
                mixer=config.make_mixer(encoder_length, encoder_length, rngs=rngs),
                feed_forward=config.make_feed_forward(rngs=rngs),
                decomposition=config.make_decomposition(rngs=rngs),
            )
            for _ in range(config.encoder_layers)
        )
        self.decoder_embedding = self._make_embedding(decoder_length, rngs)
        self.decoder = nnx.List(
            layers.DecoderLayer(
                mixer=config.make_mixer(decoder_length, decoder_length, rngs=rngs),
                cross_mixer=config.make_mixer(decoder_length, encoder_length, rngs=rngs),
                feed_forward=config.make_feed_forward(rngs=rngs),
                decomposition=config.make_decomposition(rngs=rngs),
                trend_projection=self._make_projection(rngs, of_trend=True),
            )
            for _ in range(config.decoder_layers)
        )
        self.encoder_norm, self.decoder_norm = self._make_norm(), self._make_norm()
        self.projection = self._make_projection(rngs, of_trend=False)

    def forward(self, inputs: Inputs, options: ForwardOptions) -> Outputs:
        """Computes the outputs for a batch whose shapes are checked. Call the model, not this."""
        shapes, overlap = self.shapes, self.config.overlap_for(self.shapes)
        history, marks = inputs.history, inputs.history_marks
        encoded, _, encoder_lags = self._encode(self.encoder_embedding(history, marks), options)

        seasonal, _ = layers.Decomposition(edges=self.config.edges)(history, options)
        seasonal, trend = decoder_start(history, seasonal, overlap, shapes.horizon)
        marks = jnp.concatenate([marks[:, shapes.context - overlap :], inputs.future_marks], axis=1)
        embedded = self.decoder_embedding(seasonal, marks)
        decoded, _, decoder_lags, added = self._decode(embedded, encoded, options)

        trend = shapes.select_targets(trend) + added[:, overlap:]
        forecast = trend + self.projection(decoded[:, overlap:])
        return outputs_with_lags(encoder_lags + decoder_lags, forecast=forecast, trend=trend)

    def _encode(
        self, x: jax.Array, options: ForwardOptions
    ) -> tuple[jax.Array, jax.Array, Correlations]:
        """Returns the encoder's output, the sum of the trends that it removed, and its lags."""
        x, trend, lags = options.dropout(x), jnp.zeros_like(x), []
        for layer in self.encoder:
            x, trend, found = _for_stack(options, 0).checkpointed(layer)(x, trend)
            lags += found
        return x if self.encoder_norm is None else self.encoder_norm(x), trend, lags

    def _decode(
        self, x: jax.Array, encoded: jax.Array, options: ForwardOptions
    ) -> tuple[jax.Array, jax.Array, Correlations, jax.Array]:
        """Returns the same for the decoder, and what it adds to the forecast's trend."""
        x, trend = options.dropout(x), jnp.zeros_like(x)
        lags, additions = Correlations(), list[jax.Array]()
        for layer in self.decoder:
            x, trend, found, added = _for_stack(options, 1).checkpointed(layer)(x, encoded, trend)
            lags, additions = lags + found, [*additions, added]
        x = x if self.decoder_norm is None else self.decoder_norm(x)
        return x, trend, lags, sum(additions[1:], additions[0])

    def _make_embedding(self, length: int, rngs: nnx.Rngs) -> layers.Embedding:
        shapes, config = self.shapes, self.config
        return layers.Embedding(
            shapes.channels, shapes.marks, config.d_model, config.embedding, rngs=rngs
        )

    def _make_projection(self, rngs: nnx.Rngs, *, of_trend: bool) -> ArrayMap:
        sizes = self.config.d_model, len(self.shapes.targets)
        if of_trend:
            return CircularProjection(*sizes, initializer="uniform", rngs=rngs)
        return Projection(*sizes, bias=True, rngs=rngs)

    def _make_norm(self) -> ArrayMap | None:
        return layers.SeasonalNorm(self.config.d_model)


def outputs_with_lags(correlations: Correlations, **fields: Any) -> Outputs:
    """Returns `Outputs` with these fields, and the lags, weights and scores of each block."""
    for name in ("lags", "weights", "scores"):
        fields[name] = tuple(getattr(found, name) for found in correlations)
    return Outputs(**fields)


def _for_stack(options: ForwardOptions, stack: int) -> ForwardOptions:
    """Gives the encoder (0) or the decoder (1) its own number of lags, if one is set."""
    lags: Any = options.settings.get("lags")
    return options.with_settings(
        kept_lags=None if lags is None else jnp.broadcast_to(jnp.asarray(lags), 2)[stack]
    )
