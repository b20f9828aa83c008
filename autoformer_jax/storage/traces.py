"""Keeps traced programs beside the compiled ones, since tracing takes seconds in each process."""

import contextlib
import functools
import hashlib
import importlib.metadata
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from etils import epath

from autoformer_jax.storage.files import write_bytes

_PACKAGE = Path(__file__).parents[1]
_CALLERS = ("batch.py", "training/prediction.py", "forecaster/programs.py")
# The settings of JAX that change what a function is traced to.
_SETTINGS = ("jax_enable_x64", "jax_default_matmul_precision")


def traced(function: Callable[..., Any], arguments: Any, description: str) -> Callable[..., Any]:
    """Returns the function for arguments like these, from JAX's cache folder if there is one.

    Args:
        function: One of this package's own. It takes and gives plain lists and dicts of arrays.
        arguments: Those of one call.
        description: All that the function depends on, apart from their shapes and types.
    """
    values = jax.config.values
    folder = values["jax_compilation_cache_dir"]
    if not (folder and values["jax_enable_compilation_cache"]) or "://" in folder:
        return function
    like = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
    settings = [getattr(jax.config, name) for name in _SETTINGS]
    key = repr([description, like, settings, jax.default_backend(), _code()])
    path = epath.Path(folder, "traced", hashlib.sha256(key.encode()).hexdigest())
    with contextlib.suppress(OSError):
        digest, _, program = path.read_bytes().partition(b"\n")
        if digest == _digest(program):
            return jax.export.deserialize(bytearray(program)).call
    exported = jax.export.export(jax.jit(function))(*like)
    with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
        path.parent.mkdir(parents=True, exist_ok=True)
        program = bytes(exported.serialize())
        write_bytes(path, _digest(program) + b"\n" + program)
    return exported.call


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


@functools.cache
def _code() -> list[object]:
    """Returns what tells this package's models, and the libraries that trace them, from others."""
    files = [x for part in ("models", "layers", "ops") for x in (_PACKAGE / part).rglob("*.py")]
    files += [_PACKAGE / name for name in _CALLERS]
    source = b"".join(file.read_bytes() for file in sorted(files))
    return [_digest(source), *map(importlib.metadata.version, ("jax", "jaxlib", "flax"))]
