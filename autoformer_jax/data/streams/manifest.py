"""corpus.json, which says what a corpus holds. docs/formats.md describes it."""

import dataclasses
import json
from typing import Any

from etils import epath

from autoformer_jax.errors import UserError
from autoformer_jax.storage.files import exists, reading, unknown_version, write_text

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
