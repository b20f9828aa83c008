"""The models and their configs, and the base classes for a model of your own.

Every model takes `Inputs` and returns `Outputs`. A config's ``build`` creates its model.
"""

# `base` has the contract of a model, `zero_shot` the pretrained model, and `blend` the default for
# a table. `layers/encoder_decoder.py` has equations 2 to 4, and `models/autoformer.py` assembles
# the paper's model from them. `models/recipe.py` subclasses it: it wraps the network in a linear
# forecast and in tokens, and fills its slots. With every addition off, the paper's own `forward`
# runs. A model joins the commands, and `test_every_model.py`, by `register`. Inside a layer, arrays
# are `[channels, batch, time]`; `ops/layout.py` says why. A function with a matrix product that can
# be called outside a model is decorated with `ops.precision.full_precision`.

from autoformer_jax.batch import Needs, Outputs
from autoformer_jax.layers import ForwardOptions
from autoformer_jax.models.base import Model, ModelConfig
from autoformer_jax.models.baselines.itransformer import ITransformerConfig
from autoformer_jax.models.baselines.linear import DLinearConfig, LineConfig
from autoformer_jax.models.baselines.patchtst import PatchTSTConfig
from autoformer_jax.models.baselines.transformer import InformerConfig, TransformerConfig
from autoformer_jax.models.blend.model import BlendConfig
from autoformer_jax.models.recipe import Autoformer, AutoformerConfig
from autoformer_jax.models.registry import register
from autoformer_jax.models.zero_shot.model import PretrainedConfig, ZeroShotConfig, pretrained

__all__ = [
    "Autoformer",
    "AutoformerConfig",
    "BlendConfig",
    "DLinearConfig",
    "ForwardOptions",
    "ITransformerConfig",
    "InformerConfig",
    "LineConfig",
    "Model",
    "ModelConfig",
    "Needs",
    "Outputs",
    "PatchTSTConfig",
    "PretrainedConfig",
    "TransformerConfig",
    "ZeroShotConfig",
    "pretrained",
    "register",
]
