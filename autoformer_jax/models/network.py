"""The settings that models with an encoder and a decoder share, and those with an encoder alone."""

import dataclasses
from typing import Literal, get_args

from flax import nnx

from autoformer_jax.batch import Shapes
from autoformer_jax.config_fields import document_inherited_fields, traced
from autoformer_jax.errors import UserError, require_choice, require_integer, require_number
from autoformer_jax.layers.blocks import Activation, FeedForward
from autoformer_jax.layers.embedding import EmbeddingKind
from autoformer_jax.layers.encoder_decoder import FeedForwardSlot
from autoformer_jax.models.base import ModelConfig

Precision = Literal["float32", "tensorfloat32", "bfloat16"]


@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkConfig(ModelConfig):
    """The settings of an encoder and a decoder. The defaults suit a CPU.

    Attributes:
        d_model: The width of the network. The paper uses 512.
        d_ff: The hidden width of each feed-forward block. The paper uses 2048.
        encoder_layers: The number of layers in the encoder. The paper uses 2.
        decoder_layers: The number of layers in the decoder.
        overlap: The number of past steps that the decoder's input starts with (label_len in the
            authors' code). None means half the context.
        dropout: The dropout rate.
        activation: The activation of the feed-forward blocks: gelu or relu.
        embedding: How the calendar is embedded. With cycles, it is a linear map of sines and
            cosines. With timeF, it is a linear map of the paper's features. With learned or fixed,
            it is looked up in the authors' learned or sinusoidal tables.
        precision: The precision of matrix products. With float32, they stay float32 on every
            device. With tensorfloat32, a recent GPU rounds their operands to that format, and a TPU
            uses three bfloat16 passes. With bfloat16, the operands of the large products are
            rounded to bfloat16. All other arithmetic stays float32.
    """

    d_model: int = 32
    d_ff: int = 64
    encoder_layers: int = 1
    decoder_layers: int = 1
    overlap: int | None = None
    dropout: float = traced(0.1)
    activation: Activation = "gelu"
    embedding: EmbeddingKind = "cycles"
    precision: Precision = "float32"

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_encoder(self)
        require_integer("model.decoder_layers", self.decoder_layers, 1, 64)
        if self.overlap is not None:
            require_integer("model.overlap", self.overlap, 0)
        require_choice("model.activation", self.activation, get_args(Activation))
        require_choice("model.embedding", self.embedding, get_args(EmbeddingKind))
        require_choice("model.precision", self.precision, get_args(Precision))

    def make_feed_forward(self, *, rngs: nnx.Rngs) -> FeedForwardSlot:
        """Returns a layer's feed-forward block. Override it to use another."""
        return self._feed_forward(rngs)

    def _feed_forward(self, rngs: nnx.Rngs, **options: bool) -> FeedForward:
        options["bfloat16"] = self.precision == "bfloat16"
        return FeedForward(self.d_model, self.d_ff, self.activation, rngs=rngs, **options)

    def for_other_contexts(self, shapes: Shapes) -> ModelConfig:
        """Returns the config under which weights trained on ``shapes`` take any context."""
        return self

    def overlap_for(self, shapes: Shapes) -> int:
        """Returns the steps of history that the decoder starts from."""
        overlap = shapes.context // 2 if self.overlap is None else self.overlap
        if overlap > shapes.context:
            raise UserError(
                f"model.overlap is {overlap}, but the context is {shapes.context}. The decoder"
                " cannot start from more history than there is: lower model.overlap or raise"
                " data.context."
            )
        return overlap


@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderConfig(ModelConfig):
    """The settings of a Transformer's encoder.

    Attributes:
        d_model: The width of the network.
        d_ff: The hidden width of each feed-forward block.
        encoder_layers: The number of layers in the encoder.
        heads: The number of attention heads. It must divide d_model.
        dropout: The dropout rate.
    """

    d_model: int = 16
    d_ff: int = 128
    encoder_layers: int = 3
    heads: int = 4
    dropout: float = traced(0.3)

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_encoder(self)
        require_heads(self.heads, self.d_model)


def _require_encoder(config: NetworkConfig | EncoderConfig) -> None:
    require_integer("model.d_model", config.d_model, 1, 8192)
    require_integer("model.d_ff", config.d_ff, 1, 32768)
    require_integer("model.encoder_layers", config.encoder_layers, 1, 64)
    require_number("model.dropout", config.dropout, allow_zero=True, below=1)


def require_heads(heads: int, width: int) -> None:
    """Refuses a number of heads that does not divide the width."""
    require_integer("model.heads", heads, 1)
    if width % heads:
        raise UserError(f"model.heads is {heads}. Give a divisor of model.d_model, {width}.")
