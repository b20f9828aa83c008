"""Models. Each takes `Inputs` and returns `Outputs`, and its config's ``build`` makes it."""

from autoformer_jax.batch import Outputs
from autoformer_jax.layers import ForwardOptions
from autoformer_jax.models.base import Model, ModelConfig
from autoformer_jax.models.baselines.linear import DLinearConfig, LineConfig
from autoformer_jax.models.baselines.transformer import InformerConfig, TransformerConfig
from autoformer_jax.models.blend.model import BlendConfig
from autoformer_jax.models.recipe import Autoformer, AutoformerConfig
from autoformer_jax.models.registry import register
from autoformer_jax.models.zero_shot.model import PretrainedConfig
from autoformer_jax.models.zero_shot.shipped import pretrained

__all__ = [
    "Autoformer",
    "AutoformerConfig",
    "BlendConfig",
    "DLinearConfig",
    "ForwardOptions",
    "InformerConfig",
    "LineConfig",
    "Model",
    "ModelConfig",
    "Outputs",
    "PretrainedConfig",
    "TransformerConfig",
    "pretrained",
    "register",
]
