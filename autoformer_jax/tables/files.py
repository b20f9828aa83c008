"""Loads a table's cells: from CSV, Parquet, a workbook, standard input, a frame or an array."""

import csv
import functools
import io
import itertools
import logging
import lzma
import os
import re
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
from autoformer_jax.tables.cells import TEXT, UNNAMED, Cells
from autoformer_jax.tables.config import STANDARD_INPUT, TableConfig
from autoformer_jax.tables.dates import DATE
from autoformer_jax.tables.layout import MARGIN, table_in
from autoformer_jax.tables.values import NUMBER

_log = logging.getLogger(__name__)

# A frame or a series of pandas or polars, an array, or a file's path.
TableLike = Any

MOST_BYTES = 4_000_000_000
MOST_COLUMNS = 20_000
MOST_CELLS = 500_000_000
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_SEPARATORS = "\t;|,"  # The first wins a tie. The comma is last, as it may be a decimal mark.
_DATUM = re.compile(f"{NUMBER}|(?!.*[{_SEPARATORS}])({DATE})", re.IGNORECASE)
_ARCHIVE_ERRORS = zipfile.BadZipFile, lzma.LZMAError, tarfile.TarError, zlib.error


def read_cells(table: TableLike, config: TableConfig, *, name: str = "The table") -> Cells:
    """Loads a table in memory, or the file at a path, without parsing its cells.

    The cells of a text file stay strings, so that ids keep their leading zeros and no number format
    is guessed. Messages call a table in memory ``name``, and a file by its own name.
    """
    if not isinstance(table, str | os.PathLike):
        frame = as_frame(table, name)
        _require_size(name, *frame.shape)
        return cells_of(frame, name)
    if os.fspath(table) in STANDARD_INPUT:
        return _from_text("Standard input", lambda: io.BytesIO(_piped(sys.stdin)), config)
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
        return _from_workbook(path, config)
    return _from_text(path.name, lambda: path, config)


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


def _from_workbook(path: Path, config: TableConfig) -> Cells:
    try:
        sheets = pd.read_excel(
            path,
            None,
            header=None,
            dtype=object,
            keep_default_na=False,
            na_values=[""],
            engine="calamine",
        )
    except Exception as error:  # Each engine has errors of its own.
        raise UserError(
            f"{path.name} cannot be read as a workbook ({error}). Save it again as .xlsx."
            " If it is a text file, end its name in .csv."
        ) from error
    sizes = {name: sheet.count().sum() for name, sheet in sheets.items()}
    # A cover or a list of contents has far fewer cells than the data.
    name = config.sheet or next(x for x in sizes if 4 * sizes[x] >= max(sizes.values()))
    require_choice("data.sheet", name, sheets)
    if (count := np.count_nonzero([*sizes.values()])) > 1 and not config.sheet:
        _log.warning(f"{path.name} has {count} sheets. {name!r} is read: data.sheet names another.")
    sheet = sheets[name].set_axis(pd.RangeIndex(1, len(sheets[name]) + 1))
    _require_size(path.name, *sheet.shape)
    return table_in(sheet, path.name, config)


def _from_text(source: str, file: Callable[[], Any], config: TableConfig) -> Cells:
    """Splits a text, which pandas unpacks if the file's name ends as an archive's does."""
    try:
        return _split(source, file, config)
    except UnicodeError as error:
        raise UserError(
            f"{source} is not {config.encoding} text ({error}). Set data.encoding, such as cp1252"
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
        raise UserError(
            f"{source} cannot be read or unpacked ({str(error)[:200]}). If it is an archive of"
            " several files, unpack it and give one."
        ) from error


def _split(source: str, file: Callable[[], Any], config: TableConfig) -> Cells:
    skipped = config.skip_rows or 0
    with get_handle(file(), "r", encoding=config.encoding, compression="infer") as opened:
        lines = list(itertools.islice(opened.handle, skipped + MARGIN))
    if "@data" in (line.strip().lower() for line in lines):
        raise UserError(
            f"{source} is in the .tsf or .arff format, which is not read. Save it as CSV, with a"
            " row for each series and time."
        )
    heads = {
        separator: list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        for separator in config.separator or _SEPARATORS
    }
    separator = _separator({each: rows[skipped:] for each, rows in heads.items()})
    lengths = [len(row) for row in heads[separator]]
    try:
        grid = _grid(source, file(), config, separator, max([1, *lengths]))
    except pd.errors.ParserError:  # A later line is longer, as a footnote may be.
        with get_handle(file(), "r", encoding=config.encoding, compression="infer") as opened:
            lengths = [len(row) for row in csv.reader(opened.handle, delimiter=separator)]
        grid = _grid(source, file(), config, separator, max(lengths))
    return table_in(grid, source, config, separator, lengths)


def _grid(source: str, file: Any, config: TableConfig, separator: str, width: int) -> pd.DataFrame:
    """Returns all cells of a text as strings, with its lines numbered from 1."""
    _require_size(source, 0, width)
    chunks, rows = [], 0
    with pd.read_csv(
        file,
        sep=separator,
        encoding=config.encoding,
        header=None,
        # A spare column catches the extra cells of a later line, which would otherwise be cut off.
        names=range(width + 1),
        dtype=TEXT,
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
        skipinitialspace=True,
        chunksize=1_000_000 // width + MARGIN,
    ) as reader:
        for chunk in reader:
            chunks.append(chunk)
            _require_size(source, rows := rows + len(chunk), width)
    return pd.concat(chunks).set_axis(pd.RangeIndex(1, rows + 1))


def _separator(heads: dict[str, list[list[str]]]) -> str:
    """Returns the separator that splits most rows of data alike, and the line above them too."""
    counts, has_header = {}, {}
    for separator, head in heads.items():
        rows = [row for row in head if any(row)] or [[]]
        data = [i for i, row in enumerate(rows) if any(_DATUM.fullmatch(x.strip()) for x in row)]
        widths = [len(rows[i]) for i in data] or [1]
        usual = statistics.mode(widths)
        counts[separator] = widths.count(usual) if usual > 1 else 0
        first = data[widths.index(usual)] if data else 0
        has_header[separator] = len(rows[max(first - 1, 0)]) >= max(usual, 2)
    return max(heads, key=lambda x: (2 * counts[x] > max(counts.values()), has_header[x]))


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
