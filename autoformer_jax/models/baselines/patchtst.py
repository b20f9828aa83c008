"""PatchTST (Nie, Nguyen, Sinthong and Kalagnanam, ICLR 2023): attention over a series' patches."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from autoformer_jax.batch import Inputs, Outputs, Shapes
from autoformer_jax.config_fields import document_inherited_fields
from autoformer_jax.errors import require_integer
from autoformer_jax.layers import FeedForward, ForwardOptions
from autoformer_jax.layers.basic import Projection
from autoformer_jax.layers.initial import uniform
from autoformer_jax.models.base import Model
from autoformer_jax.models.network import EncoderConfig
from autoformer_jax.models.registry import register
from autoformer_jax.ops.normalization import instance_norm


@register
@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True)
class PatchTSTConfig(EncoderConfig):
    """The PatchTST baseline, a Transformer over patches that forecasts each target separately.

    The defaults are its authors' settings for ETTh1.

    Attributes:
        patch_length: The number of steps in a patch.
        stride: The number of steps between the starts of two patches.
    """

    name: str = "patchtst"
    patch_length: int = 16
    stride: int = 8
    ignores = ("covariates", "static")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("model.patch_length", self.patch_length, 1)
        require_integer("model.stride", self.stride, 1)

    def build(self, shapes: Shapes, *, rngs: nnx.Rngs) -> "PatchTST":
        """Returns the model for windows of these shapes, with weights drawn from ``rngs``."""
        return PatchTST(self, shapes, rngs=rngs)


class PatchLayer(nnx.Module):
    """An encoder's layer with batch norms. It adds its attention's scores to the last layer's."""

    def __init__(self, config: PatchTSTConfig, *, rngs: nnx.Rngs) -> None:
        self.heads, width = config.heads, config.d_model
        self.query, self.key, self.value, self.out = (
            Projection(width, width, bias=True, rngs=rngs) for _ in range(4)
        )
        self.feed_forward = FeedForward(width, config.d_ff, bias=True, rngs=rngs)
        self.norm1, self.norm2 = (nnx.BatchNorm(width, momentum=0.9, rngs=rngs) for _ in range(2))

    def __call__(
        self, x: jax.Array, scores: jax.Array | float, options: ForwardOptions
    ) -> tuple[jax.Array, jax.Array]:
        """Takes ``[series, tokens, width]``, and ``[series, heads, tokens, tokens]`` scores."""
        by_head = *x.shape[:2], self.heads, x.shape[2] // self.heads
        q, k, v = (own(x).reshape(by_head) for own in (self.query, self.key, self.value))
        scores = scores + jnp.einsum("blhe,bshe->bhls", q, k) / math.sqrt(q.shape[-1])
        attended = jnp.einsum("bhls,bshe->blhe", jax.nn.softmax(scores), v).reshape(x.shape)
        # The authors drop twice: after the projection, and before the residual sum.
        x = self.norm1(x + options.dropout(options.dropout(self.out(attended))))
        return self.norm2(x + self.feed_forward(x, 0.0, options)), scores


class PatchTST(Model):
    """Encodes each target's overlapping patches, and maps all their tokens to the horizon."""

    config: PatchTSTConfig

    def __init__(self, config: PatchTSTConfig, shapes: Shapes, *, rngs: nnx.Rngs) -> None:
        self.config, self.shapes = config, shapes
        (tokens, length), width = self._patches().shape, config.d_model
        self.embedding = Projection(length, width, bias=True, rngs=rngs)
        self.positions = nnx.Param(uniform(rngs.params(), (1, tokens, width), 0.02))
        self.encoder = nnx.List(PatchLayer(config, rngs=rngs) for _ in range(config.encoder_layers))
        self.head = Projection(width * tokens, shapes.horizon, bias=True, rngs=rngs)

    def _patches(self) -> np.ndarray:
        """Returns the ``[tokens, length]`` steps of each. The last step repeats for one stride."""
        context, stride = self.shapes.context, self.config.stride
        steps = np.arange(context + stride).clip(max=context - 1)
        length = min(self.config.patch_length, len(steps))
        return np.lib.stride_tricks.sliding_window_view(steps, length)[::stride]

    def forward(self, inputs: Inputs, options: ForwardOptions) -> Outputs:
        history, level, scale = instance_norm(self.shapes.select_targets(inputs.history).mT)
        patches = jax.lax.collapse(history, 0, 2)[:, self._patches()]
        x = options.dropout(self.embedding(patches) + self.positions[...].astype(history.dtype))
        scores: jax.Array | float = 0.0
        for layer in self.encoder:
            x, scores = layer(x, scores, options)
        forecast = self.head(x.mT.reshape(*history.shape[:2], self.positions.size))
        return Outputs(forecast=(forecast * scale + level).mT)
