"""Parses a table's cells into the time, the series and the values of each row."""

import dataclasses
import functools
import logging
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from autoformer_jax.errors import UserError
from autoformer_jax.tables.cells import Cells
from autoformer_jax.tables.columns import series_columns, time_columns, with_value_columns
from autoformer_jax.tables.config import TableConfig
from autoformer_jax.tables.dates import read_times, with_plain_periods
from autoformer_jax.tables.panel import Indices, folded, instants_of, keys_of
from autoformer_jax.tables.values import read_numbers, read_static, with_indicators
from autoformer_jax.tables.wide import refuse_unread_periods, unpivoted

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ParsedTable:
    """The parsed rows of a table.

    Attributes:
        cells: The table without its empty rows.
        config: The settings, with column names spelt as in this table.
        times: The date or the number of each row.
        series: The position in ``ids`` of each row's series.
        ids: The distinct series ids, or None if the table has no id column.
        values: ``[rows, columns]``, in the order targets, past covariates, future covariates.
        static: A row for each series, or None if there are no static columns.
        order: The position of each row among the cells. None: they have the same order.
    """

    cells: Cells
    config: TableConfig
    times: pd.Index
    series: Indices
    ids: pd.Index | None
    values: NDArray[np.float64]
    static: pd.DataFrame | None
    order: Indices | None = None

    @property
    def is_dated(self) -> bool:
        """Whether the times are dates, and not numbers."""
        return isinstance(self.times, pd.DatetimeIndex)

    @functools.cached_property
    def firsts(self) -> Indices:
        """The first row of each series, once they are sorted."""
        return np.flatnonzero(np.append(True, self.series[1:] != self.series[:-1]))

    def gaps(self) -> Indices:
        """Returns the time from each row to the next, or 0 where that is of another series."""
        gaps = np.diff(instants_of(self.times))
        gaps[self.firsts[1:] - 1] = 0
        return gaps

    def take(self, rows: Indices) -> "ParsedTable":
        """Returns these rows, in this order, without the series that have none of them."""
        series, ids, static = self.series[rows], self.ids, self.static
        if ids is not None and not (kept := np.bincount(series, minlength=len(ids)) > 0).all():
            series, ids = (kept.cumsum() - 1)[series], ids[kept]
            static = None if static is None else static[kept]
        return dataclasses.replace(
            self,
            times=self.times[rows],
            series=series,
            ids=ids,
            values=self.values[rows],
            static=static,
            order=rows if self.order is None else self.order[rows],
        )

    @property
    def has_target(self) -> np.ndarray:
        """Marks the rows that have a value of any target."""
        return np.asarray(~np.isnan(self.values[:, : len(self.config.targets)]).all(axis=1))

    def row_name(self, row: int) -> str:
        """Returns what messages call a row."""
        return self.cells.row_name(row if self.order is None else self.order[row])

    def fail(self, row: int, problem: str) -> NoReturn:
        """Raises a `UserError` that quotes a row's time, and then ``problem``."""
        column = (self.config.time or self.config.targets)[0]
        self.cells.fail(column, row if self.order is None else self.order[row], problem)


def discover_rows(cells: Cells, config: TableConfig) -> ParsedTable:
    """Detects the columns that ``config`` does not name, and parses the table."""
    cells, config = unpivoted(cells, config)
    config = dataclasses.replace(config, time=time_columns(cells, config))
    if not config.time:
        refuse_unread_periods(cells, config)
    cells, times = _drop_empty_and_read_times(cells, config)
    config = dataclasses.replace(config, series_id=series_columns(cells, config, times))
    config = with_value_columns(cells, config)
    if zone := getattr(times, "tz", None):
        config = dataclasses.replace(config, timezone=config.timezone or pa.timestamp("s", zone).tz)
    elif config.timezone:
        _log.info("The times have no zone, so they are read as local times in %s.", config.timezone)
    return _read(with_indicators(cells, config), config, times)


def read_rows(cells: Cells, config: TableConfig) -> ParsedTable:
    """Parses the columns that ``config`` names, and detects no others.

    A table that holds only future covariates may omit id columns. Its values then apply to every
    series that has the ids which it does give.
    """
    cells, config = unpivoted(cells, config)
    cells = with_indicators(cells, config, warn=True)
    ids = [name for name in config.id_columns if config.targets or cells.has(name)]
    config = dataclasses.replace(config, series_id=cells.find("data.series_id", ids))
    config = dataclasses.replace(
        config,
        time=time_columns(cells, config),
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
    for column in sorted(cells.names, key=lambda name: frame[name].dtype.kind == "O"):
        is_text = frame[column].dtype.kind == "O"
        empty &= cells.coded(column)[0] < 0 if is_text else frame[column].isna().to_numpy()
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
    if not config.time:
        return cells, None
    cells = with_plain_periods(cells, config)
    return cells, read_times(cells, config)


def _read(cells: Cells, config: TableConfig, times: pd.Index | None) -> ParsedTable:
    """Parses the series ids and the values. Without ``times``, each series' rows are numbered."""
    series, ids = _read_ids(cells, config.id_columns)
    if times is None:
        times = pd.Index(pd.Series(series).groupby(series).cumcount())
    elif ids is not None:
        _refuse_misspelt(cells, config, series, ids, times)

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


def _read_ids(cells: Cells, columns: tuple[str, ...]) -> tuple[Indices, pd.Index | None]:
    """Returns the position of each row's series among the sorted ids, and those."""
    series, levels = np.zeros(len(cells.frame), np.int64), list[pd.Index]()
    for name in columns:
        column = cells.frame[name]
        is_number = getattr(column.dtype, "categories", column).dtype.kind in "biuf"
        codes, found = (
            pd.factorize(np.asarray(column) if column.dtype == "category" else column, sort=True)
            if is_number
            else cells.coded(name)
        )
        cells.refuse(name, codes < 0, ", where a series id belongs.")
        series, pairs = (
            pd.factorize(series * len(found) + codes, sort=True)
            if levels
            else (codes, np.arange(len(found)))
        )
        levels = [level[pairs // len(found)] for level in levels]
        levels.append(pd.Index(found, name=name)[pairs % len(found)])
    return series, pd.MultiIndex.from_arrays(levels) if levels[1:] else next(iter(levels), None)


def _refuse_misspelt(
    cells: Cells, config: TableConfig, series: Indices, ids: pd.Index, times: pd.Index
) -> None:
    """Raises a `UserError` if two ids are nearly identical and never share a time.

    They are probably two spellings of one id, which would split its series in two. Rows that are
    to be aggregated share times anyway.
    """
    seen, keys = dict[str, int](), keys_of(ids)
    for number, key in enumerate(folded(keys)):
        other = seen.setdefault(key, number)
        if other == number:
            continue
        if config.aggregate or not times[series == number].isin(times[series == other]).any():
            rare, usual = sorted((number, other), key=lambda each: np.sum(series == each))
            column = next(x for x in config.id_columns if len(ids[[rare, usual]].unique(x)) > 1)
            problem = f", and other rows have {keys[usual]!r}. Make the ids equal, or distinct."
            cells.refuse(column, series == rare, problem)
