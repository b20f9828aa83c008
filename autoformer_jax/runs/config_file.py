"""Loads a config: a Python file with ``get_config()``."""

import os
import sys
import traceback
import types
from pathlib import Path

import cloudpickle

from autoformer_jax.errors import UserError
from autoformer_jax.runs.config import Config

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
