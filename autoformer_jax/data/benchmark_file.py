"""Reads a benchmark file, which must have the published layout."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from autoformer_jax.data.catalog import Benchmark
from autoformer_jax.errors import UserError

_log = logging.getLogger(__name__)
_REMEDY = "Restore the published file, or move this one away to have it downloaded."


def read_benchmark(path: Path, benchmark: Benchmark) -> pd.DataFrame:
    """Returns the file's numeric columns, indexed by time.

    The benchmark protocol uses the rows as they are, so nothing is filled, sorted or resampled. A
    file that would need that raises a `UserError`, because its scores would not be comparable with
    published ones.
    """
    try:
        cells = pd.read_csv(path, skip_blank_lines=False, skipinitialspace=True, low_memory=False)
    except ValueError as error:
        raise UserError(
            f"{path} is not comma-separated UTF-8 text with its header on the first line:"
            f" {str(error).strip()}. {_REMEDY}"
        ) from error
    # A comma at the end of every line makes a column with no name and no values.
    cells = cells.loc[:, ~(cells.columns.str.startswith("Unnamed: ") & cells.isna().all())]
    header = [name.strip() for name in cells.columns]
    if len(header) < 2 or header[0].casefold() != "date" or cells.index.dtype.kind != "i":
        raise UserError(
            f"{path} starts with {','.join(header)[:60]!r}. A benchmark file has a header on its"
            f" first line, 'date' as its first column, and commas between columns. {_REMEDY}"
        )
    cells = cells.set_axis(header, axis="columns").dropna(how="all")
    dates = cells.iloc[:, :1]
    # Dates must start with the year, because 03/04/2020 is ambiguous.
    times = pd.to_datetime(dates.iloc[:, 0], format="ISO8601", errors="coerce", utc=True)
    _refuse_first(path, dates, times.isna().to_frame(), "a date like 2016-07-01 00:00")
    backwards = times.diff() < pd.Timedelta(0)
    _refuse_first(path, dates, backwards.to_frame(), "a time no earlier than the row above")
    table: pd.DataFrame = cells.iloc[:, 1:].apply(pd.to_numeric, errors="coerce").astype(float)
    _refuse_first(path, cells.iloc[:, 1:], ~table.apply(np.isfinite), "a number like 1234.5")

    if table.shape != (benchmark.rows, benchmark.channels):
        _log.warning(
            f"{path} has {len(table)} rows and {table.shape[1]} channels, and the published file"
            f" {benchmark.rows} and {benchmark.channels}. Its scores are not comparable with"
            " published ones."
        )
    return table.set_axis(pd.DatetimeIndex(times).tz_localize(None))


def _refuse_first(path: Path, cells: pd.DataFrame, invalid: pd.DataFrame, expected: str) -> None:
    """Raises a `UserError` that names the first cell where ``invalid`` is true, if there is one."""
    rows, columns = np.nonzero(invalid.to_numpy())
    if len(rows):
        cell = cells.iat[rows[0], columns[0]]
        found = "no value" if pd.isna(cell) else repr(str(cell)[:60])
        raise UserError(
            f"{path}, line {cells.index[rows[0]] + 2}, column {cells.columns[columns[0]]!r} has"
            f" {found}, where {expected} belongs. {_REMEDY}"
        )
