"""The settings of a whole run, and the Python file with ``get_config()`` that gives them."""

import dataclasses
import os
import sys
import traceback
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cloudpickle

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
    """All settings of a training run or a sweep.

    The defaults are a demo, which trains ``AutoformerConfig()`` on a synthetic series.

    Attributes:
        data: Which data to use, and how to cut it into windows.
        model: The model and its settings. The model may be your own.
        train: How to train the model.
        sweep: The settings that a sweep varies. A single run ignores this section.

    Example:
        >>> import autoformer_jax as af
        >>> config = af.Config(
        ...     data=af.DataConfig(name="ETTh1", horizon=192),
        ...     model=af.AutoformerConfig(d_model=64),
        ...     train=af.TrainConfig(learning_rate=1e-3),
        ... )
        >>> config.model.name
        'autoformer'
    """

    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    model: ModelConfig = UNNAMED
    train: TrainConfig = dataclasses.field(default_factory=TrainConfig)
    sweep: SweepConfig = dataclasses.field(default_factory=SweepConfig)

    def __post_init__(self) -> None:
        if not isinstance(self.model, ModelConfig):
            raise UserError(
                f"model is {self.model!r:.60}. Give a config, such as af.models.DLinearConfig()."
                " A trained model goes to Forecaster.pretrained(model=...)."
            )

    @classmethod
    def paper(cls, name: str) -> "Config":
        """Returns the paper's model and training settings for a benchmark, at its shortest horizon.

        Args:
            name: The benchmark's name, such as ``"ETTh1"``.
        """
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


ConfigLike = Config | str | os.PathLike[str] | None

_FORM = "A config is a Python file whose get_config() returns an autoformer_jax.Config."


def load_config(path: Path) -> Config:
    """Runs the file, which may import those beside it, and returns what ``get_config()`` does."""
    if not path.is_file():
        beside = ", ".join(sorted(file.name for file in path.parent.glob("[!_]*.py"))[:20])
        hint = f"That folder has {beside}." if beside else _FORM
        raise UserError(f"--config is {path}, and there is no such file. {hint}")
    if path.suffix != ".py":
        raise UserError(f"--config is {path}. {_FORM}")
    # Dataclasses and flags look a class's module up, so it must stay. No bytecode is cached.
    module = types.ModuleType(f"<config {path.stem}>")
    module.__file__, sys.modules[module.__name__] = str(path), module
    cloudpickle.register_pickle_by_value(module)  # A reader process cannot import it.
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
        get_config = getattr(module, "get_config", None)
        config = get_config() if callable(get_config) else None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise UserError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
    if not isinstance(config, Config):
        raise UserError(f"{path} gives no Config. {_FORM}")
    return config


def as_config(config: ConfigLike) -> Config | None:
    """Returns the config itself, or that of the file at this path."""
    if not isinstance(config, Config | str | os.PathLike | None):
        raise UserError(f"config is {config!r}. Give an af.Config, or the path of a config file.")
    return load_config(Path(config)) if isinstance(config, str | os.PathLike) else config
