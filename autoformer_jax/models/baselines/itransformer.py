"""iTransformer (Liu et al., ICLR 2024): attention between channels, each of which is one token."""

import dataclasses

import jax.numpy as jnp
from flax import nnx

from autoformer_jax.batch import Inputs, Outputs, Shapes
from autoformer_jax.config_fields import document_inherited_fields, traced
from autoformer_jax.layers import FeedForward, ForwardOptions
from autoformer_jax.layers.attention import Attention, AttentionLayer
from autoformer_jax.layers.basic import LayerNorm, Projection
from autoformer_jax.models.base import Model
from autoformer_jax.models.network import EncoderConfig
from autoformer_jax.models.registry import register
from autoformer_jax.ops.layout import channels_first, channels_last
from autoformer_jax.ops.normalization import instance_norm


@register
@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True)
class ITransformerConfig(EncoderConfig):
    """The iTransformer baseline, which attends across variables and not across time.

    The defaults are its authors' settings for ETTh1.
    """

    name: str = "itransformer"
    d_model: int = 256
    d_ff: int = 256
    encoder_layers: int = 2
    heads: int = 8
    dropout: float = traced(0.1)
    ignores = ("static",)

    def build(self, shapes: Shapes, *, rngs: nnx.Rngs) -> "ITransformer":
        """Returns the model for windows of these shapes, with weights drawn from ``rngs``."""
        return ITransformer(self, shapes, rngs=rngs)


class ITransformer(Model):
    """Each mark is a token too. As in neuralforecast, that token covers the horizon as well."""

    def __init__(self, config: ITransformerConfig, shapes: Shapes, *, rngs: nnx.Rngs) -> None:
        self.config, self.shapes, width = config, shapes, config.d_model

        def layer() -> AttentionLayer:
            attention = Attention(width, config.heads, factor=None, bfloat16=False, rngs=rngs)
            feed_forward = FeedForward(width, config.d_ff, bias=True, rngs=rngs)
            return AttentionLayer(width, attention, None, feed_forward)

        rows = shapes.context + shapes.horizon
        self.embedding = Projection(shapes.context, width, bias=True, rngs=rngs)
        self.mark_embedding = Projection(rows, width, bias=True, rngs=rngs)
        self.encoder = nnx.List(layer() for _ in range(config.encoder_layers))
        self.norm, self.head = (
            LayerNorm(width),
            Projection(width, shapes.horizon, bias=True, rngs=rngs),
        )

    def forward(self, inputs: Inputs, options: ForwardOptions) -> Outputs:
        history, level, scale = instance_norm(inputs.history.mT)
        marks = jnp.concatenate([inputs.history_marks, inputs.future_marks], axis=1).mT
        tokens = jnp.concatenate([self.embedding(history), self.mark_embedding(marks)], axis=1)
        h = channels_first(options.dropout(tokens))
        for layer in self.encoder:
            h = options.checkpointed(layer, random_keys=iter(()))(h)
        forecast = self.head(channels_last(self.norm(h[..., : self.shapes.channels])))
        return Outputs(forecast=self.shapes.select_targets((forecast * scale + level).mT))
