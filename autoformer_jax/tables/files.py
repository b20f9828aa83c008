"""Loads a table's cells: from CSV, Parquet, a workbook, standard input, a frame or an array."""

import csv
import dataclasses
import functools
import io
import itertools
import logging
import lzma
import os
import statistics
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from autoformer_jax.errors import UserError, require_choice
from autoformer_jax.tables.cells import TEXT, UNNAMED, Cells, matches
from autoformer_jax.tables.config import STANDARD_INPUT, Reading
from autoformer_jax.tables.dates import DATE
from autoformer_jax.tables.values import NUMBER
from autoformer_jax.tables.wide import dated_names

_log = logging.getLogger(__name__)

# A frame or a series of pandas or polars, an array, or a file's path.
TableLike = Any

MOST_BYTES = 4_000_000_000
MOST_COLUMNS = 20_000
MOST_CELLS = 500_000_000
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")

_SEPARATORS = "\t;|,"  # The first wins a tie. The comma is last, as it may be a decimal mark.
_HEAD_LINES = 100
_ARCHIVE_ERRORS = zipfile.BadZipFile, lzma.LZMAError, tarfile.TarError, zlib.error


def read_cells(table: TableLike, reading: Reading, *, name: str = "The table") -> Cells:
    """Loads a table in memory, or the file at a path, without parsing its cells.

    The cells of a text file stay strings, so that ids keep their leading zeros and no number format
    is guessed. Messages call a table in memory ``name``, and a file by its own name.
    """
    if not isinstance(table, str | os.PathLike):
        frame = as_frame(table, name)
        _require_size(name, *frame.shape)
        return cells_of(frame, name)
    if os.fspath(table) in STANDARD_INPUT:
        return _from_text("Standard input", lambda: io.BytesIO(_piped(sys.stdin)), reading)
    path = Path(table).expanduser()
    if not path.is_file():
        raise UserError(
            f"{table} is not a file. Give the path of a CSV, Parquet or Excel file, - for standard"
            " input, or a corpus's folder as data.corpus."
        )
    _require_at_most(path.name, path.stat().st_size, MOST_BYTES, "bytes")
    if path.suffix.lower() in (".parquet", ".pq"):
        return _from_parquet(path)
    if path.suffix.lower() in WORKBOOKS:
        return _from_workbook(path, reading)
    return _from_text(path.name, lambda: path, reading)


@functools.lru_cache(maxsize=1)
def _piped(stream: Any) -> bytes:
    """Reads a stream once, however often its table is asked for."""
    content: bytes = stream.buffer.read(MOST_BYTES + 1)
    _require_at_most("Standard input", len(content), MOST_BYTES, "bytes")
    return content


def _from_parquet(path: Path) -> Cells:
    import pyarrow.parquet

    try:
        metadata = pyarrow.parquet.read_metadata(path)
        _require_size(path.name, metadata.num_rows, metadata.num_columns)
        frame = pyarrow.parquet.ParquetFile(path).read().to_pandas(date_as_object=False)
    except pyarrow.ArrowException as error:
        raise UserError(f"{path.name} cannot be read as Parquet ({error}).") from error
    return cells_of(frame, path.name)


def _from_workbook(path: Path, reading: Reading) -> Cells:
    try:
        sheets = pd.read_excel(
            path, None, header=None, dtype=object, keep_default_na=False, na_values=[""]
        )
    except Exception as error:  # Each engine has errors of its own.
        raise UserError(
            f"{path.name} cannot be read as a workbook ({error}). Save it as .xlsx or CSV."
        ) from error
    names = [name for name, sheet in sheets.items() if len(sheet)] or list(sheets)
    name = reading.sheet or names[0]
    require_choice("data.sheet", name, sheets)
    if len(names) > 1 and not reading.sheet:
        _log.warning(
            f"{path.name} has {len(names)} sheets. {name!r} is read: data.sheet names another."
        )
    sheet = sheets[name].set_axis(pd.RangeIndex(1, len(sheets[name]) + 1))
    _require_size(path.name, *sheet.shape)
    head = sheet[: (reading.skip_rows or 0) + _HEAD_LINES].fillna("").map(str).to_numpy().tolist()
    skipped = _header_row(path.name, head, reading)
    cells = _under_header(path.name, sheet.iloc[skipped + 1 :], head[skipped], None)
    return dataclasses.replace(cells, frame=cells.frame.infer_objects())


