"""A corpus as a source of series. What it keeps in memory grows with its tables, not its rows."""

import hashlib
import json
import os
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import pandas as pd

from autoformer_jax.data.scaling import StaticEncoding
from autoformer_jax.data.streams import shards
from autoformer_jax.data.streams.shards import MANIFEST, REBUILD, Manifest, ShardReader
from autoformer_jax.data.streams.source import Chunk, Contents, row_dtype
from autoformer_jax.errors import UserError
from autoformer_jax.storage.files import as_path, entries, is_remote, reading
from autoformer_jax.tables.frequency import Frequency


class _Table(NamedTuple):
    name: str
    frequency: Frequency
    shard: tuple[str, int, str]  # As `ShardReader.read` takes it.


class Corpus:
    """The series in a corpus's folder. A group is those of one length in one table.

    Attributes:
        path: The folder, spelt out.
        roles: The columns of each role.
        contents: What it holds.
    """

    def __init__(self, path: str) -> None:
        folder = as_path(path)
        folder = folder if is_remote(folder) else folder.resolve()
        manifest, self.path = Manifest.read(folder / MANIFEST), os.fspath(folder)
        present = {entry.name for entry in entries(folder)}
        if missing := [shard.name for shard in manifest.shards if shard.name not in present]:
            others = f", as are {len(missing) - 1:,} others" if missing[1:] else ""
            raise UserError(f"The shard {folder / missing[0]} is missing{others}. {REBUILD}")
        with reading(folder / MANIFEST):
            self.roles = roles = manifest.roles
            self.columns = max(len(roles["targets"]), 1) + len(roles["past"] + roles["future"])
            self.record_rows = shards.rows_per_record(self.columns)
            self._index(manifest)
            self.contents = self._contents(manifest, is_remote(folder))
        self.row_bytes, self.reader = row_dtype(self.columns).itemsize, ShardReader()

    def series(self, group: int, position: int) -> "_StoredSeries":
        """Returns the series at a position within a group, without reading it."""
        table, length, _, first_record = self._groups[group].tolist()
        first_record += position * -(-length // self.record_rows)
        return _StoredSeries(self, self._tables[table], length, first_record)

    def _index(self, manifest: Manifest) -> None:
        """Makes a row for each group: its table, length, count of series and first record."""
        self._tables: list[_Table] = []
        groups = []
        for shard in manifest.shards:
            file, first = (f"{self.path}/{shard.name}", shard.records, shard.sha256), 0
            for table in shard.tables:
                lengths, counts = np.array([table.lengths, table.counts], np.int64)
                ends = first + np.append(0, (counts * -(-lengths // self.record_rows)).cumsum())
                number = np.full_like(lengths, len(self._tables))
                groups.append(np.column_stack([number, lengths, counts, ends[:-1]]))
                name, first = PurePath(table.path).name, ends[-1]
                self._tables.append(_Table(name, Frequency.parse(table.frequency), file))
            if first != shard.records:
                raise ValueError(f"the series of {shard.name} do not add up to its records")
        self._groups = np.concatenate(groups)

    def _contents(self, manifest: Manifest, remote: bool) -> Contents:
        tables, lengths, counts, _ = self._groups.T
        which, frequencies = pd.factorize(pd.Series([table.frequency for table in self._tables]))
        owners = which[tables]
        typical = {
            frequency: int(
                np.quantile(
                    lengths[owners == i], 0.5, weights=counts[owners == i], method="inverted_cdf"
                )
            )
            for i, frequency in enumerate(frequencies)
        }
        layout = [[table.frequency, table.lengths, table.counts] for table in manifest.tables]
        identity = [[shard.sha256 for shard in manifest.shards], layout]
        encodings = [StaticEncoding(table.static) for table in manifest.tables]
        return Contents(
            summary=manifest.summary,
            fingerprint=hashlib.sha256(json.dumps(identity).encode()).hexdigest(),
            typical_lengths=typical,
            static=StaticEncoding.merged(encodings, self.roles["static"]),
            counts=counts,
            lengths=lengths,
            is_remote=remote,
        )


class _StoredSeries(NamedTuple):
    corpus: Corpus
    table: _Table
    length: int
    first_record: int

    @property
    def frequency(self) -> Frequency:
        return self.table.frequency

    def chunk(self, first: int, stop: int, training_rows: int) -> Chunk:
        corpus, size = self.corpus, self.corpus.record_rows
        skipped, start = divmod(first, size)
        numbers = range(self.first_record + skipped, self.first_record + -(-stop // size))
        rows = slice(start * corpus.row_bytes, (start + stop - first) * corpus.row_bytes)
        # The last part that ends within the training rows. Part k ends at length * k // PARTS.
        parts = min(((training_rows + 1) * shards.PARTS - 1) // self.length, shards.PARTS)
        found = corpus.reader.read(*self.table.shard, numbers)
        content, scale, name, static = shards.decode(found, corpus.columns, rows, parts - 1)
        return Chunk(content, scale, f"{self.table.name} {name}", static)
