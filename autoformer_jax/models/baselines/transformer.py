"""The Transformer as the Autoformer paper compares with it, and Informer (Zhou et al., 2021)."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from autoformer_jax.batch import Inputs, Outputs, Shapes
from autoformer_jax.config_fields import document_inherited_fields
from autoformer_jax.errors import require_integer
from autoformer_jax.layers import Embedding, ForwardOptions
from autoformer_jax.layers.attention import Attention, AttentionLayer, Distilling
from autoformer_jax.layers.basic import LayerNorm, Linear
from autoformer_jax.layers.embedding import sinusoids
from autoformer_jax.layers.encoder_decoder import FeedForwardSlot
from autoformer_jax.models.base import Model
from autoformer_jax.models.network import NetworkConfig, require_heads
from autoformer_jax.models.registry import register
from autoformer_jax.ops.layout import channels_first, channels_last


@register
@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True)
class TransformerConfig(NetworkConfig):
    """The Transformer baseline: an encoder and a decoder that forecast all steps in one pass.

    Attributes:
        heads: The number of attention heads. It must divide d_model.
    """

    name: str = "transformer"
    heads: int = 8
    ignores = ("static",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_heads(self.heads, self.d_model)

    def build(self, shapes: Shapes, *, rngs: nnx.Rngs) -> "Transformer":
        """Returns the model for windows of these shapes, with weights drawn from ``rngs``."""
        return Transformer(self, shapes, rngs=rngs)

    def make_feed_forward(self, *, rngs: nnx.Rngs) -> FeedForwardSlot:
        """Returns a layer's feed-forward block. Override it to use another."""
        return self._feed_forward(rngs, bias=True)


@register
@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True)
class InformerConfig(TransformerConfig):
    """The Informer baseline: a Transformer with sparse attention.

    Its encoder halves the length of the sequence between layers.

    Attributes:
        query_factor: The sparsity of attention. Out of L queries, only query_factor * ceil(ln L)
            attend to the keys.
    """

    name: str = "informer"
    query_factor: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("model.query_factor", self.query_factor, 1)


class Transformer(Model):
    """Also Informer, by its config. It does not decompose: its whole forecast is the trend."""

    config: TransformerConfig

    def __init__(self, config: TransformerConfig, shapes: Shapes, *, rngs: nnx.Rngs) -> None:
        self.config, self.shapes, self.overlap = config, shapes, config.overlap_for(shapes)
        width, bfloat16 = config.d_model, config.precision == "bfloat16"
        factor = config.query_factor if isinstance(config, InformerConfig) else None

        def embedding() -> Embedding:
            return Embedding(shapes.channels, shapes.marks, width, config.embedding, rngs=rngs)

        def attention() -> Attention:
            return Attention(width, config.heads, factor=factor, bfloat16=bfloat16, rngs=rngs)

        def layer(*, decodes: bool) -> AttentionLayer:
            own, cross = attention(), attention() if decodes else None
            return AttentionLayer(width, own, cross, config.make_feed_forward(rngs=rngs))

        self.encoder_embedding, self.decoder_embedding = embedding(), embedding()
        self.encoder = nnx.List(layer(decodes=False) for _ in range(config.encoder_layers))
        halvings = config.encoder_layers - 1 if factor else 0
        self.distilling = nnx.List(Distilling(width, rngs=rngs) for _ in range(halvings))
        self.decoder = nnx.List(layer(decodes=True) for _ in range(config.decoder_layers))
        self.encoder_norm, self.decoder_norm = LayerNorm(width), LayerNorm(width)
        self.projection = Linear(width, len(shapes.targets), bias=True, rngs=rngs)

    def forward(self, inputs: Inputs, options: ForwardOptions) -> Outputs:
        # In evaluation Informer samples the same keys each time, so that its forecasts repeat.
        key = options.key
        key = jax.random.key(0) if key is None else jax.random.fold_in(key, 2**31 - 1)
        random_keys = (jax.random.fold_in(key, site) for site in itertools.count())

        def embed(embedding: Embedding, values: jax.Array, marks: jax.Array) -> jax.Array:
            h = embedding(values, marks)
            table = sinusoids(h.shape[1], h.shape[2], np.float32)
            return channels_first(options.dropout(h + table[None].astype(h.dtype)))

        h = embed(self.encoder_embedding, inputs.history, inputs.history_marks)
        for layer, distil in itertools.zip_longest(self.encoder, self.distilling):
            h = options.checkpointed(layer, random_keys=random_keys)(h)
            h = h if distil is None else distil(h)
        encoded, first = self.encoder_norm(h), self.shapes.context - self.overlap
        h = embed(
            self.decoder_embedding,
            jnp.pad(inputs.history[:, first:], [(0, 0), (0, self.shapes.horizon), (0, 0)]),
            jnp.concatenate([inputs.history_marks[:, first:], inputs.future_marks], axis=1),
        )
        for layer in self.decoder:
            h = options.checkpointed(layer, random_keys=random_keys)(h, encoded)
        forecast = self.projection(self.decoder_norm(h[..., self.overlap :]))
        return Outputs(forecast=channels_last(forecast))