def _from_text(source: str, file: Callable[[], Any], reading: Reading) -> Cells:
    """Splits a text, which pandas unpacks if the file's name ends as an archive's does."""
    try:
        return _split(source, file, reading)
    except UnicodeError as error:
        raise UserError(
            f"{source} is not {reading.encoding} text ({error}). Set data.encoding, such as cp1252"
            " or utf-16. A workbook or an archive needs its own file ending."
        ) from error
    except (csv.Error, pd.errors.ParserError) as error:
        raise UserError(
            f"{source} cannot be split into columns ({str(error).strip()}). Correct that line,"
            " or set data.separator or data.skip_rows."
        ) from error
    except UserError:
        raise
    except (OSError, EOFError, ImportError, ValueError, *_ARCHIVE_ERRORS) as error:
        raise UserError(f"{source} cannot be read or unpacked ({error}).") from error


def _split(source: str, file: Callable[[], Any], reading: Reading) -> Cells:
    with get_handle(file(), "r", encoding=reading.encoding, compression="infer") as opened:
        lines = list(itertools.islice(opened.handle, (reading.skip_rows or 0) + _HEAD_LINES))
    if lines:
        lines[0] = lines[0].removeprefix("\ufeff")
    heads = {
        separator: list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        for separator in reading.separator or _SEPARATORS
    }
    separator = max(heads, key=lambda each: _consistency(heads[each][reading.skip_rows or 0 :]))
    head = heads[separator]
    skipped = _header_row(source, head, reading)
    # A spare column catches the extra cells of a later line, which would otherwise be cut off.
    width = max(map(len, head)) + 1
    _require_size(source, 0, width - 1)

    chunks, rows = [], 0
    with pd.read_csv(
        file(),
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
            _require_size(source, rows := rows + len(chunk), width - 1)
    frame = pd.concat(chunks).set_axis(pd.RangeIndex(1, rows + 1))
    return _under_header(source, frame.iloc[skipped + 1 :], head[skipped], separator)


def _under_header(
    source: str, frame: pd.DataFrame, header: list[str], separator: str | None
) -> Cells:
    """Names the columns, and refuses a cell beyond the last name."""
    names = itertools.zip_longest(range(frame.shape[1]), header, fillvalue="")
    frame.columns = pd.Index([str(name).strip() or f"{UNNAMED}{i}" for i, name in names])
    cells, width = Cells(frame=frame, source=source, separator=separator), _used_width(header)
    for column in frame.columns[width:] if separator else ():
        cells.refuse(
            column,
            cells.text(column).notna(),
            f", beyond the header's {width} columns. Put a cell that holds {separator!r} in"
            " quotes, or set data.separator or data.skip_rows.",
        )
    return Cells(frame=frame.iloc[:, :width], source=source, separator=separator)


def _used_width(row: list[str]) -> int:
    """Returns the number of cells in a row, without the empty ones at its end."""
    return max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0)


def _consistency(rows: list[list[str]]) -> int:
    """Counts the rows that have the most common number of cells. Returns 0 if that number is 1."""
    widths = [len(row) for row in rows if _used_width(row)] or [1]
    usual = statistics.mode(widths)
    return widths.count(usual) if usual > 1 else 0


