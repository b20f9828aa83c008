"""Models. Each takes `Inputs` and returns `Outputs`."""

from autoformer_jax.models.autoformer import Autoformer, AutoformerConfig
from autoformer_jax.models.outputs import Outputs

__all__ = ["Autoformer", "AutoformerConfig", "Outputs"]
