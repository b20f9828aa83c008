"""The settings of a whole run."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from autoformer_jax.data.config import DataConfig
from autoformer_jax.errors import UserError
from autoformer_jax.models import AutoformerConfig, BlendConfig, ModelConfig
from autoformer_jax.runs.sweep_config import SweepConfig
from autoformer_jax.training.config import TrainConfig

SECTIONS = ("data", "model", "train")
# By this very object, `autoformer train` knows that a config file names no model.
UNNAMED = AutoformerConfig()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """All settings of a run or a sweep. The defaults are the demo.

    Attributes:
        data: Which data to use, and how to cut it into windows.
        model: The model, which may be one of your own.
        train: How to train it.
        sweep: What a sweep varies. A single run ignores it.
    """

    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    model: ModelConfig = UNNAMED
    train: TrainConfig = dataclasses.field(default_factory=TrainConfig)
    sweep: SweepConfig = dataclasses.field(default_factory=SweepConfig)

    def __post_init__(self) -> None:
        if not isinstance(self.model, ModelConfig):
            raise UserError(
                f"model is {self.model!r}. Give a config, such as af.models.DLinearConfig()."
            )

    @classmethod
    def paper(cls, name: str) -> "Config":
        """Returns the paper's sizes and training for a benchmark, at its shortest horizon."""
        data = DataConfig(name=name)
        # Every setting of the paper is spelt out, so that no change of a default can move it.
        return cls(
            data=data,
            model=AutoformerConfig.paper(factor=1.0 if data.name == "ETTm2" else 3.0),
            train=TrainConfig(
                optimizer="adam",
                learning_rate=1e-4,
                schedule="halving",
                loss="mse",
                spectrum_weight=0.0,
                clip_norm=None,
                batch_size=32,
                epochs=10,
                steps_per_epoch=None,
                patience=3,
                steps_per_dispatch=4,  # A step takes seconds on a CPU, and Ctrl-C waits for all.
            ),
        )


def default_model(data: DataConfig) -> ModelConfig:
    """Returns the model for data that names none. Transforms are for the recipe alone."""
    return BlendConfig() if data.path and not data.transforms else AutoformerConfig()


def with_settings(config: Config, changes: Mapping[str, Any]) -> Config:
    """Returns a single run like ``config``, but for these settings, given by dotted name."""
    fields: dict[str, dict[str, Any]] = {section: {} for section in SECTIONS}
    for name, value in changes.items():
        section, field = name.split(".")
        fields[section][field] = value
    return Config(**{s: dataclasses.replace(getattr(config, s), **fields[s]) for s in SECTIONS})