def _header_row(source: str, head: list[list[str]], reading: Reading) -> int:
    """Returns the position of the header, which is the first row that is as wide as most rows.

    A title above the header is narrower. With ``skip_rows``, the header is the first row after
    those that is not empty.
    """
    skip_rows = reading.skip_rows
    widths = {i: width for i, row in enumerate(head) if (width := _used_width(row))}
    widths = {i: width for i, width in widths.items() if i >= (skip_rows or 0)}
    if not widths:
        raise UserError(f"{source} has no rows{' after data.skip_rows' if skip_rows else ''}.")
    usual = max(statistics.multimode(widths.values())) if skip_rows is None else 1
    row = next(i for i, width in widths.items() if width >= usual)
    names = pd.Series([cell.strip() for cell in head[row] if cell.strip()], dtype=TEXT)
    is_wide = reading.wide or dated_names(head[row]).any()
    if not is_wide and (matches(names, DATE).any() or matches(names, NUMBER).all()):
        raise UserError(
            f"{source}, line {row + 1} has {', '.join(names)[:60]!r}, where a header belongs. Give"
            " the file a line of column names, or set data.skip_rows or data.separator."
        )
    if row > min(widths):
        _log.info("%s: the header is line %d. The lines above it are skipped.", source, row + 1)
    return row


def _require_size(source: str, rows: int, columns: int) -> None:
    """Refuses a table that is past the limits."""
    _require_at_most(source, columns, MOST_COLUMNS, "columns")
    _require_at_most(source, rows * columns, MOST_CELLS, "cells")


def _require_at_most(source: str, count: int, limit: int, unit: str) -> None:
    """Refuses a count of that unit which is past the limit."""
    if count > limit:
        raise UserError(
            f"{source} has more than {limit:,} {unit}, the limit. Give a part of it, or stream its"
            " parts as a corpus."
        )


def cells_of(frame: pd.DataFrame, source: str) -> Cells:
    """Returns its columns, and the levels of its index that hold times or name series."""
    index, levels = frame.index, dict[Any, Any]()
    for number, name in enumerate(index.names):
        values = index.get_level_values(number)
        is_dated = isinstance(values, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)
        if name is None and not is_dated and number < index.nlevels - 1:  # As from `pd.concat`.
            name = next(
                x for x in ("series_id", f"series_id_{number}") if x not in {*frame, *levels}
            )
        elif name is None and (is_dated or values.dtype.kind == "O"):
            name = f"{UNNAMED}index"
        if name is not None and name not in frame:
            levels[name] = values
    frame = frame.reset_index(drop=True)
    frame = pd.concat([pd.DataFrame(levels), frame], axis=1) if levels else frame
    names = [_name(name) or f"{UNNAMED}{i}" for i, name in enumerate(frame.columns)]
    return Cells(frame=frame.set_axis(names, axis="columns"), source=source, labels=index)


def as_frame(table: Any, source: str) -> pd.DataFrame:
    """Returns the table as pandas' own. A series with no name is called ``value``."""
    if type(table).__name__ == "LazyFrame":
        table = table.collect()
    table = table.to_pandas() if hasattr(table, "to_pandas") else table
    if isinstance(table, pd.Series):
        return table.to_frame("value" if table.name in (None, "") else table.name)
    if isinstance(table, pd.DataFrame):
        return table
    if not (hasattr(table, "__array__") or is_list_of_numbers(table)) or np.ndim(table) not in (
        1,
        2,
    ):
        raise UserError(
            f"{source} has type {type(table).__name__}. Give a frame or a series of pandas or"
            " polars, an array of [time] or [time, columns], or a file's path."
        )
    values = table if isinstance(table, np.ma.MaskedArray) else np.asarray(table)
    return pd.DataFrame(
        values, columns=["value"] if values.ndim == 1 and not values.dtype.names else None
    )


def is_list_of_numbers(table: object) -> bool:
    """Says whether it is a list or a tuple of one or more numbers."""
    is_list = isinstance(table, list | tuple) and bool(table)
    return is_list and all(isinstance(x, int | float | np.number) for x in table)  # type: ignore[attr-defined]


def _name(label: object) -> str:
    return str(label.start_time if isinstance(label, pd.Period) else label).strip()
