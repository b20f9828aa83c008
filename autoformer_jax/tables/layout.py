"""Finds the table in a text file or a sheet: its header, and its first and last rows of data.

A row of data has a time, or a number if no column holds times. The other rows at either end, such
as titles, units, totals and footnotes, are left out with a notice. Such a row between two rows of
data stays in the table, where the parser refuses it by name.
"""

import dataclasses
import logging
import re
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.errors import UserError
from autoformer_jax.tables.cells import TEXT, UNNAMED, Cells, matches
from autoformer_jax.tables.config import TableConfig
from autoformer_jax.tables.dates import DATE
from autoformer_jax.tables.numeric_times import COMPACT
from autoformer_jax.tables.periods import LABEL, YEAR
from autoformer_jax.tables.values import MISSING, NUMBER, QUANTITY
from autoformer_jax.tables.wide import dated_names, undated_periods

_log = logging.getLogger(__name__)

# Notes are looked for in so many lines at each end of a file.
MARGIN = 200

_TIME = f"{DATE}|{YEAR}|{COMPACT}|{LABEL}"
_TIME_NAME = r"(\w+_)?(dat[eu]|time|zeit|day|week|month|quarter|year|p[eé]riod).*|ds"
_TOTAL = r"(grand )?(totals?|sum|summe|(ins)?gesamt|average|mean)\b.*"


@dataclasses.dataclass(frozen=True)
class _Columns:
    """Marks the columns that hold times, and those that hold other numbers."""

    times: np.ndarray
    numbers: np.ndarray
    has_dates: bool

    @classmethod
    def of(cls, rows: pd.DataFrame) -> "_Columns":
        is_time, is_number = _where(rows, _TIME), _where(rows, QUANTITY)
        times = is_time.sum(axis=0) > max((is_time | is_number).sum(axis=0).max() / 2, 2)
        dates = times & (_where(rows, DATE).sum(axis=0) > 2)
        is_numeric = times & (is_number.sum(axis=0) > 2)  # After the years, those are values.
        times = dates if dates.any() else times & ~(is_numeric & (is_numeric.cumsum() > 1))
        counts = is_number.sum(axis=0) * ~times
        return cls(times, 2 * counts >= max(counts.max(), 1), bool(dates.any()))

    def is_data(self, rows: pd.DataFrame, config: TableConfig, totals: bool = False) -> np.ndarray:
        """Marks the rows of data, and those that may be data with a mistake in their time."""
        labels = pd.Series([next(filter(None, row)) for row in rows.to_numpy()], dtype=TEXT)
        is_repeated = labels.duplicated(keep=False).to_numpy()  # As the id of a series is.
        is_kept = totals | is_repeated | ~matches(labels, _TOTAL)
        if not self.times.any():
            value = "|".join([QUANTITY, MISSING, *map(re.escape, config.missing)])
            has_value = _where(rows.loc[:, self.numbers], value).any(axis=1)
            has_value |= _where(rows.loc[:, 1:], NUMBER).any(axis=1)
            lacks_value = is_repeated & _where(rows.loc[:, self.numbers], "").all(axis=1)
            return (has_value & is_kept) | lacks_value | (not self.numbers.any())
        times = rows.loc[:, self.times]
        has_number = _where(rows.loc[:, ~self.times], QUANTITY).any(axis=1) & is_kept
        is_unlabelled = has_number & _where(times, "").all(axis=1)
        return (
            _where(times, _TIME).any(axis=1)
            | (has_number & _where(times, r".*\d.*").any(axis=1))
            | (is_unlabelled & (is_unlabelled.sum() > 1))
        )

    def are_named_by(self, names: Sequence[str]) -> bool:
        """Says whether each column of numbers has a name of its own."""
        return len({*np.asarray(names)[self.numbers]} - {""}) == self.numbers.sum()


