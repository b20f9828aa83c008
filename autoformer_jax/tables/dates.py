"""Parses the time columns.

The date and the time of day are parsed separately, and each distinct value only once.
"""

import logging
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow.compute

from autoformer_jax.tables.cells import TEXT, Cells, matches, mostly
from autoformer_jax.tables.config import TableConfig

_log = logging.getLogger(__name__)

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+"
# These match text that looks like a date or a time of day, even if it cannot be parsed.
DATE = (
    rf"(\d{{1,4}}([-/]\d\d?[-/]|\. ?\d\d?\. ?)\d{{1,4}}|\d{{8}}t\d+)([\st_,].*)?"
    rf"|\d{{4}}([-/]\d\d?|[- ]?[qw]\d\d?)|\d\d?[-/]\d{{4}}"
    rf"|([a-z]+,? )?(\d+\W*)?{_MONTH}\W*\d{{1,4}}(\W.*)?"
)
CLOCK = r"\d\d?(:\d\d.*|\.\d\d\.\d\d| ?[ap]m)"
PARTS = ("year", "month", "day", "hour", "minute", "second")

_CLOCK_START = r"(?i)[\sT_,]+\d\d?([:.]\d\d|\s*[ap]m)"
_CLOCK_PARTS = (
    r"^(?P<hour>\d\d?)(?:[:.](?P<minute>[0-5]\d)(?:[:.](?P<second>[0-5]\d(?:\.\d+)?))?)?"
    r"\s*(?P<half>[ap]m)?\s*(?P<zone>z|utc|gmt)?(?:(?P<hours>[-+]\d\d):?(?P<minutes>\d\d)?)?$"
)
# These are tried after every separator between day, month and year is replaced by a hyphen.
_DAY_FORMATS = (
    *("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d", "%Y-%m", "%m-%Y"),
    *("%d-%b-%Y", "%b-%d-%Y", "%Y-%b-%d", "%d-%b-%y", "%b-%Y", "%Y-%b", "%b-%y"),
)
_REMEDY = (
    " Correct or remove that row, or set data.date_format to its format, such as '%d/%m/%Y %H:%M'."
    " data.time names the time column, and data.skip_rows the lines above the header."
)


def are_parts(columns: Iterable[str]) -> bool:
    """Returns whether the names are "year", "month" and, optionally, others from `PARTS`."""
    return {"year", "month"} <= {name.casefold() for name in columns} <= set(PARTS)


def read_times(cells: Cells, config: TableConfig) -> pd.Index:
    """Returns the time of each row.

    Dates have microsecond resolution, and keep their time zone if they have one. A column that
    counts steps gives integers.
    """
    columns, date_format, first = config.time, config.date_format, config.time[0]
    column = cells.frame[first]
    if are_parts(columns):
        parts = {name.casefold(): pd.to_numeric(cells.text(name), "coerce") for name in columns}
        frame = pd.DataFrame({"day": 1, **parts}).astype(float)
        times = pd.DatetimeIndex(pd.to_datetime(frame, errors="coerce"))
    elif len(columns) == 1 and isinstance(column.dtype, pd.PeriodDtype):
        times = pd.PeriodIndex(column).to_timestamp()
    elif len(columns) == 1 and column.dtype.kind == "M":
        times = pd.DatetimeIndex(column)
    elif date_format and re.search("%[HIT]", date_format):
        text = cells.text(first) + (" " + cells.text(columns[1]) if len(columns) > 1 else "")
        zoned = "%z" in date_format.lower()
        times = pd.DatetimeIndex(
            pd.to_datetime(text, format=date_format, errors="coerce", utc=zoned)
        )
    elif len(columns) == 1 and not date_format and mostly(cells.sample(first), r"-?\d+(\.0)?"):
        return _from_integers(cells, first, config.frequency)
    else:
        times = _from_text(cells, config)
    cells.refuse(first, times.isna(), f", where a date belongs.{_REMEDY}")
    return times.as_unit("us")


