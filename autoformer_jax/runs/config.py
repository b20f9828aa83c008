"""The settings of a whole run."""

import dataclasses
import hashlib
import json
from typing import Any

from autoformer_jax.data.config import DataConfig
from autoformer_jax.models import AutoformerConfig
from autoformer_jax.training.config import TrainConfig

# These change where a run pauses, and never the weights that it has at a given step.
_PACING = ("train.max_steps", "train.steps_per_dispatch", "train.checkpoint_every")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The data, the model and the training. The defaults are the demo."""

    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    model: AutoformerConfig = dataclasses.field(default_factory=AutoformerConfig)
    train: TrainConfig = dataclasses.field(default_factory=TrainConfig)


def to_json(config: Config) -> dict[str, Any]:
    """Every setting, with the data set's standards spelt out, so that no later default moves it."""
    return dataclasses.asdict(
        Config(data=config.data.with_standards(), model=config.model, train=config.train)
    )


def from_json(stored: dict[str, Any]) -> Config:
    """The inverse of `to_json`."""
    return Config(
        data=DataConfig(**stored["data"]),
        model=AutoformerConfig(**stored["model"]),
        train=TrainConfig(**stored["train"]),
    )


def identity(config: Config) -> dict[str, Any]:
    """The settings that make a run the run that it is, by dotted name."""
    flat = {
        f"{section}.{field}": value
        for section, fields in to_json(config).items()
        for field, value in fields.items()
    }
    return {name: value for name, value in flat.items() if name not in _PACING}


def run_name(config: Config) -> str:
    """A name that the same settings always get, and other settings do not."""
    digest = hashlib.sha256(json.dumps(identity(config), sort_keys=True).encode()).hexdigest()
    return f"{config.data.name}-{digest[:8]}"