def table_in(
    grid: pd.DataFrame,
    source: str,
    config: TableConfig,
    separator: str | None = None,
    lengths: Sequence[int] = (),
) -> Cells:
    """Returns the rows of data under their column names.

    Args:
        grid: All cells, with rows numbered from 1 and columns from 0.
        source: The table's name in messages.
        config: The settings. A row that has the column names given there is the likeliest header.
        separator: That of a text file, or None for a sheet.
        lengths: The number of cells in each of a text file's first lines, empty ones included.
    """
    lines = grid.index[grid.notna().any(axis=1) & (grid.index > (config.skip_rows or 0))]
    head, tail = (_text(grid.loc[some]) for some in (lines[:MARGIN], lines[-MARGIN:]))
    if head.empty:
        raise UserError(
            f"{source} has no rows{' after data.skip_rows' if config.skip_rows else ''}."
        )
    columns = _Columns.of(head)
    used, names = _header(head, columns, config, source)

    is_wide = bool(config.wide or dated_names(names).any() or undated_periods(names).any())
    if dated_names(names).any():  # A column of dates then only describes the series.
        columns = dataclasses.replace(columns, times=np.zeros_like(columns.times))
    under, tail = head.loc[used[-1] + 1 :], tail.loc[used[-1] + 1 :]
    firsts, lasts = (x.index[columns.is_data(x, config, is_wide)] for x in (under, tail))
    first, last = min(firsts, default=used[-1] + 1), max(lasts, default=len(grid))
    above = head.loc[: first - 1].drop(index=used)
    if len(above):
        _log.info(f"{source}: the header is line {' and '.join(map(str, used))}.")
    _report(source, above, columns, "above")
    _report(source, tail.loc[last + 1 :], columns, "below")

    frame = grid.loc[first:last].set_axis(_distinct(names, columns), axis="columns")
    cells, width = Cells(frame=frame, source=source, separator=separator), _width(names)
    for position, name in enumerate(frame.columns[width:] if separator else (), width):
        # A header may end in empty names, over flags. A digit there is part of a split number.
        cells.refuse(
            name,
            matches(cells.text(name), r".*\d.*" if position < lengths[used[-1] - 1] else ".+"),
            f", beyond the header's {width} columns. Put a cell that holds {separator!r} in"
            " quotes, or set data.separator or data.skip_rows.",
        )
    frame = frame.iloc[:, :width] if separator else frame.infer_objects()
    return _without_repeated_headers(dataclasses.replace(cells, frame=frame), is_wide=is_wide)


def _without_repeated_headers(cells: Cells, *, is_wide: bool) -> Cells:
    """Drops the headers of files that were joined. In a wide table one begins a second table."""
    named = [name for name in cells.names if not name.startswith(UNNAMED)] or cells.names
    is_header = np.logical_and(
        *((cells.text(x) == x).to_numpy(bool, na_value=False) for x in (named[0], named[-1]))
    )
    if is_wide:
        cells.refuse(named[0], is_header, ", as the header does. Give each table its own file.")
    if not is_header.any():
        return cells
    _log.info(f"{cells.source}: left out the lines that repeat the header.")
    return dataclasses.replace(cells, frame=cells.frame[~is_header])


def _header(
    head: pd.DataFrame, columns: _Columns, config: TableConfig, source: str
) -> tuple[list[int], list[str]]:
    """Returns the lines that name the columns, and the names.

    The header is the row above the data that names the most columns. If it leaves a column of
    numbers without a name of its own, the rows next to it are joined with it.
    """
    rows, is_data = head.to_numpy().tolist(), columns.is_data(head, config)
    first = _first_of_data(head, is_data, columns, is_header_given=config.skip_rows is not None)
    is_scored = (head[first:] != "").any().to_numpy() & ~columns.times
    is_scored |= not is_scored.any()
    blocks = head.index - np.arange(len(head))  # Empty lines set blocks apart.
    given = {x.casefold() for x in (*config.time, *config.targets, *config.id_columns)}

    def rank(row: int) -> tuple[Any, ...]:
        names = head.iloc[row].astype(TEXT)
        return (
            len({*names[is_scored]} - {""}),
            len(given & {*names.str.casefold()}),
            not columns.has_dates and dated_names(rows[row]).any(),
            not matches(names, f"{DATE}|#.+").any(),
            matches(names[columns.times], _TIME_NAME).any(),
            blocks[row],
        )

    above = [i for i in range(first) if not (is_data[i] and columns.has_dates)]
    above = [i for i in above if 2 * _width(rows[i]) > _width(rows[first % len(rows)])]
    best = 0 if config.skip_rows is not None else max(above, key=rank, default=first)
    if best == first or config.skip_rows is not None:
        _require_names(rows[best], f"{source}, line {head.index[best]}", config)
    block = [i for i in above if blocks[i] == blocks[best] and head.iloc[i][columns.numbers].any()]
    if len(block) < 2:
        return [head.index[best]], rows[best]
    levels = head.iloc[block].astype(TEXT).replace("", pd.NA)
    if columns.are_named_by(rows[best]):
        alone = levels.bfill().iloc[0].where(levels.count() == 1).fillna("")
        return [head.index[best]], [a or b for a, b in zip(rows[best], alone, strict=True)]
    # A name that spans several columns is written in the first of them.
    spanned = levels.index[:-1], levels.columns[columns.numbers]
    levels.loc[spanned] = levels.loc[spanned].ffill(axis=1)
    return list(levels.index), [" ".join(levels[x].dropna().unique()) for x in levels]


