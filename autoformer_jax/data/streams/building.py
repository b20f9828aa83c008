"""Finds tables and turns them into a corpus, a file at a time."""

import dataclasses
import hashlib
import json
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from autoformer_jax.data.scaling import StaticEncoding
from autoformer_jax.data.streams.shards import (
    MANIFEST,
    Encoder,
    Manifest,
    Shard,
    ShardWriter,
    Table,
)
from autoformer_jax.data.streams.source import ROLES, roles_of
from autoformer_jax.errors import UserError, name_differences, require_choice
from autoformer_jax.storage.files import PathLike, as_path, entries, exists, reaching
from autoformer_jax.storage.lock import sole_writer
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


# Small tables share a shard. Shards grow with the corpus, so that a large one has few files.
LEAST_SHARD_ROWS, _MOST_SHARD_ROWS = 2**20, 2**26
_PENDING = ".arrayrecord.json"
_OPTIONS = [field.name for field in dataclasses.fields(TableConfig) if field.name != "path"]


def build_corpus(folder: PathLike, tables: PathLike | Iterable[PathLike], **data: Any) -> None:
    """Adds tables to a corpus, which is a folder of series that training can stream from.

    Train on the result with ``DataConfig(corpus=folder)``. Tables that are already in the corpus
    are skipped, so the same call resumes an interrupted build. It also rebuilds missing shards.

    Args:
        folder: The corpus's folder, local or ``gs://``. It is created if it does not exist.
        tables: CSV or Parquet files, or folders to search for such files.
        **data: The settings of `DataConfig` for reading a table and naming its columns, such as
            ``future`` or ``timezone``. The columns in ``targets`` form one multivariate series.
            Without ``targets``, each numeric column is a separate series.

    Raises:
        UserError: Some tables could not be read. The message names each of them, and the corpus
            contains all the others.
    """
    for name in data:
        require_choice("An argument of build_corpus", name, _OPTIONS)
    config, path = TableConfig(**data), as_path(folder)
    files = table_files([tables] if isinstance(tables, str | os.PathLike) else tables, path)
    with reaching(path):
        if exists(path) and not (path.is_dir() and _is_ours(path)):
            raise UserError(f"{path} holds other files than a corpus's. Give a new folder first.")
    with sole_writer(path) as check_lock:
        build = _Build(path, config)
        build.mend(files)
        for _ in build.add(files):
            check_lock()
        build.finish()


