"""The Transformer as the Autoformer paper compares with it, and Informer (Zhou et al., 2021)."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from autoformer_jax.data.windows import Inputs, Shapes
from autoformer_jax.errors import require_integer
from autoformer_jax.layers.attention import Attending, AttentionLayer, Distilling
from autoformer_jax.layers.basic import LayerNorm, Linear
from autoformer_jax.layers.embedding import Embedding, sinusoids
from autoformer_jax.models.base import Call, Model, Parts
from autoformer_jax.models.network import NetworkConfig, require_heads


@dataclasses.dataclass(frozen=True, kw_only=True)
class TransformerConfig(NetworkConfig):
    """The Transformer, which forecasts all steps in one pass."""

    name: str = "transformer"
    heads: int = 8
    """Heads of attention. They must divide d_model."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_heads(self.heads, self.d_model)

    def build(self, shapes: Shapes, *, rngs: nnx.Rngs) -> "Transformer":
        return Transformer(self, shapes, rngs=rngs)


@dataclasses.dataclass(frozen=True, kw_only=True)
class InformerConfig(TransformerConfig):
    """Informer: the Transformer with sparse attention, and an encoder that halves its length."""

    name: str = "informer"
    query_factor: int = 3
    """Of L queries, query_factor * ceil(ln L) attend."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("model.query_factor", self.query_factor, 1)


class Transformer(Model):
    """Also Informer, by its config. It does not decompose: its whole forecast is the trend."""

    config: TransformerConfig

    def __init__(self, config: TransformerConfig, shapes: Shapes, *, rngs: nnx.Rngs) -> None:
        self.config, self.shapes, self.overlap = config, shapes, config.overlap_for(shapes)
        width, halvings = config.d_model, isinstance(config, InformerConfig)

        def embedding() -> Embedding:
            return Embedding(shapes.channels, shapes.marks, width, config.embedding, rngs=rngs)

        def layers(count: int, *, cross: bool) -> nnx.List[AttentionLayer]:
            return nnx.List(
                AttentionLayer(width, config.d_ff, config.activation, cross=cross, rngs=rngs)
                for _ in range(count)
            )

        self.encoder_embedding, self.decoder_embedding = embedding(), embedding()
        self.encoder = layers(config.encoder_layers, cross=False)
        self.distilling = nnx.List(
            Distilling(width, rngs=rngs) for _ in range((config.encoder_layers - 1) * halvings)
        )
        self.decoder = layers(config.decoder_layers, cross=True)
        self.encoder_norm, self.decoder_norm = LayerNorm(width), LayerNorm(width)
        self.projection = Linear(width, len(shapes.targets), bias=True, rngs=rngs)

    def _parts(self, inputs: Inputs, call: Call) -> Parts:
        # In evaluation Informer samples the same keys each time, so that its forecasts repeat.
        key = jax.random.key(0) if call.key is None else jax.random.fold_in(call.key, 2**31 - 1)
        run = Attending(
            heads=self.config.heads,
            factor=getattr(self.config, "query_factor", None),
            keys=(jax.random.fold_in(key, site) for site in itertools.count()),
            drop=call.drop,
            bfloat16=self.config.precision == "bfloat16",
        )

        def embed(embedding: Embedding, values: jax.Array, marks: jax.Array) -> jax.Array:
            h = embedding(values, marks)
            table = sinusoids(h.shape[-1], len(h), np.float32)
            return call.drop(h + table.T[:, None].astype(h.dtype))

        h = embed(self.encoder_embedding, inputs.history, inputs.history_marks)
        for layer, distil in itertools.zip_longest(self.encoder, self.distilling):
            h = call.layer(layer, run=run)(h)
            h = h if distil is None else distil(h)
        memory, first = self.encoder_norm(h), self.shapes.context - self.overlap
        h = embed(
            self.decoder_embedding,
            jnp.pad(inputs.history[..., first:], [(0, 0), (0, 0), (0, self.shapes.horizon)]),
            jnp.concatenate([inputs.history_marks[..., first:], inputs.future_marks], axis=-1),
        )
        for layer in self.decoder:
            h = call.layer(layer, run=run)(h, memory)
        forecast = self.projection(self.decoder_norm(h[..., self.overlap :]))
        return forecast, forecast, []
