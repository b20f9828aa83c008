"""Paths that may be on a disk or in a bucket, through the path type that orbax uses."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from etils import epath
from etils.epath.backend import fsspec_backend

from autoformer_jax.errors import MissingCodeError, UserError

PathLike = str | os.PathLike[str]


class BucketError(UserError):
    """A request to a bucket failed. That says nothing about what the bucket holds."""


def as_path(path: PathLike) -> epath.Path:
    """Refuses an address that would be taken for a local path, and the reverse."""
    text = os.fspath(path)
    if re.match(r"[a-zA-Z]\w+:/", text) and not re.match(r"gs://[^/]", text):
        raise UserError(
            f"{text} is not a path. Give a local one, or gs://BUCKET/FOLDER as a string."
        )
    if text.startswith("gs://"):
        return epath.Path(text)
    local = os.path.expanduser(text)  # noqa: PTH111 (Path.expanduser raises for an unknown user.)
    if os.fspath(found := epath.Path(Path(local))).startswith(("gs:/", "s3:/", "az:/", "hf:/")):
        raise UserError(
            f"The local path {local} would be taken for the bucket {found}. Make a symbolic link to"
            " its folder elsewhere, and give the full path through that link."
        )
    return found


def absolute(path: epath.Path) -> epath.Path:
    """Returns the path from the root, since orbax takes no other."""
    return path if path.is_absolute() else as_path(os.path.abspath(path))  # noqa: PTH100


def is_remote(path: epath.Path) -> bool:
    return os.fspath(path).startswith("gs://")


@contextlib.contextmanager
def reaching(path: epath.Path) -> Iterator[None]:
    """Surrounds requests to the bucket that holds ``path``. For a local path it does nothing.

    The client's cache of listings is turned off, since it never expires and so hides what other
    processes write.

    Raises:
        BucketError: The block raised anything but a `UserError`. The clients' errors share no base
            class. To tell a missing file apart, catch `FileNotFoundError` inside the block.
    """
    if not is_remote(path):
        yield
        return
    try:
        listings = fsspec_backend.fs(path).dircache
        listings.use_listings_cache = False
        listings.clear()
        yield
    except UserError:
        raise
    except Exception as error:
        raise BucketError(
            f"{path} cannot be reached ({type(error).__name__}: {error}). Check the address, the"
            " network, your credentials and their right to the bucket, and try again."
        ) from error


def exists(path: epath.Path) -> bool:
    with reaching(path):
        return bool(path.exists())


def entries(folder: epath.Path) -> list[epath.Path]:
    """Returns what a folder holds now, which is nothing if it does not exist."""
    with reaching(folder):
        try:  # Asking whether it exists would take a failing disk for an absent folder.
            listed = list(folder.iterdir())
        except FileNotFoundError:
            return []
    return [path for path in listed if path != folder]  # A bucket may list the folder itself.


def write_bytes(path: epath.Path, content: bytes) -> None:
    """Replaces a file at once, so that a kill leaves the old one or the new."""
    if is_remote(path):  # An object in a bucket appears whole or not at all.
        with reaching(path):
            path.write_bytes(content)
        return
    partial = Path(path).with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # A preempted machine loses what is not yet on the disk.
        with contextlib.suppress(OSError):
            shutil.copymode(path, partial)
        partial.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise type(error)(error.errno, error.strerror or str(error), os.fspath(path)) from error


def write_output(path: epath.Path, content: bytes) -> None:
    """Does the same for a path that the user gave, which may be a link, a pipe or a device."""
    if is_remote(path):
        write_bytes(path, content)
    elif Path(path).exists() and not (Path(path).is_file() and os.access(path, os.W_OK)):
        Path(path).write_bytes(content)
    else:
        write_bytes(epath.Path(Path(path).resolve()), content)


def write_text(path: epath.Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: epath.Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


@contextlib.contextmanager
def reading(path: epath.Path) -> Iterator[None]:
    """Reports a failure to understand the record at ``path`` as damage."""
    with reaching(path):
        try:
            yield
        except (MissingCodeError, BucketError):
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            cause = error if isinstance(error, UserError) else repr(error)
            raise UserError(
                f"{path} is damaged, or is another program's ({cause}). Restore it, or use another"
                " folder."
            ) from error


def unknown_version(record: epath.Path, version: object, newest: int) -> UserError:
    """Returns the error for a folder whose record has a format version that cannot be read."""
    return UserError(
        f"{record.parent} has format version {version}, and this release reads up to version"
        f" {newest}. Upgrade autoformer_jax."
    )


def json_objects(path: epath.Path, *, by_line: bool) -> list[dict[str, Any]]:
    """Returns the whole objects in a file. One that a kill cut short is passed over."""
    with reaching(path):
        content = path.read_bytes() if path.exists() else b""
    objects = []
    for text in content.splitlines() if by_line else [content]:
        try:
            objects.append(json.loads(text))
        except ValueError:
            continue
    return [item for item in objects if isinstance(item, dict)]
