"""Loads the cells of a CSV file, a Parquet file or a DataFrame."""

import csv
import itertools
import logging
import os
import statistics
from pathlib import Path

import pandas as pd

from autoformer_jax.errors import UserError
from autoformer_jax.tables.cells import TEXT, UNNAMED, Cells, matches
from autoformer_jax.tables.config import Reading
from autoformer_jax.tables.dates import DATE
from autoformer_jax.tables.numbers import NUMBER

TableLike = pd.DataFrame | str | os.PathLike[str]

MOST_BYTES = 4_000_000_000
MOST_COLUMNS = 20_000
MOST_CELLS = 500_000_000

_log = logging.getLogger(__name__)
_SEPARATORS = "\t;|,"  # The first wins a tie. The comma is last, as it may be a decimal mark.
_HEAD_LINES = 100


def read_cells(table: TableLike, reading: Reading, *, name: str = "The table") -> Cells:
    """Loads a DataFrame, or the CSV or Parquet file at a path, without parsing its cells.

    The cells of a text file stay strings, so that ids keep their leading zeros and no number format
    is guessed. Messages call a DataFrame ``name``, and a file by its own name.
    """
    if isinstance(table, pd.DataFrame):
        return _from_frame(table, name)
    if not isinstance(table, str | os.PathLike):
        raise UserError(f"{name} is a {type(table).__name__}. Give a DataFrame or a file's path.")
    path = Path(table).expanduser()
    if not path.is_file():
        raise UserError(
            f"{table} is not a file. Give the path of a CSV or Parquet file, or a corpus's"
            " folder as data.corpus."
        )
    _require_at_most(path.name, path.stat().st_size, MOST_BYTES, "bytes")
    if path.suffix.lower() in (".parquet", ".pq"):
        return _from_parquet(path)
    try:
        return _from_text(path, reading)
    except UnicodeError as error:
        raise UserError(
            f"{path.name} is not {reading.encoding} text ({error}). Set data.encoding, such as"
            " cp1252 or utf-16. A spreadsheet or an archive must be saved as CSV or Parquet first."
        ) from error
    except (csv.Error, pd.errors.ParserError) as error:
        raise UserError(
            f"{path.name} cannot be split into columns ({str(error).strip()}). Correct that line,"
            " or set data.separator or data.skip_rows."
        ) from error


def _from_parquet(path: Path) -> Cells:
    import pyarrow.parquet

    try:
        metadata = pyarrow.parquet.read_metadata(path)
        _require_size(path.name, metadata.num_rows, metadata.num_columns)
        frame = pd.read_parquet(path)
    except pyarrow.ArrowException as error:
        raise UserError(f"{path.name} cannot be read as Parquet ({error}).") from error
    return _from_frame(frame, path.name)


def _from_frame(frame: pd.DataFrame, source: str) -> Cells:
    _require_size(source, *frame.shape)
    dated = isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex)
    if dated and frame.index.name is None:
        frame = frame.rename_axis(f"{UNNAMED}index")
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    frame = (frame.reset_index(levels) if levels else frame).reset_index(drop=True)
    names = [str(name).strip() or f"{UNNAMED}{i}" for i, name in enumerate(frame.columns)]
    return Cells(frame=frame.set_axis(names, axis="columns"), source=source)


def _from_text(path: Path, reading: Reading) -> Cells:
    with path.open(encoding=reading.encoding, newline="") as file:
        lines = list(itertools.islice(file, (reading.skip_rows or 0) + _HEAD_LINES))
    if lines:
        lines[0] = lines[0].removeprefix("\ufeff")
    heads = {
        separator: list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        for separator in reading.separator or _SEPARATORS
    }
    separator = max(heads, key=lambda each: _consistency(heads[each][reading.skip_rows or 0 :]))
    head = heads[separator]
    skipped = _header_row(path.name, head, reading.skip_rows)
    # A spare column catches the extra cells of a later line, which would otherwise be cut off.
    width = max(map(len, head)) + 1
    _require_at_most(path.name, width - 1, MOST_COLUMNS, "columns")

    chunks, rows = [], 0
    with pd.read_csv(
        path,
        sep=separator,
        encoding=reading.encoding,
        header=None,
        names=range(width),
        dtype=TEXT,
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
        skipinitialspace=True,
        chunksize=1_000_000 // width + _HEAD_LINES,
    ) as reader:
        for chunk in reader:
            chunks.append(chunk)
            _require_size(path.name, rows := rows + len(chunk), width - 1)
    frame = pd.concat(chunks).set_axis(pd.RangeIndex(1, rows + 1)).iloc[skipped + 1 :]
    names = itertools.zip_longest(range(width), head[skipped], fillvalue="")
    frame.columns = pd.Index([str(name).strip() or f"{UNNAMED}{i}" for i, name in names])
    cells = Cells(frame=frame, source=path.name, separator=separator)
    header_width = _used_width(head[skipped])
    for column in frame.columns[header_width:]:
        cells.refuse(
            column,
            cells.text(column).notna(),
            f", beyond the header's {header_width} columns. Put a cell that holds {separator!r} in"
            " quotes, or set data.separator or data.skip_rows.",
        )
    return Cells(frame=frame.iloc[:, :header_width], source=path.name, separator=separator)


def _used_width(row: list[str]) -> int:
    """Returns the number of cells in a row, without the empty ones at its end."""
    return max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0)


def _consistency(rows: list[list[str]]) -> int:
    """Counts the rows that have the most common number of cells. Returns 0 if that number is 1."""
    widths = [len(row) for row in rows if _used_width(row)] or [1]
    usual = statistics.mode(widths)
    return widths.count(usual) if usual > 1 else 0


def _header_row(source: str, head: list[list[str]], skip_rows: int | None) -> int:
    """Returns the position of the header, which is the first row that is as wide as most rows.

    A title above the header is narrower. With ``skip_rows``, the header is the first row after
    those that is not empty.
    """
    widths = {i: width for i, row in enumerate(head) if (width := _used_width(row))}
    widths = {i: width for i, width in widths.items() if i >= (skip_rows or 0)}
    if not widths:
        raise UserError(f"{source} has no rows{' after data.skip_rows' if skip_rows else ''}.")
    usual = max(statistics.multimode(widths.values())) if skip_rows is None else 1
    row = next(i for i, width in widths.items() if width >= usual)
    names = pd.Series([cell.strip() for cell in head[row] if cell.strip()], dtype=TEXT)
    if matches(names, DATE).any() or matches(names, NUMBER).all():
        raise UserError(
            f"{source}, line {row + 1} has {', '.join(names)[:60]!r}, where a header belongs. Give"
            " the file a line of column names, or set data.skip_rows or data.separator."
        )
    if row > min(widths):
        _log.info("%s: the header is line %d. The lines above it are skipped.", source, row + 1)
    return row


def _require_size(source: str, rows: int, columns: int) -> None:
    _require_at_most(source, columns, MOST_COLUMNS, "columns")
    _require_at_most(source, rows * columns, MOST_CELLS, "cells")


def _require_at_most(source: str, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise UserError(f"{source} has more than {limit:,} {unit}, the limit. Give a part of it.")
