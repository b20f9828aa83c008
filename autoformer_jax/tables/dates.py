"""Parses the time columns.

The date and the time of day are parsed separately, and each distinct value only once.
"""

import logging
import re

import numpy as np
import pandas as pd

from autoformer_jax.tables import clocks, numeric_times
from autoformer_jax.tables.cells import TEXT, Cells, matches, mostly
from autoformer_jax.tables.clocks import REMEDY
from autoformer_jax.tables.config import TableConfig
from autoformer_jax.tables.panel import instants_of

_log = logging.getLogger(__name__)

MONTH = f"({'|'.join(numeric_times.MONTHS)})[a-z]*"
_WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+"
# Matches text that looks like a date, even if it cannot be parsed.
DATE = (
    rf"(\d{{1,4}}([-/]\d\d?[-/]|\. ?\d\d?\. ?)\d{{1,4}}|\d{{8}}t\d+)([\st_,/].*)?"
    rf"|\d{{4}}([-/]\d\d?|\W*{MONTH})|\d\d?[-/]\d{{4}}|{clocks.PERIOD}"
    rf"|([a-z]+,? )?(\d+\W*)?{MONTH}\W*\d{{1,4}}(\W.*)?"
)
# These are tried after every separator between day, month and year is replaced by a hyphen.
_DAY_FORMATS = (
    *("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d", "%Y-%m", "%m-%Y"),
    *("%d-%b-%Y", "%b-%d-%Y", "%Y-%b-%d", "%d-%b-%y", "%b-%d-%y", "%b-%Y", "%Y-%b", "%b-%y"),
)
_NO_DATE = f", where a date belongs.{REMEDY}"


def read_times(cells: Cells, config: TableConfig) -> pd.Index:
    """Returns the time of each row.

    Dates have microsecond resolution, and keep their time zone if they have one. A column that
    counts steps gives numbers, and so do dates if the frequency is a number.
    """
    times = _parsed(cells, config)
    if not isinstance(times, pd.DatetimeIndex):
        return times
    if len(config.time) > 1 and "week" in (parts := numeric_times.parts_of(config.time)):
        problem = ", a week that its year lacks by the ISO rule. Give each week's first day."
        cells.refuse(parts["week"], times.isna(), problem)
    cells.refuse(config.time[0], times.isna(), _NO_DATE)
    if (config.frequency or "").isdecimal():
        counted: pd.Index = pd.Index(pd.factorize(instants_of(times), sort=True)[0] + 1)
        return counted
    return times.as_unit("us").rename(None)


def is_made_of_parts(cells: Cells, columns: tuple[str, ...]) -> bool:
    """Says whether these time columns are a year and more, and not a date and a time of day."""
    is_named = len(columns) > 2 or "year" in numeric_times.parts_of(columns)
    return len(columns) > 1 and (is_named or mostly(cells.sample(columns[0]), r"\d{4}(\.0)?"))


def _parsed(cells: Cells, config: TableConfig) -> pd.Index:
    columns, date_format, first = config.time, config.date_format, config.time[0]
    column = cells.frame[first]
    if is_made_of_parts(cells, columns):
        return numeric_times.from_parts(cells, config)
    if len(columns) == 1 and isinstance(column.dtype, pd.PeriodDtype):
        return pd.PeriodIndex(column).to_timestamp()
    if len(columns) == 1 and column.dtype.kind == "M":
        return pd.DatetimeIndex(column)
    if column.dtype.kind == "m":
        cells.refuse(first, column.isna(), _NO_DATE)
        seconds: pd.Index = pd.Index(column.dt.total_seconds().to_numpy(float).round(6))
        return seconds
    if date_format and re.search("%[HIT]", date_format):
        text = cells.text(first) + (" " + cells.text(columns[1]) if len(columns) > 1 else "")
        if "%z" not in date_format.lower():
            times = _to_days(text, date_format)
            return pd.DatetimeIndex(
                clocks.in_their_century(times) if "%y" in date_format else times
            )
        return pd.DatetimeIndex(pd.to_datetime(text, format=date_format, errors="coerce", utc=True))
    if len(columns) == 1 and not date_format and mostly(cells.sample(first), r"-?\d*[.,]?\d+"):
        return numeric_times.from_numbers(cells, config)
    return _from_text(cells, config)


def _from_text(cells: Cells, config: TableConfig) -> pd.DatetimeIndex:
    """Parses dates from text, with the time of day in the same column or in a second one."""
    columns, text = config.time, cells.text(config.time[0])
    cells.refuse(columns[0], text.isna(), _NO_DATE)
    if not config.date_format and mostly(cells.sample(columns[0]), clocks.PERIOD):
        codes, distinct = text.factorize()
        return pd.DatetimeIndex(clocks.period_starts(pd.Series(distinct, dtype=TEXT))[codes])
    days, of_day = clocks.split_at_clock(text)
    if len(columns) == 1:
        of_day = of_day.str.lstrip(" \tTt_,").replace("", "0")
    else:
        of_day = cells.text(columns[1]).fillna("").str.removesuffix(".0")
        if mostly(cells.sample(columns[1]), r"\d{1,3}(\.0)?"):
            cells.refuse(
                columns[1], ~matches(of_day, r"\d{1,4}"), f", where a number belongs.{REMEDY}"
            )
            numbers = of_day.astype("int64[pyarrow]").to_numpy(np.int64)
            dates = _read_days(cells, config, days, np.zeros(len(days), "m8[us]"))
            return clocks.from_numbered(cells, config, dates, numbers)
    since_midnight, offsets = clocks.read_clocks(cells, columns[-1], of_day)
    del text, of_day
    return _in_their_zone(cells, config, _read_days(cells, config, days, since_midnight), offsets)