class _Build:
    """Each new shard gets a small manifest of its own. `finish` joins those into one."""

    def __init__(self, folder: epath.Path, config: TableConfig) -> None:
        self.folder, self.faults = folder, list[str]()
        self.present = sorted(entry.name for entry in entries(folder))
        found = {
            x: Manifest.read(folder / x)
            for x in self.present
            if x == MANIFEST or x.endswith(_PENDING)
        }
        # A shard's own manifest is written first, so one without its shard was never finished.
        shards = {
            shard.name: shard
            for name, manifest in found.items()
            for shard in manifest.shards
            if name == MANIFEST or shard.name in self.present
        }
        if strays := [x for x in self.present if x.endswith(".arrayrecord") and x not in shards]:
            raise UserError(
                f"{folder} has {strays[0]}, which no {MANIFEST} lists. Restore that file from a"
                " copy, or build the corpus in a new folder."
            )
        given = roles_of(config)
        self.manifest = Manifest(
            roles=next(iter(found.values())).roles if shards else given, shards=[*shards.values()]
        )
        named, stored = (
            {f"data.{role}": _spelt(roles[role]) for role in ROLES[:-1] if given[role]}
            for roles in (given, self.manifest.roles)
        )
        if changes := name_differences(stored, named, "there", "here"):
            raise UserError(
                f"{folder} has columns in other roles: {changes}. Leave them out to keep its own,"
                " or give another folder."
            )
        unset = json.loads(json.dumps(vars(TableConfig())))
        settings = json.loads(json.dumps(vars(config)))
        self.options = {k: v for k, v in settings.items() if k not in ROLES and v != unset[k]}

    def mend(self, files: list[Path]) -> None:
        """Makes each missing shard again, byte for byte, so that runs on the corpus go on."""
        missing = [shard for shard in self.manifest.shards if shard.name not in self.present]
        names = {Path(table.path).name for shard in missing for table in shard.tables}
        at_hand = {hash_of(file): file for file in files if file.name in names}
        for shard in missing:
            _log.info("Making %s again.", shard.name)
            with ShardWriter(self.folder / shard.name) as writer:
                for table in shard.tables:
                    if (file := at_hand.get(table.sha256)) is not None:
                        roles = self.manifest.roles
                        writer.add(read_table(file, table.sha256, roles, table.options).records)
                if writer.digest != shard.sha256:
                    paths = ", ".join(table.path for table in shard.tables[:5])
                    raise UserError(
                        f"The shard {self.folder / shard.name} is missing, and these tables do not"
                        f" make it again. Give those that it had, as they were: {paths}."
                    )
                writer.finish()

    def add(self, files: list[Path]) -> Iterator[None]:
        """Writes the new tables into shards, and yields before each is put in its place."""
        shards, waiting = self.manifest.shards, self._new_tables(files)
        rows = sum(table.rows for table in self.manifest.tables)
        while read := next(waiting, None):
            name, tables = f"shard-{len(shards):06}.arrayrecord", []
            full = rows + min(max(rows // 32, LEAST_SHARD_ROWS), _MOST_SHARD_ROWS)
            with ShardWriter(self.folder / name) as writer:
                while read:
                    writer.add(read.records)
                    tables.append(read.entry)
                    rows += read.entry.rows
                    read = next(waiting, None) if rows < full else None
                yield
                shard = Shard(
                    name=name, records=writer.records, sha256=writer.digest, tables=tables
                )
                self._write(Manifest(roles=self.manifest.roles, shards=[shard]), f"{name}.json")
                writer.finish()
            shards.append(shard)

    def finish(self) -> None:
        """Writes corpus.json, and reports the tables that are not in it."""
        if self.manifest.shards:
            self._write(self.manifest, MANIFEST)
            for entry in entries(self.folder):
                if entry.name.endswith(_PENDING):
                    with reaching(entry):
                        entry.unlink()
            _log.info("%s is ready. %s", self.folder, self.manifest.summary)
        if self.faults:
            more = [f"... and {len(self.faults) - 20:,} more."] if self.faults[20:] else []
            head = (
                f"Tables that were left out: {len(self.faults):,}. Those that were read are kept."
                " Correct these, and run the same command again."
            )
            raise UserError("\n".join([head, *self.faults[:20], *more]))

    def _new_tables(self, files: list[Path]) -> Iterator[ReadTable]:
        """A table is known by its name and its bytes, so the folder that holds it may move."""
        known = {(Path(table.path).name, table.sha256): table for table in self.manifest.tables}
        paths = {table.path for table in known.values()}
        for number, file in enumerate(files, start=1):
            try:
                digest = hash_of(file)
                if old := known.get((file.name, digest)):
                    _say_kept(file, old.options, self.options)
                    continue
                if str(file) in paths:
                    raise UserError("It has changed since it was added. Build a new corpus.")
                _log.info(f"Reading {file} ({number:,} of {len(files):,}).")
                read = read_table(file, digest, self.manifest.roles, self.options)
                if not known:  # The first one says how names are spelt, and which columns are text.
                    self.manifest.roles = read.roles
                self._require_same_kinds(read.roles)
            except (UserError, OSError) as error:
                _log.warning("%s is left out.", file)
                self.faults.append(f"{file}: {error}")
                continue
            known[file.name, digest] = read.entry
            yield read

    def _require_same_kinds(self, roles: dict[str, list[str]]) -> None:
        own = self.manifest.roles
        for name, there in zip(roles["static"], own["static"], strict=True):
            if name in roles["categorical"] and there not in own["categorical"]:
                raise UserError(
                    f"{name!r} holds text, and in earlier tables it held numbers. Correct it, or"
                    " build a new corpus with that column in data.categorical."
                )

    def _write(self, manifest: Manifest, name: str) -> None:
        try:
            manifest.write(self.folder / name)
        except OSError as error:
            raise UserError(
                f"{self.folder / name} could not be written ({error}). The shards are kept. Check"
                " the free space and the permissions, and run the same command again."
            ) from error


def _say_kept(file: Path, then: dict[str, Any], now: dict[str, Any]) -> None:
    if changes := name_differences(then, now, "there", "here"):
        _log.warning(
            f"{file} is in the corpus already, and stays as it was read: {changes}. To read it"
            " otherwise, build a new corpus."
        )
    else:
        _log.info(f"{file} is in the corpus already.")


def _spelt(names: list[str]) -> str:
    return ",".join(names).casefold()


def _is_ours(folder: epath.Path) -> bool:
    names = [entry.name for entry in entries(folder)]
    return MANIFEST in names or all(name.startswith((".", "shard-")) for name in names)
