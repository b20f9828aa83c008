"""Models. Each takes `Inputs` and returns `Outputs`, and its config's ``build`` makes it."""

from autoformer_jax.models.autoformer import Autoformer
from autoformer_jax.models.autoformer_config import AutoformerConfig
from autoformer_jax.models.base import Model, ModelConfig
from autoformer_jax.models.baselines.linear import DLinearConfig, LineConfig
from autoformer_jax.models.baselines.transformer import InformerConfig, TransformerConfig
from autoformer_jax.models.outputs import Outputs

__all__ = [
    "Autoformer",
    "AutoformerConfig",
    "DLinearConfig",
    "InformerConfig",
    "LineConfig",
    "Model",
    "ModelConfig",
    "Outputs",
    "TransformerConfig",
]