def _in_their_zone(
    cells: Cells, config: TableConfig, times: pd.DatetimeIndex, offsets: np.ndarray
) -> pd.DatetimeIndex:
    """Applies each row's UTC offset in minutes. NaN stands for none."""
    zoned = ~np.isnan(offsets)
    if not zoned.any():
        return times
    problem = f", but {cells.row_name(0)} has {'a' if zoned[0] else 'no'} time zone."
    cells.refuse(
        config.time[-1], zoned != zoned[0], f"{problem} Give a zone in every row or in none."
    )
    times = pd.DatetimeIndex(times - offsets.astype(np.int64).view("m8[m]"), tz="UTC")
    if np.ptp(offsets):
        if not config.timezone:
            _log.info("The UTC offsets vary, so times are kept in UTC. data.timezone sets a zone.")
        return times.tz_convert(config.timezone or "UTC")
    if not offsets[0]:
        return times
    hours, minutes = divmod(abs(int(offsets[0])), 60)
    return times.tz_convert(f"{'-' if offsets[0] < 0 else '+'}{hours:02}:{minutes:02}")


def _read_days(
    cells: Cells, config: TableConfig, days: pd.Series, since_midnight: np.ndarray
) -> pd.DatetimeIndex:
    """Parses the dates with the format that fits every row, and adds the time of day.

    If several formats fit, the one that leaves the fewest gaps is used. A tie between formats that
    give different dates raises a `UserError`.
    """
    column, (codes, distinct) = config.time[0], days.factorize()
    text = pd.Series(distinct, dtype=TEXT)
    parsed = _by_format(text, config)
    best_fit = min(parsed.values(), key=lambda dates: np.isnat(dates).sum())
    cells.refuse(column, np.isnat(best_fit)[codes], _NO_DATE)

    valid = {each: days[codes] + since_midnight for each, days in parsed.items()}
    valid = {each: times for each, times in valid.items() if not np.isnat(times).any()}
    gaps = {each: _count_gaps(times) if len(valid) > 1 else 0 for each, times in valid.items()}
    best, *others = (each for each in valid if gaps[each] == min(gaps.values()))
    for other in others:
        if (rows := np.flatnonzero(valid[other] != valid[best])).size:
            separator = next((each for each in str(distinct[0]) if each in "-/."), " ")
            cells.fail(
                column,
                rows[0],
                ", and two date formats fit the column equally well. Set data.date_format to"
                f" {best.replace('-', separator)!r} or {other.replace('-', separator)!r}.",
            )
    if best == "%b-%y" and not config.date_format and _run_through_each_month(parsed[best]):
        cells.fail(column, 0, ", which may be a day with no year. Add it, or set data.date_format.")
    if "%y" in best:
        return pd.DatetimeIndex(clocks.in_their_century(parsed[best])[codes] + since_midnight)
    return pd.DatetimeIndex(valid[best])


def _by_format(text: pd.Series, config: TableConfig) -> dict[str, np.ndarray]:
    """Returns distinct dates as each format that may be theirs reads them."""
    if date_format := config.date_format:
        if re.search("%[UVW]", date_format) and not re.search("%[aAuw]", date_format):
            first_day = "Sun" if "%U" in date_format else "Mon"
            return {date_format: _to_days(text + f" {first_day}", f"{date_format} %a")}
        return {date_format: _to_days(text, date_format)}
    text = text.str.lower().str.replace(_WEEKDAY, "", regex=True)
    text = text.str.replace(r"^(\d{4}-\d\d-\d\d)/.*", r"\1", regex=True)  # A week, by pandas.
    text = text.str.replace(r"(\d)(st|nd|rd|th)\b", r"\1", regex=True)
    text = text.str.replace(r"([a-z]{3})[a-z]*", r"-\1-", regex=True)
    text = text.str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", regex=True)
    text = text.str.replace(r"[-/.,' ]+", "-", regex=True).str.strip("-")
    if matches(text, r"\d{4}-\d\d?").all():
        years, numbers = text.str.split("-", expand=True).to_numpy(float).T
        if numeric_times.are_weeks(numbers, config):
            return {"%G-%V": clocks.week_starts(years, numbers)}
    likely = [each for each in _DAY_FORMATS if not np.isnat(_to_days(text[:20], each)).all()]
    return {each: _to_days(text, each) for each in likely or _DAY_FORMATS[:1]}


def _run_through_each_month(dates: np.ndarray) -> bool:
    """Says whether dates such as Jan-01, Jan-02 and Feb-01 run through one month first."""
    years, months = np.divmod(dates.astype("M8[M]").view(np.int64), 12)
    return bool(0 < np.count_nonzero(np.diff(months)) < np.count_nonzero(np.diff(years)))


def _to_days(text: pd.Series, date_format: str) -> np.ndarray:
    return pd.to_datetime(text, format=date_format, errors="coerce").to_numpy("M8[us]")


def _count_gaps(times: np.ndarray) -> int:
    steps = np.diff(np.unique(times).view(np.int64))
    return int((steps > 1.5 * np.median(steps)).sum()) if steps.size else 0
