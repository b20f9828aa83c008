"""What a stream needs of a source of series, be it a corpus or the user's own."""

import dataclasses
from typing import Any, NamedTuple, Protocol

import numpy as np

from autoformer_jax.data.scaling import StaticEncoding
from autoformer_jax.tables.config import TableConfig
from autoformer_jax.tables.frequency import Frequency
from autoformer_jax.tables.panel import Indices

# The settings that give columns their roles. All series of a stream have the same.
ROLES = ("targets", "past", "future", "static", "categorical")


def roles_of(config: TableConfig) -> dict[str, list[str]]:
    """Returns the columns of each role."""
    return {role: list(getattr(config, role)) for role in ROLES}


def value_columns(config: TableConfig) -> list[str]:
    """Returns the names of a row's values. If no target is named, there is one."""
    return [*(config.targets or ["value"]), *config.past, *config.future]


def row_dtype(columns: int) -> np.dtype[Any]:
    """Returns the layout of a row. A gap holds the last value before it, or else NaN."""
    return np.dtype(
        [("clock", "<i8"), ("values", "<f8", (columns,)), ("observed", "?", (columns,))]
    )


class Chunk(NamedTuple):
    """Some consecutive rows of one series.

    Attributes:
        rows: Their bytes, in the layout of `row_dtype`.
        scale: The bytes of ``[2, columns]`` float64: the mean and deviation of its training rows.
        name: What plots call the series.
        static: Its value of each static column.
    """

    rows: bytes
    scale: bytes
    name: str
    static: list[Any]


class OneSeries(Protocol):
    """A series whose rows need not have been read yet."""

    @property
    def length(self) -> int: ...

    @property
    def frequency(self) -> Frequency: ...

    def chunk(self, first: int, stop: int, training_rows: int) -> Chunk:
        """Returns the rows from ``first`` to before ``stop``. No later row shapes the scale."""


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Contents:
    """What a source holds.

    Attributes:
        summary: That, in words.
        fingerprint: A hash of it.
        typical_lengths: For each frequency, the median length of its series.
        static: The encoding of its static columns.
        counts: The series come in groups of so many.
        lengths: The length of each group's series. None: only reading a series tells.
        is_remote: Whether a read waits on the network, so that many should be under way at once.
    """

    summary: str
    fingerprint: str
    typical_lengths: dict[Frequency, int]
    static: StaticEncoding
    counts: Indices
    lengths: Indices | None = None
    is_remote: bool = False


class Source(Protocol):
    """Series that are read by position, from any thread."""

    contents: Contents

    def series(self, group: int, position: int) -> OneSeries:
        """Returns the series at a position within a group."""
