"""The settings that all models with an encoder and a decoder have."""

import dataclasses
from typing import Literal, get_args

from autoformer_jax.data.windows import Shapes
from autoformer_jax.errors import UserError, require_choice, require_integer, require_number
from autoformer_jax.layers.basic import Activation
from autoformer_jax.layers.embedding import EmbeddingKind
from autoformer_jax.models.base import ModelConfig

Precision = Literal["float32", "bfloat16"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkConfig(ModelConfig):
    """The defaults suit a CPU."""

    d_model: int = 32
    """Width of the network. The paper's is 512."""
    d_ff: int = 64
    """Width inside each feed-forward block. The paper's is 2048."""
    encoder_layers: int = 1
    """Layers in the encoder. The paper has 2."""
    decoder_layers: int = 1
    """Layers in the decoder."""
    overlap: int | None = None
    """Steps of history that the decoder starts from. None: half the context."""
    dropout: float = 0.1
    """Share of activations dropped in training."""
    activation: Activation = "gelu"
    """The feed-forward blocks' activation."""
    embedding: EmbeddingKind = "cycles"
    """How the calendar enters: a linear map of its cycles' harmonics or of the original's features
    (timeF), or the original's learned or sinusoidal (fixed) tables."""
    precision: Precision = "float32"
    """With bfloat16, the large matrix products round their factors to it. All else is float32."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("model.d_model", self.d_model, 1, 8192)
        require_integer("model.d_ff", self.d_ff, 1, 32768)
        require_integer("model.encoder_layers", self.encoder_layers, 1, 64)
        require_integer("model.decoder_layers", self.decoder_layers, 1, 64)
        if self.overlap is not None:
            require_integer("model.overlap", self.overlap, 0)
        require_number("model.dropout", self.dropout, allow_zero=True, below=1)
        require_choice("model.activation", self.activation, get_args(Activation))
        require_choice("model.embedding", self.embedding, get_args(EmbeddingKind))
        require_choice("model.precision", self.precision, get_args(Precision))

    def for_other_contexts(self, shapes: Shapes) -> ModelConfig:
        return self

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


def require_heads(heads: int, width: int) -> None:
    require_integer("model.heads", heads, 1)
    if width % heads:
        raise UserError(f"model.heads is {heads}. Give a divisor of model.d_model, {width}.")
