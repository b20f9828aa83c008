"""The models by name."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from autoformer_jax.errors import require_choice
from autoformer_jax.models.autoformer_config import AutoformerConfig
from autoformer_jax.models.base import ModelConfig
from autoformer_jax.models.baselines.linear import DLinearConfig, LineConfig
from autoformer_jax.models.baselines.transformer import InformerConfig, TransformerConfig

CONFIGS: dict[str, type[ModelConfig]] = {
    config.name: config
    for config in (AutoformerConfig, TransformerConfig, InformerConfig, DLinearConfig, LineConfig)
}


def config_from(fields: Mapping[str, Any]) -> ModelConfig:
    """The inverse of `dataclasses.asdict`."""
    require_choice("model.name", fields["name"], CONFIGS)
    return CONFIGS[fields["name"]](**fields)


def as_model(name: str, like: ModelConfig) -> ModelConfig:
    """The config of the model of that name, with the settings that it shares with ``like``."""
    require_choice("model.name", name, CONFIGS)
    shared = {field.name for field in dataclasses.fields(CONFIGS[name])}
    fields = {field: value for field, value in vars(like).items() if field in shared}
    return config_from(fields | {"name": name})