def _from_integers(cells: Cells, column: str, frequency: str | None) -> pd.Index:
    """Parses whole numbers as dates such as 20240131, as Unix times, or else as step counts."""
    text, sample = cells.text(column).str.removesuffix(".0"), cells.sample(column)
    problem = f", where a whole number like the others belongs.{_REMEDY}"
    cells.refuse(column, ~matches(text, r"-?\d{1,18}"), problem)
    day_to_second = [r"(0[1-9]|[12]\d|3[01])", r"([01]\d|2[0-3])", r"[0-5]\d", r"[0-5]\d"]
    for parts in range(5):
        if mostly(sample, rf"(19|20)\d\d(0[1-9]|1[0-2]){''.join(day_to_second[:parts])}(\.0)?"):
            layout = "%Y%m" + "%d%H%M%S"[: 2 * parts]
            times = pd.DatetimeIndex(pd.to_datetime(text, format=layout, errors="coerce"))
            cells.refuse(column, times.isna(), f", where a date like {layout} belongs.{_REMEDY}")
            return times.as_unit("us")
    numbers = text.astype("int64[pyarrow]").to_numpy(np.int64)
    for unit, scale in (("s", 1), ("ms", 10**3), ("us", 10**6), ("ns", 10**9)):
        if numbers.min() > 3e8 * scale and numbers.max() < 4e9 * scale:
            _log.info("%r is read as Unix time, in UTC.", column)
            return pd.DatetimeIndex(numbers.view(f"M8[{unit}]"), tz="UTC").as_unit("us")
    if numbers.min() > 30_000 and numbers.max() < 60_000 and not (frequency or "").isdecimal():
        cells.fail(
            column,
            0,
            ", which may be a spreadsheet's number for a date. Format the column as dates. If it"
            " counts steps, name it in data.time and set data.frequency to 1.",
        )
    counted: pd.Index = pd.Index(numbers)
    return counted


def _from_text(cells: Cells, config: TableConfig) -> pd.DatetimeIndex:
    """Parses dates from text, with the time of day in the same column or in a second one."""
    columns = config.time
    text = cells.text(columns[0])
    cells.refuse(columns[0], text.isna(), f", where a date belongs.{_REMEDY}")
    days, clocks = _split_at_clock(text)
    if len(columns) > 1:
        clocks = cells.text(columns[1]).fillna("").str.removesuffix(".0")
    else:
        clocks = clocks.str.lstrip(" \tTt_,").replace("", "0")
    since_midnight, offsets = _read_clocks(cells, columns[-1], clocks)
    del text, clocks
    times = _read_days(cells, columns[0], days, since_midnight, config.date_format)

    zoned = ~np.isnan(offsets)
    if not zoned.any():
        return times
    problem = f", but {cells.row_name(0)} has {'a' if zoned[0] else 'no'} time zone."
    cells.refuse(columns[-1], zoned != zoned[0], f"{problem} Give a zone in every row or in none.")
    times = pd.DatetimeIndex(times - offsets.astype(np.int64).view("m8[m]"), tz="UTC")
    if np.ptp(offsets):
        if not config.timezone:
            _log.info("The UTC offsets vary, so times are kept in UTC. data.timezone sets a zone.")
        return times.tz_convert(config.timezone or "UTC")
    if not offsets[0]:
        return times
    hours, minutes = divmod(abs(int(offsets[0])), 60)
    return times.tz_convert(f"{'-' if offsets[0] < 0 else '+'}{hours:02}:{minutes:02}")


