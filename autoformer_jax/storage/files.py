"""Paths that may be on a disk or in a bucket, through the path type that orbax uses."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etils import epath

from autoformer_jax.errors import MissingCodeError, UserError

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> epath.Path:
    """Refuses an address that would otherwise become a local folder with an odd name."""
    text = os.fspath(path)
    if re.match(r"[a-zA-Z]\w+:/", text) and not re.match(r"gs://[^/]", text):
        raise UserError(
            f"{text} is not a path. Give a local one, or gs://BUCKET/FOLDER as a string."
        )
    return epath.Path(text).expanduser()


def is_remote(path: epath.Path) -> bool:
    return os.fspath(path).startswith("gs://")


def exists(path: epath.Path) -> bool:
    """Says whether a path exists. It is the first look, which shows missing credentials."""
    try:
        return bool(path.exists())
    except Exception as error:  # Each storage client has its own.
        raise UserError(
            f"{path} cannot be reached ({error}). Check the path, and your right to it."
        ) from error


def write_bytes(path: epath.Path, content: bytes) -> None:
    """Replaces a file at once, so that a kill leaves the old one or the new."""
    if is_remote(path):  # An object in a bucket appears whole or not at all.
        path.write_bytes(content)
        return
    partial = path.with_name(f".{path.name}.partial")
    with Path(partial).open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # A preempted machine loses what is not yet on the disk.
    partial.replace(path)


def write_text(path: epath.Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: epath.Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


@contextlib.contextmanager
def reading(path: epath.Path) -> Iterator[None]:
    """Reports a failure to understand the record at ``path`` as damage."""
    try:
        yield
    except MissingCodeError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = error if isinstance(error, UserError) else repr(error)
        raise UserError(
            f"{path} is damaged, or is another program's ({cause}). Restore it, or use another"
            " folder."
        ) from error


def json_objects(path: epath.Path, *, by_line: bool) -> list[dict[str, Any]]:
    """Returns the whole objects in a file. One that a kill cut short is passed over."""
    content = path.read_bytes() if path.exists() else b""
    objects = []
    for text in content.splitlines() if by_line else [content]:
        try:
            objects.append(json.loads(text))
        except ValueError:
            continue
    return [item for item in objects if isinstance(item, dict)]
