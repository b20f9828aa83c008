"""The settings of a whole run."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from autoformer_jax.data.config import DataConfig
from autoformer_jax.errors import UserError
from autoformer_jax.models import AutoformerConfig, ModelConfig
from autoformer_jax.models.registry import config_from
from autoformer_jax.runs.sweep_config import SweepConfig
from autoformer_jax.tables.config import READING
from autoformer_jax.training.config import TrainConfig

_SECTIONS = ("data", "model", "train")
# These change where a run pauses or what memory it takes, and never its weights at a given step.
_PACING = ("train.max_steps", "train.steps_per_dispatch", "train.checkpoint_every", "train.remat")
# These say where a table is and how it is written. The fingerprint of its rows stands for them.
_SOURCE = tuple(f"data.{name}" for name in ("path", *READING))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The data, the model, the training, and what a sweep varies. The defaults are the demo."""

    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    model: ModelConfig = dataclasses.field(default_factory=AutoformerConfig)
    train: TrainConfig = dataclasses.field(default_factory=TrainConfig)
    sweep: SweepConfig = dataclasses.field(default_factory=SweepConfig)

    def __post_init__(self) -> None:
        if not isinstance(self.model, ModelConfig):
            raise UserError(
                f"model is {self.model!r}. Give a config, such as af.models.DLinearConfig()."
            )

    @classmethod
    def paper(cls, name: str) -> "Config":
        """The paper's sizes and training for a benchmark, at its shortest horizon."""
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


def to_json(config: Config) -> dict[str, Any]:
    """A run's settings, the data set's standards spelt out, so that no later default moves it."""
    spelt_out = dataclasses.replace(config, data=config.data.with_standards())
    return {name: dataclasses.asdict(getattr(spelt_out, name)) for name in _SECTIONS}


def from_json(stored: dict[str, Any]) -> Config:
    """The inverse of `to_json`."""
    return Config(
        data=DataConfig(**stored["data"]),
        model=config_from(stored["model"]),
        train=TrainConfig(**stored["train"]),
    )


def settings(config: Config) -> dict[str, Any]:
    """Those of `to_json`, by dotted name."""
    return {
        f"{section}.{field}": value
        for section, fields in to_json(config).items()
        for field, value in fields.items()
    }


def with_settings(config: Config, changes: Mapping[str, Any]) -> Config:
    """A single run like ``config``, but for these settings, given by dotted name."""
    sections = {name: dataclasses.asdict(getattr(config, name)) for name in _SECTIONS}
    for name, value in changes.items():
        section, field = name.split(".")
        sections[section][field] = value
    return from_json(sections)


def identity(config: Config) -> dict[str, Any]:
    """The settings that make a run the run that it is."""
    return {
        name: value for name, value in settings(config).items() if name not in _PACING + _SOURCE
    }


def folder_name(data: DataConfig, identity: Mapping[str, Any], kind: str = "") -> str:
    """A name that the same settings and file always get, and others do not."""
    named = [identity, [getattr(data, name) for name in ("path", *READING)]]
    digest = hashlib.sha256(json.dumps(named, sort_keys=True).encode()).hexdigest()
    return f"{data.label.partition('.')[0]}{kind}-{digest[:8]}"
