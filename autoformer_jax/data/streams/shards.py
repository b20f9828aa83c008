"""How a corpus is stored: its manifest, its records and their files. See docs/formats.md."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib
import json
import os
import shutil
import struct
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath

from autoformer_jax.data.marks import clock_of
from autoformer_jax.data.scaling import from_sums
from autoformer_jax.data.streams.source import Chunk, row_dtype
from autoformer_jax.errors import UserError
from autoformer_jax.storage.files import exists, is_remote, reading, unknown_version, write_text
from autoformer_jax.tables.panel import Indices, Panel

FORMAT_VERSION = 1
MANIFEST = "corpus.json"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table:
    """A file that went into a corpus.

    Attributes:
        path: Where it was.
        sha256: Of its bytes.
        options: The settings that it was read with, but for the roles and those left out.
        frequency: The step between its rows.
        lengths: The distinct lengths of its series, rising. Its records are in that order.
        counts: How many series have each.
        gaps: Its count of values that were not observed.
        static: The columns of its `StaticEncoding`.
    """

    path: str
    sha256: str
    options: dict[str, Any]
    frequency: str
    lengths: list[int]
    counts: list[int]
    gaps: int
    static: list[dict[str, Any]]

    @property
    def rows(self) -> int:
        return sum(length * count for length, count in zip(self.lengths, self.counts, strict=True))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shard:
    """An ArrayRecord file of whole tables: its name, and the count and hash of its records."""

    name: str
    records: int
    sha256: str
    tables: list[Table]


@dataclasses.dataclass(kw_only=True)
class Manifest:
    """The columns of each role, and the shards in order."""

    roles: dict[str, list[str]]
    shards: list[Shard]

    @classmethod
    def read(cls, path: epath.Path) -> "Manifest":
        """Reads corpus.json, or the like of it that an unfinished build has for one shard."""
        if not exists(path.parent):
            raise UserError(
                f"{path.parent} does not exist. Give the corpus's folder as --data.corpus, also if"
                " it has moved since a run."
            )
        if not exists(path):
            raise UserError(
                f"{path.parent} has no {MANIFEST}. Give the folder of a corpus. If `autoformer"
                " corpus` was stopped, run it again. A single table is given as data.path."
            )
        with reading(path):
            stored = json.loads(path.read_bytes())
            if (version := stored["format_version"]) <= FORMAT_VERSION:
                shards = [
                    Shard(**shard | {"tables": [Table(**table) for table in shard["tables"]]})
                    for shard in stored["shards"]
                ]
                return cls(roles=dict(stored["roles"]), shards=shards)
        raise unknown_version(path, version, FORMAT_VERSION)

    def write(self, path: epath.Path) -> None:
        """Replaces the file at once."""
        stored = {"format_version": FORMAT_VERSION, "summary": self.summary, **vars(self)}
        write_text(path, json.dumps(stored, default=vars) + "\n")

    @property
    def tables(self) -> list[Table]:
        return [table for shard in self.shards for table in shard.tables]

    @property
    def summary(self) -> str:
        """What it holds, in words."""
        tables = self.tables
        steps = ", ".join(dict.fromkeys(table.frequency for table in tables))
        return (
            f"Series: {sum(sum(table.counts) for table in tables):,}, at steps of {steps}. Rows:"
            f" {sum(table.rows for table in tables):,}. Missing values:"
            f" {sum(table.gaps for table in tables):,}. Tables: {len(tables):,}. Shards:"
            f" {len(self.shards):,}."
        )


# The split is chosen in training, so a series keeps its scale up to each of so many equal parts.
PARTS = 20
_LENGTHS = struct.Struct("<II")


def rows_per_record(columns: int) -> int:
    """Returns a count that keeps a record near 10 kB, and lets few of them hold a window."""
    return max(1024 // (columns + 1), 128)


def trimmed(panel: Panel, targets: Sequence[int]) -> tuple[Indices, Indices]:
    """Returns each series' first row with a target, and its length up to the last such row."""
    rows = np.flatnonzero(panel.frame.iloc[:, list(targets)].notna().any(axis=1))
    first, stop = (np.searchsorted(rows, borders) for borders in (panel.starts, panel.ends))
    rows = np.append(rows, 0)
    return rows[first], np.where(stop > first, rows[stop - 1] + 1 - rows[first], 0)


class Encoder:
    """Makes the records of a table's series, with these of its columns as their values.

    Attributes:
        lengths: Of each series, without the rows at its ends that have no target.
    """

    def __init__(self, panel: Panel, columns: list[int], targets: int, label: str) -> None:
        self._firsts, self.lengths = trimmed(panel, columns[:targets])
        self._rows = np.empty(len(panel.frame), row_dtype(len(columns)))
        self._rows["clock"] = clock_of(panel.frame.index)
        self._rows["values"] = panel.filled[:, columns]
        self._rows["observed"] = panel.frame.iloc[:, columns].notna()
        self._scales = self._running_scales(panel)
        self._names = [f"{key} {label}".strip() for key in panel.keys]
        static = panel.static
        self._static = (
            None if static is None else static.astype(object).where(static.notna(), None).to_numpy()
        )

    def records(self, series: int) -> Iterator[bytes]:
        """Yields the records of one series, each of which repeats what is known of the whole."""
        name = self._names[series].encode(errors="replace")
        static = b"" if self._static is None else json.dumps(list(self._static[series])).encode()
        head = (
            self._scales[series].tobytes() + _LENGTHS.pack(len(name), len(static)) + name + static
        )
        rows = self._rows[self._firsts[series] :][: self.lengths[series]]
        size = rows_per_record(self._scales.shape[-1])
        for first in range(0, len(rows), size):
            yield head + rows[first : first + size].tobytes()

    def _running_scales(self, panel: Panel) -> np.ndarray:
        """Returns ``[series, PARTS, 2, columns]``: the mean and deviation up to each part's end."""
        count, values = len(self.lengths), self._rows["values"]
        series = panel.by_row(np.arange(count))
        steps, lengths = np.arange(len(values)) - self._firsts[series], self.lengths[series]
        inside = (steps >= 0) & (steps < lengths)
        parts = series * PARTS + ((steps + 1) * PARTS - 1) // np.maximum(lengths, 1)
        scales = np.empty((count, PARTS, 2, values.shape[1]), "<f8")
        for column in range(values.shape[1]):
            rows = np.flatnonzero(inside & self._rows["observed"][:, column])
            x, owners = values[rows, column], series[rows]
            origin = np.append(x, np.nan)[np.searchsorted(owners, np.arange(count))]
            x -= origin[owners]
            n, sums, squares = (
                np.bincount(parts[rows], terms, count * PARTS).reshape(-1, PARTS).cumsum(axis=1)
                for terms in (None, x, x * x)
            )
            scales[..., column] = np.stack(from_sums(origin[:, None], n, sums, squares), axis=-1)
        return scales


def decode(records: Sequence[bytes], columns: int, rows: slice, part: int) -> Chunk:
    """Returns some bytes of the rows in consecutive records, and the scale up to a part's end."""
    head, size = records[0], 16 * columns
    name = PARTS * size + _LENGTHS.size
    name_bytes, static_bytes = _LENGTHS.unpack_from(head, PARTS * size)
    static, body = name + name_bytes, name + name_bytes + static_bytes
    whole = b"".join([head, *(record[body:] for record in records[1:])]) if records[1:] else head
    return Chunk(
        whole[body + rows.start : body + rows.stop],
        head[part * size : (part + 1) * size],
        head[name:static].decode(),
        json.loads(head[static:body]) if static_bytes else [],
    )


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