def _first_of_data(
    head: pd.DataFrame, is_data: np.ndarray, columns: _Columns, *, is_header_given: bool
) -> int:
    """Returns the position of the row that the header lies above, or else is."""
    rows = head.to_numpy().tolist()
    widths = np.array([_width(row) for row in rows])
    usual = max(statistics.multimode(widths[is_data] if is_data.any() else widths))
    start = 1 if is_header_given else int((widths >= usual).argmax())
    if columns.has_dates:  # A note may have a date too, but the next line has none.
        is_dated = np.asarray(_where(head.loc[:, columns.times], _TIME).any(axis=1))
        is_data = is_dated & np.append(is_dated[1:], True)
    first, second, *_ = [*map(int, start + np.flatnonzero(is_data[start:])), len(rows), len(rows)]
    if columns.has_dates or first == len(rows):
        return first
    # Years are numbers, but a row of nothing else names periods, unless the columns have names.
    numbers = head[first : first + 1].loc[:, columns.numbers | columns.times]
    is_named = any(
        len({*np.array(x)[numbers.columns]} - {""}) == numbers.size for x in rows[:first]
    )
    are_years = numbers.size > 2 and _where(numbers, f"{_TIME}|").all()
    return second if are_years and not is_named else first


def _require_names(row: list[str], place: str, config: TableConfig) -> None:
    """Refuses a header that is a row of data."""
    names = pd.Series([name for name in row if name], dtype=TEXT)
    numbers = pd.to_numeric(names[matches(names, NUMBER)], errors="coerce")
    is_count = (numbers % 1 == 0).all() and numbers.is_monotonic_increasing and numbers.is_unique
    is_doubtful = 2 * len(numbers) >= len(names) and not is_count and config.skip_rows is None
    is_data = matches(names, DATE).any() or len(numbers) == len(names) or is_doubtful
    if is_data and not (config.wide or dated_names(row).any()):
        raise UserError(
            f"{place} has {', '.join(names)[:60]!r}, where a header belongs. Add a line of column"
            " names. If the file has one, set data.skip_rows to the number of lines above it,"
            " or check data.separator. For one column with decimal commas, set that to ';'."
        )


def _distinct(names: list[str], columns: _Columns) -> list[str]:
    """Numbers the columns that have no name, and columns of text that repeat a name."""
    is_text = ~(columns.numbers | columns.times)
    return [
        f"{UNNAMED}{i}" if not name else f"{name}.{i}" if is_text[i] and name in names[:i] else name
        for i, name in enumerate(names)
    ]


def _report(source: str, rows: pd.DataFrame, columns: _Columns, side: str) -> None:
    """Says which rows are left out. It is a warning if one of them could be data."""
    if rows.empty:
        return
    value = QUANTITY if columns.times.any() else ".+"
    has_number = _where(rows.loc[:, columns.numbers], value).any(axis=1)
    shown = rows.iloc[int(has_number.argmax())]
    _log.log(
        logging.WARNING if has_number.any() else logging.INFO,
        f"{source}: left out {len(rows)} line{'s' * (len(rows) > 1)} of notes, units or totals"
        f" {side} the data. Line {shown.name} has {', '.join(filter(None, shown))[:60]!r}.",
    )


def _text(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns the rows that are not blank, with each cell as a string."""
    cells = [[str(x).strip() for x in row] for row in rows.to_numpy(object, na_value="")]
    text = pd.DataFrame(cells, rows.index, rows.columns, dtype=object)
    return text[(text != "").any(axis=1)]


def _where(rows: pd.DataFrame, pattern: str) -> np.ndarray:
    return matches(pd.Series(rows.to_numpy().ravel(), dtype=TEXT), pattern).reshape(rows.shape)


def _width(row: Sequence[str]) -> int:
    """Returns the number of cells in a row, without the empty ones at its end."""
    return max((i + 1 for i, cell in enumerate(row) if cell), default=0)
