"""Finds the files that go into a corpus, and reads one as records."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from autoformer_jax.data.static import StaticEncoding
from autoformer_jax.data.streams.manifest import Table
from autoformer_jax.data.streams.records import Encoder
from autoformer_jax.data.streams.source import roles_of
from autoformer_jax.errors import UserError
from autoformer_jax.storage.files import PathLike
from autoformer_jax.tables.config import TableConfig
from autoformer_jax.tables.reader import read_series

_log = logging.getLogger(__name__)

_ENDINGS = (".csv", ".tsv", ".parquet", ".pq")


class ReadTable(NamedTuple):
    """A table's entry in the manifest, its records, and the roles as it spells and fills them."""

    entry: Table
    records: Iterator[bytes]
    roles: dict[str, list[str]]


def table_files(tables: Iterable[PathLike], corpus: epath.Path) -> list[Path]:
    """Returns the files, with each folder's tables in its place."""
    files = []
    for table in tables:
        if not isinstance(table, str | os.PathLike) or "://" in os.fspath(table):
            raise UserError(f"A table is {str(table)[:60]!r}. Give the paths of local files.")
        path = Path(table).expanduser().resolve()
        files += _tables_in(path, Path(corpus).resolve()) if path.is_dir() else [path]
    if not files:
        raise UserError(
            f"There is no table. Give files, or folders with {', '.join(_ENDINGS)} files."
        )
    return files


def _tables_in(folder: Path, corpus: Path) -> list[Path]:
    """Returns the tables below a folder, and says what else is there that is not hidden."""
    found = sorted(
        Path(parent, name)
        for parent, _, names in os.walk(folder, followlinks=True)
        for name in names
    )
    visible = [
        x
        for x in found
        if corpus not in x.parents and "/." not in f"/{x.relative_to(folder).as_posix()}"
    ]
    if others := [file for file in visible if file.suffix.lower() not in _ENDINGS]:
        _log.warning(
            f"Files in {folder} that do not end in {', '.join(_ENDINGS)} are passed over:"
            f" {len(others):,}, the first of them {others[0].name}. Name any that is a table."
        )
    return [file for file in visible if file.suffix.lower() in _ENDINGS]


def hash_of(file: Path) -> str:
    """Returns the SHA-256 of a file's bytes."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def read_table(
    file: Path, digest: str, roles: dict[str, Any], options: dict[str, Any]
) -> ReadTable:
    """Reads a file with this hash, under these roles and these other ``options``."""
    found, panel = read_series(file, TableConfig(**roles | options))
    series = f"{len(panel.starts):,}, by {found.series_id!r}" if found.series_id else 1
    _log.info(
        f"Time: {', '.join(found.time) or 'none'}, at a step of {panel.frequency}. Series:"
        f" {series}. Targets: {', '.join(found.targets)[:300]}."
    )
    count = len(found.targets)
    covariates = list(range(count, panel.frame.shape[1]))
    if roles["targets"]:
        encoders = [Encoder(panel, [*range(count), *covariates], count, "")]
    else:
        encoders = [
            Encoder(panel, [i, *covariates], 1, name) for i, name in enumerate(found.targets)
        ]
    lengths = np.concatenate([encoder.lengths for encoder in encoders])
    order = [i for i in np.argsort(lengths, kind="stable").tolist() if lengths[i]]
    distinct, counts = np.unique(lengths[order], return_counts=True)
    table = Table(
        path=str(file),
        sha256=digest,
        options=options,
        frequency=str(panel.frequency),
        lengths=distinct.tolist(),
        counts=counts.tolist(),
        gaps=int(panel.frame.isna().to_numpy().sum()),
        static=StaticEncoding.fit(panel.static, found.categorical).columns,
    )
    pairs = (divmod(i, len(panel.starts)) for i in order)
    records = (record for i, series in pairs for record in encoders[i].records(series))
    return ReadTable(
        table, records, roles_of(found) | ({} if roles["targets"] else {"targets": []})
    )
