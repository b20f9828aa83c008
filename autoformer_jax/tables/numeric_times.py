"""Parses times that are written as numbers, in one column or in a column for each part."""

import logging
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from autoformer_jax.errors import UserError
from autoformer_jax.tables.cells import Cells, matches, mostly
from autoformer_jax.tables.clocks import REMEDY
from autoformer_jax.tables.config import TableConfig
from autoformer_jax.tables.frequency import DAY, Frequency
from autoformer_jax.tables.periods import (
    YEAR,
    month_numbers,
    month_starts,
    week_starts,
    with_century,
)
from autoformer_jax.tables.values import read_numbers

_log = logging.getLogger(__name__)

# The parts of a time, and the names of their columns.
PARTS = {
    "year": r"(iso.?)?year|jahr|année|año|ann?o|jaar",
    "quarter": "quarter|qtr|quartal|trimestre",
    "month": "month|monat|mois|m[eê]se?|maand",
    "week": r"(iso.?)?week(.?(of.?year|no|num|number))?|wk",
    "day": "day|tag|jour|día|dag",
    **{name: name for name in ("hour", "minute", "second")},
}
# Matches a year with the number of a month or a week, and perhaps a day.
COMPACT = r"(19|20)\d\d[0-5]\d([0-3]\d)?(\.0)?"
_YEAR_AND_MONTH = r"(19|20)\d\d(0[1-9]|1[0-2])"
_FINER = (r"(0[1-9]|[12]\d|3[01])", r"([01]\d|2[0-3])", r"[0-5]\d", r"[0-5]\d")
# Valid times of digits alone by their format, from a month such as 202401 down to a second.
_STAMPS = {
    "%Y%m" + "%d%H%M%S"[: 2 * parts]: rf"{_YEAR_AND_MONTH}{''.join(_FINER[:parts])}(\.0)?"
    for parts in range(5)
}
# Matches those that have a day, such as 20240131 and 2024013123.
STAMP = "|".join(pattern for layout, pattern in _STAMPS.items() if "%d" in layout)
_NO_PART = (
    ", where a part of a date belongs. Write it as a number, or remove the row. If the column names"
    " series, give it in data.series_id."
)
_CHOICES = (
    "Give one column; a date's and a time of day's; a year's and a week's or a quarter's; or"
    " columns named year, month, day, hour, minute, second."
)


def parts_of(columns: Iterable[str]) -> dict[str, str]:
    """Returns those of the columns that `PARTS` names, by their part."""
    return {
        part: column
        for column in columns
        for part, name in PARTS.items()
        if re.fullmatch(name, column, re.IGNORECASE)
    }