def _split_at_clock(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Splits each string into its date and its time of day.

    Slicing by position is many times faster than extracting the groups of a regular expression.
    """
    starts = np.asarray(pyarrow.compute.find_substring_regex(pyarrow.array(text), _CLOCK_START))
    if 0 <= starts.min() == starts.max():  # As in most tables. It spares two copies of each part.
        return text.str.slice(0, starts[0]), text.str.slice(starts[0])
    days, clocks = text, text.str.slice(0, 0)
    for start in pd.unique(starts[(starts >= 0) & (starts < 100)]):
        days = days.mask(starts == start, text.str.slice(0, start))
        clocks = clocks.mask(starts == start, text.str.slice(start))
    return days, clocks


def _read_clocks(cells: Cells, column: str, clocks: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's time since midnight, and its UTC offset in minutes or else NaN."""
    codes, distinct = clocks.factorize()
    found = pd.Series(distinct, dtype=TEXT).str.lower().str.extract(_CLOCK_PARTS)
    hour, minute, second, hours, minutes = (
        pd.to_numeric(found[name]).to_numpy(float, na_value=np.nan)
        for name in ("hour", "minute", "second", "hours", "minutes")
    )
    twelve_hour, afternoon = found["half"].notna().to_numpy(), matches(found["half"], "pm")
    invalid = ~(hour <= np.where(twelve_hour, 12, 24))  # 24:00 is the end of a day.
    cells.refuse(column, invalid[codes], f", whose time of day cannot be read.{_REMEDY}")
    hour = np.where(twelve_hour, hour % 12 + 12 * afternoon, hour)
    seconds = 3600 * hour + 60 * np.nan_to_num(minute) + np.nan_to_num(second)
    offsets = 60 * hours + np.copysign(np.nan_to_num(minutes), hours)
    offsets[np.isnan(offsets) & found["zone"].notna().to_numpy()] = 0
    return np.rint(seconds * 1e6).astype(np.int64).view("m8[us]")[codes], offsets[codes]


def _read_days(
    cells: Cells, column: str, days: pd.Series, since_midnight: np.ndarray, date_format: str | None
) -> pd.DatetimeIndex:
    """Parses the dates with the format that fits every row, and adds the time of day.

    If several formats fit, the one that leaves the fewest gaps is used. A tie between formats that
    give different dates raises a `UserError`.
    """
    codes, distinct = days.factorize()
    text = pd.Series(distinct, dtype=TEXT)
    if date_format:
        parsed = {date_format: _to_days(text, date_format)}
    else:
        text = text.str.lower().str.replace(_WEEKDAY, "", regex=True)
        text = text.str.replace(r"([a-z]{3})[a-z]*", r"\1", regex=True)
        for quarter in range(4):
            text = text.str.replace(rf"[- ]?q{quarter + 1}$", f"-{3 * quarter + 1}", regex=True)
        text = text.str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", regex=True)
        text = text.str.replace(r"[-/., ]+", "-", regex=True)
        likely = [each for each in _DAY_FORMATS if not np.isnat(_to_days(text[:20], each)).all()]
        parsed = {each: _to_days(text, each) for each in likely or _DAY_FORMATS[:1]}
    best_fit = min(parsed.values(), key=lambda dates: np.isnat(dates).sum())
    cells.refuse(column, np.isnat(best_fit)[codes], f", where a date belongs.{_REMEDY}")

    valid = {each: days[codes] + since_midnight for each, days in parsed.items()}
    valid = {each: times for each, times in valid.items() if not np.isnat(times).any()}
    gaps = {each: _count_gaps(times) if len(valid) > 1 else 0 for each, times in valid.items()}
    best, *others = (each for each in valid if gaps[each] == min(gaps.values()))
    for other in others:
        if (rows := np.flatnonzero(valid[other] != valid[best])).size:
            separator = next(
                (character for character in str(distinct[0]) if character in "-/."), " "
            )
            cells.fail(
                column,
                rows[0],
                ", and two date formats fit the column equally well. Set data.date_format to"
                f" {best.replace('-', separator)!r} or {other.replace('-', separator)!r}.",
            )
    return pd.DatetimeIndex(valid[best])


def _to_days(text: pd.Series, date_format: str) -> np.ndarray:
    return pd.to_datetime(text, format=date_format, errors="coerce").to_numpy("M8[us]")


def _count_gaps(times: np.ndarray) -> int:
    steps = np.diff(np.unique(times).view(np.int64))
    return int((steps > 1.5 * np.median(steps)).sum()) if steps.size else 0
