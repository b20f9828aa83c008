"""ArrayRecord files that appear whole or not at all, and end with a hash of their records."""

import contextlib
import functools
import hashlib
import importlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from etils import epath

from autoformer_jax.errors import UserError
from autoformer_jax.storage.files import is_remote

# Each takes a file descriptor, of which a process often has 1,024.
_MOST_OPEN = 200
REBUILD = (
    "Restore it from a copy. Or delete what is left of it, and run `autoformer corpus` on the same"
    " tables, which makes it again."
)


def _array_record() -> Any:
    """Returns the module that writes shards, and refuses a machine that lacks it."""
    try:
        return importlib.import_module("array_record.python.array_record_module")
    except ImportError as error:
        raise UserError(
            "A corpus needs the package array_record, which is missing, and has no build for"
            " Windows or Intel Macs. Use Linux (WSL will do) or a newer Mac, or train on a table."
        ) from error


class ShardWriter(contextlib.AbstractContextManager["ShardWriter"]):
    """Writes beside ``path``, and leaves nothing behind unless `finish` is called.

    Attributes:
        records: The count of those that have been added.
    """

    def __init__(self, path: epath.Path) -> None:
        writer = _array_record().ArrayRecordWriter
        self._path, self._digest, self.records = path, hashlib.sha256(), 0
        self._scratch = tempfile.TemporaryDirectory() if is_remote(path) else None
        self._partial = Path(self._scratch.name if self._scratch else path.parent, ".shard.partial")
        with self._errors():
            self._writer = writer(str(self._partial), "group_size:1,uncompressed")

    def add(self, records: Iterable[bytes]) -> None:
        """Appends records."""
        with self._errors():
            for record in records:
                self._writer.write(record)
                self._digest.update(record)
                self.records += 1

    @property
    def digest(self) -> str:
        """The SHA-256 of the records so far."""
        return self._digest.hexdigest()

    def finish(self) -> None:
        """Puts the file in its place."""
        with self._errors():
            self._writer.write(self.digest.encode())
            self._writer.close()
            if self._scratch:
                with self._partial.open("rb") as file, self._path.open("wb") as remote:
                    shutil.copyfileobj(file, remote)  # type: ignore[misc]
                return
            with self._partial.open("rb") as file:
                os.fsync(file.fileno())
            self._partial.replace(self._path)

    def __exit__(self, *error: object) -> None:
        with contextlib.suppress(RuntimeError):
            self._writer.close()
        self._partial.unlink(missing_ok=True)
        if self._scratch:
            self._scratch.cleanup()

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # ArrayRecord and each storage client have their own.
            raise UserError(
                f"{self._path} could not be written ({error}). The earlier shards are kept. Check"
                " the free space and the permissions, and run the same command again."
            ) from error


class ShardReader:
    """Reads the shards of one corpus through grain. Only those that are asked for are opened."""

    def __init__(self) -> None:
        _array_record()
        self._open = functools.lru_cache(_MOST_OPEN)(_open)

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardReader, ()  # Another process opens its own files.

    def read(self, path: str, count: int, digest: str, numbers: range) -> list[bytes]:
        """Returns records of the shard that should have so many, with this hash."""
        try:
            shard = self._open(path, count, digest)
            return [shard[number] for number in numbers]
        except (RuntimeError, ValueError, IndexError) as error:
            raise UserError(
                f"The shard {path} cannot be read ({' '.join(str(error).split())[:200]}). If the"
                f" fault stays, it is damaged. {REBUILD}"
            ) from error


def _open(path: str, count: int, digest: str) -> Any:
    import grain  # It is imported here because the import adds a handler to the root logger.

    # The count spares grain from opening the file once more.
    shard = grain.sources.ArrayRecordDataSource([f"{path}[0:{count + 1}]"])
    if shard[count] != digest.encode():
        raise ValueError("it is not the file that corpus.json lists")
    return shard
