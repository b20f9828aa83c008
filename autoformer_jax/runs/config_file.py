"""Loads a config: a Python file with ``get_config()``."""

import runpy
import traceback
from pathlib import Path

from autoformer_jax.errors import UserError
from autoformer_jax.runs.config import Config

_FORM = "A config is a Python file whose get_config() returns an autoformer_jax.Config."


def load_config(path: Path) -> Config:
    """Runs the file, and returns what its ``get_config()`` does."""
    if not path.is_file():
        beside = ", ".join(sorted(file.name for file in path.parent.glob("[!_]*.py"))[:20])
        hint = f"That folder has {beside}." if beside else _FORM
        raise UserError(f"--config is {path}, and there is no such file. {hint}")
    if path.suffix != ".py":
        raise UserError(f"--config is {path}. {_FORM}")
    try:
        get_config = runpy.run_path(str(path)).get("get_config")
        config = get_config() if callable(get_config) else None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise UserError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
    if not isinstance(config, Config):
        raise UserError(f"{path} gives no Config. {_FORM}")
    return config
