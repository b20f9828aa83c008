"""Parses a table's cells into the time, the series and the values of each row."""

import dataclasses
import logging

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from autoformer_jax.errors import UserError
from autoformer_jax.tables.cells import Cells
from autoformer_jax.tables.columns import series_column, time_columns, with_value_columns
from autoformer_jax.tables.config import TableConfig
from autoformer_jax.tables.dates import read_times
from autoformer_jax.tables.numbers import read_numbers
from autoformer_jax.tables.panel import Indices, folded, keys_of
from autoformer_jax.tables.static import read_static

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ParsedTable:
    """The parsed rows of a table, in their original order.

    Attributes:
        cells: The table without its empty rows.
        config: The settings, with column names spelt as in this table.
        times: The date or the integer step of each row.
        series: The position in ``ids`` of each row's series.
        ids: The distinct series ids, or None if the table has no id column.
        values: ``[rows, columns]``, in the order targets, past covariates, future covariates.
        static: A row for each series, or None if there are no static columns.
    """

    cells: Cells
    config: TableConfig
    times: pd.Index
    series: NDArray[np.int64]
    ids: pd.Index | None
    values: NDArray[np.float64]
    static: pd.DataFrame | None


def discover_rows(cells: Cells, config: TableConfig) -> ParsedTable:
    """Detects the columns that ``config`` does not name, and parses the table."""
    config = dataclasses.replace(config, time=time_columns(cells, config))
    cells, times = _drop_empty_and_read_times(cells, config)
    config = dataclasses.replace(config, series_id=series_column(cells, config, times))
    config = with_value_columns(cells, config)
    if zone := getattr(times, "tz", None):
        config = dataclasses.replace(config, timezone=config.timezone or pa.timestamp("s", zone).tz)
    elif config.timezone:
        _log.info("The times have no zone, so they are read as local times in %s.", config.timezone)
    return _read(cells, config, times)


def read_rows(cells: Cells, config: TableConfig) -> ParsedTable:
    """Parses the columns that ``config`` names, and detects no others.

    A table that holds only future covariates may omit the id column. Its values then apply to every
    series.
    """
    if not (config.targets or cells.has(config.series_id or "")):
        config = dataclasses.replace(config, series_id=None)
    config = dataclasses.replace(
        config,
        time=time_columns(cells, config),
        series_id=config.series_id and cells.find("data.series_id", [config.series_id])[0],
        targets=cells.find("data.targets", config.targets),
        past=cells.find("data.past", config.past),
        future=cells.find("data.future", config.future),
        static=cells.find("data.static", config.static),
        categorical=cells.find("data.categorical", config.categorical),
    )
    cells, times = _drop_empty_and_read_times(cells, config)
    return _read(cells, config, times)


def _drop_empty_and_read_times(cells: Cells, config: TableConfig) -> tuple[Cells, pd.Index | None]:
    """Returns the table without its empty rows, and the times, or None if it has no time column."""
    frame = cells.frame
    empty = np.ones(len(frame), bool)
    for column in cells.names:
        is_text = frame[column].dtype.kind == "O"
        empty &= (cells.text(column) if is_text else frame[column]).isna().to_numpy()
        if not empty.any():
            break
    if empty.all():
        raise UserError(f"{cells.source} has no rows.")
    if not config.time and not cells.separator:
        return cells, None  # In a DataFrame, a row of NaN is a step whose values are missing.
    if not config.time:
        interior = np.maximum.accumulate(~empty) & np.maximum.accumulate(~empty[::-1])[::-1]
        cells.refuse(
            frame.columns[0],
            empty & interior,
            ". With no time column, an empty row may be a missing step or a blank line. Write NA"
            " there, remove the row, or name a time column in data.time.",
        )
    if empty.any():
        cells = dataclasses.replace(cells, frame=frame[~empty])
    return cells, read_times(cells, config) if config.time else None


def _read(cells: Cells, config: TableConfig, times: pd.Index | None) -> ParsedTable:
    """Parses the series ids and the values. Without ``times``, each series' rows are numbered."""
    series, ids = np.zeros(len(cells.frame), np.int64), None
    if name := config.series_id:
        column = cells.frame[name]
        names = column if column.dtype.kind in "biuf" else cells.text(name)
        cells.refuse(name, names.isna(), ", where a series id belongs.")
        series, ids = pd.factorize(names, sort=True)
    if times is None:
        times = pd.Index(pd.Series(series).groupby(series).cumcount())
    elif ids is not None:
        _refuse_misspelt(cells, str(name), series, keys_of(ids), times)

    values = read_numbers(cells, [*config.targets, *config.past, *config.future], config)
    floor = config.target_floor
    for name, numbers in zip(config.targets, values.T, strict=False):
        cells.refuse(
            name,
            numbers <= floor,
            f", and the logarithm needs values above {floor}. Change data.transforms (log1p takes"
            " zeros), or name the value in data.missing.",
        )
    static = read_static(cells, config, series)
    return ParsedTable(
        cells=cells,
        config=config,
        times=times,
        series=series,
        ids=ids,
        values=values,
        static=static,
    )


def _refuse_misspelt(
    cells: Cells, column: str, series: Indices, keys: list[str], times: pd.Index
) -> None:
    """Raises a `UserError` if two ids are nearly identical and never share a time.

    They are probably two spellings of one id, which would split its series in two.
    """
    seen: dict[str, int] = {}
    for number, key in enumerate(folded(keys)):
        other = seen.setdefault(key, number)
        if other != number and not times[series == number].isin(times[series == other]).any():
            rare, usual = sorted((number, other), key=lambda each: np.sum(series == each))
            problem = f", and other rows have {keys[usual]!r}. Make the ids equal, or distinct."
            cells.refuse(column, series == rare, problem)
