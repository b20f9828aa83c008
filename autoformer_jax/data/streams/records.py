"""A series as records of bytes. docs/formats.md describes them."""

import json
import struct
from collections.abc import Iterator, Sequence

import numpy as np

from autoformer_jax.data.marks import clock_of
from autoformer_jax.data.scaling import from_sums
from autoformer_jax.data.streams.source import Chunk, row_dtype
from autoformer_jax.tables.panel import Indices, Panel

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