def from_parts(cells: Cells, config: TableConfig) -> pd.DatetimeIndex:
    """Joins a year with its quarter or its week, or with its month and any finer parts."""
    columns = parts_of(config.time)
    if len(config.time) == 2 and len(columns) < 2:
        columns = {"year": config.time[0], "": config.time[1]}
    numbers = {part: _part(cells, column) for part, column in columns.items()}
    if "year" not in numbers:
        raise UserError(f"data.time is {config.time}. {_CHOICES}")
    for part, column in columns.items():
        cells.refuse(column, np.isnan(numbers[part]), _NO_PART)
    if (numbers["year"] < 100).any():
        numbers["year"] = with_century(numbers["year"] % 100)
    if "" in numbers:  # Its name does not say what it counts.
        most, days = np.nanmax(numbers[""], initial=0), _step_in_days(config)
        is_week = days == 7 or most > 12
        part = "week" if is_week else "quarter" if (days or 360 // most) > 80 else "month"
        numbers[part] = numbers.pop("")
    if numbers.keys() == {"year", "week"}:
        return pd.DatetimeIndex(week_starts(numbers["year"], numbers["week"]))
    if numbers.keys() == {"year", "quarter"}:
        return pd.DatetimeIndex(month_starts(numbers["year"], 3 * numbers["quarter"] - 2))
    if (
        len(columns) < len(config.time)
        or "month" not in numbers
        or {"week", "quarter"} & {*numbers}
    ):
        raise UserError(f"data.time is {config.time}. {_CHOICES}")
    return pd.DatetimeIndex(pd.to_datetime(pd.DataFrame({"day": 1, **numbers}), errors="coerce"))


def _part(cells: Cells, column: str) -> np.ndarray:
    """Returns a column's whole numbers, which may be months' names or be written as Q1 or W01."""
    codes, text = cells.coded(column)
    digits = text.str.replace(r"(?i)^(q|m|w|wk|week|kw) ?", "", regex=True)
    numbers = pd.to_numeric(digits, "coerce").astype(float).fillna(month_numbers(text))
    numbers = numbers.fillna(text.map({"I": 1, "II": 2, "III": 3, "IV": 4}).astype(float))
    return np.append(numbers.to_numpy(float), np.nan)[codes]


def _step_in_days(config: TableConfig) -> float:
    return (Frequency.parse(config.frequency or "1").length or 0) / DAY


def are_weeks(numbers: np.ndarray, config: TableConfig) -> bool:
    """Says whether the distinct numbers that follow years count weeks, and not months."""
    return _step_in_days(config) == 7 or bool(
        np.isin([13, 14], numbers).all() or (numbers > 12).mean() > 0.5
    )


def from_numbers(cells: Cells, config: TableConfig) -> pd.Index:
    """Parses numbers as dates such as 20240131, as Unix times, or else as they are."""
    column, frequency = config.time[0], config.frequency or ""
    sample = cells.sample(column)
    if "." in frequency or not matches(sample, r"-?\d+(\.0)?").all():
        return _from_decimals(cells, config)
    codes, text = cells.coded(column)
    text = text.str.removesuffix(".0")
    problem = f", where a whole number like the others belongs.{REMEDY}"
    cells.refuse(column, np.append(~matches(text, r"-?\d{1,18}"), True)[codes], problem)
    numbers = text.astype("int64[pyarrow]").to_numpy(np.int64)
    if _step_in_days(config) > 360 and matches(text, YEAR).all():
        return pd.DatetimeIndex(month_starts(numbers, np.ones(len(numbers)))[codes])
    years, within = np.divmod(numbers, 100)
    is_yearly = matches(text, r"(19|20)\d\d([0-4]\d|5[0-3])").all() and not frequency.isdecimal()
    if is_yearly and are_weeks(within, config):
        return pd.DatetimeIndex(week_starts(years.astype(float), within.astype(float))[codes])
    if matches(text, r"(19|20)\d\d[1-4]").all() and len(text) > 4 and not frequency.isdecimal():
        return pd.DatetimeIndex(month_starts(numbers // 10, numbers % 10 * 3 - 2)[codes])
    for layout, pattern in _STAMPS.items():
        if mostly(sample, pattern):
            times = pd.DatetimeIndex(pd.to_datetime(text, format=layout, errors="coerce"))[codes]
            cells.refuse(column, times.isna(), f", where a date like {layout} belongs.{REMEDY}")
            return times
    return _unix_or_plain(cells, config, numbers[codes])


def _from_decimals(cells: Cells, config: TableConfig) -> pd.Index:
    """Parses seconds such as 0.1, and years with a fraction, such as 1949.083 or 1949.02."""
    column = config.time[0]
    numbers = read_numbers(cells, [column], config)[:, 0]
    cells.refuse(column, np.isnan(numbers), f", where a number like the others belongs.{REMEDY}")
    if numbers.min() > 1600 and numbers.max() < 2200 and "." not in (config.frequency or ""):
        years, fraction = np.divmod(numbers, 1)
        for months, most in ((12 * fraction + 1, 0.07), (100 * fraction, 1e-6)):
            if (
                abs(months - months.round()).max() < most
                and 0.5 < months.min() < months.max() < 12.5
            ):
                _log.info("%r is read as years and months.", column)
                return pd.DatetimeIndex(month_starts(years, months.round()))
        cells.fail(
            column,
            0,
            ", which may be a year with a fraction. Write dates. If it is a plain number, set"
            " data.frequency to the step between rows, such as 0.1.",
        )
    return _unix_or_plain(cells, config, numbers.round(6))


def _unix_or_plain(cells: Cells, config: TableConfig, numbers: np.ndarray) -> pd.Index:
    column, is_counted = config.time[0], re.fullmatch(r"[\d.]+", config.frequency or "")
    for unit, scale in (("s", 1), ("ms", 10**3), ("us", 10**6), ("ns", 10**9)):
        if numbers.min() > 3e8 * scale and numbers.max() < 4e9 * scale:
            _log.info("%r is read as Unix time, in UTC.", column)
            times = pd.DatetimeIndex(pd.to_datetime(numbers, unit=unit, utc=True))  # type: ignore[call-overload]
            return times.round("ms") if numbers.dtype.kind == "f" else times
    if numbers.min() > 30_000 and numbers.max() < 60_000 and not is_counted:
        cells.fail(
            column,
            0,
            ", which may be a spreadsheet's number for a date. Format the column as dates. If it"
            " counts steps, name it in data.time and set data.frequency to 1.",
        )
    plain: pd.Index = pd.Index(numbers)
    return plain
