"""Reads the time column. A day and its clock time are read apart, each distinct one once."""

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
# What a date or a clock time looks like, whether or not it can be read.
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
# Whatever parts day, month and year has become a hyphen.
_DAY_FORMATS = (
    *("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d", "%Y-%m", "%m-%Y"),
    *("%d-%b-%Y", "%b-%d-%Y", "%Y-%b-%d", "%d-%b-%y", "%b-%Y", "%Y-%b", "%b-%y"),
)
_REMEDY = (
    " Mend or remove that row, or set data.date_format to the spelling, as in '%d/%m/%Y %H:%M'."
    " data.time names the time column, and data.skip_rows the lines above the header."
)


def are_parts(columns: Iterable[str]) -> bool:
    """Whether they are a year's, a month's, and perhaps those of a day and an hour."""
    return {"year", "month"} <= {name.casefold() for name in columns} <= set(PARTS)


def read_times(cells: Cells, config: TableConfig) -> pd.Index:
    """Each row's time in microseconds, with its zone if it has one, or its step as an integer."""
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
        text = cells.text(first) + (" " + cells.text(columns[1]) if columns[1:] else "")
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
    """Dates such as 20240131, Unix times, or else steps."""
    text, sample = cells.text(column).str.removesuffix(".0"), cells.sample(column)
    problem = f", where a whole number like the others belongs.{_REMEDY}"
    cells.refuse(column, ~matches(text, r"-?\d{1,18}"), problem)
    for parts in range(5):
        day = r"(0[1-9]|[12]\d|3[01])" + r"([01]\d|2[0-3])" * (parts > 1) if parts else ""
        rest = r"[0-5]\d" * (parts - 2)
        if mostly(sample, rf"(19|20)\d\d(0[1-9]|1[0-2]){day}{rest}(\.0)?"):
            spelling = "%Y%m" + "%d%H%M%S"[: 2 * parts]
            times = pd.DatetimeIndex(pd.to_datetime(text, format=spelling, errors="coerce"))
            cells.refuse(column, times.isna(), f", where a date like {spelling} belongs.{_REMEDY}")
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
    columns = config.time
    text = cells.text(columns[0])
    cells.refuse(columns[0], text.isna(), f", where a date belongs.{_REMEDY}")
    days, clocks = _split_at_clock(text)
    if len(columns) > 1:
        clocks = cells.text(columns[1]).fillna("").str.removesuffix(".0")
    else:
        clocks = clocks.str.lstrip(" \tTt_,").replace("", "0")
    since_midnight, offsets = _read_clocks(cells, columns[-1], clocks)
    times = _read_days(cells, columns[0], days, since_midnight, config.date_format)

    zoned = ~np.isnan(offsets)
    if not zoned.any():
        return times
    problem = f", and {cells.place(0)} has {'a' if zoned[0] else 'no'} zone. Give all one, or none."
    cells.refuse(columns[-1], zoned != zoned[0], problem)
    times = pd.DatetimeIndex(times - offsets.astype(np.int64).view("m8[m]"), tz="UTC")
    if np.ptp(offsets) and not config.timezone:
        _log.info(
            "The times' offsets vary, so they are kept in UTC. data.timezone names their zone."
        )
    if np.ptp(offsets):
        return times.tz_convert(config.timezone or "UTC")
    if not offsets[0]:
        return times
    hours, minutes = divmod(abs(int(offsets[0])), 60)
    return times.tz_convert(f"{'-' if offsets[0] < 0 else '+'}{hours:02}:{minutes:02}")


def _split_at_clock(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Cutting by position is many times as fast as taking a pattern's groups."""
    starts = np.asarray(pyarrow.compute.find_substring_regex(pyarrow.array(text), _CLOCK_START))
    days, clocks = text, text.str.slice(0, 0)
    for start in pd.unique(starts[(starts >= 0) & (starts < 100)]):
        days = days.mask(starts == start, text.str.slice(0, start))
        clocks = clocks.mask(starts == start, text.str.slice(start))
    return days, clocks


def _read_clocks(cells: Cells, column: str, clocks: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The time since midnight, and the minutes ahead of UTC, or NaN where no zone is given."""
    codes, distinct = clocks.factorize()
    found = pd.Series(distinct, dtype=TEXT).str.lower().str.extract(_CLOCK_PARTS)
    hour, minute, second, hours, minutes = (
        pd.to_numeric(found[name]).to_numpy(float, na_value=np.nan)
        for name in ("hour", "minute", "second", "hours", "minutes")
    )
    halved, afternoon = found["half"].notna().to_numpy(), matches(found["half"], "pm")
    wrong = ~(hour <= np.where(halved, 12, 24))  # 24:00 ends its day.
    cells.refuse(column, wrong[codes], f", whose time of day cannot be read.{_REMEDY}")
    hour = np.where(halved, hour % 12 + 12 * afternoon, hour)
    seconds = 3600 * hour + 60 * np.nan_to_num(minute) + np.nan_to_num(second)
    offsets = 60 * hours + np.copysign(np.nan_to_num(minutes), hours)
    offsets[np.isnan(offsets) & found["zone"].notna().to_numpy()] = 0
    return np.rint(seconds * 1e6).astype(np.int64).view("m8[us]")[codes], offsets[codes]


def _read_days(
    cells: Cells, column: str, days: pd.Series, since_midnight: np.ndarray, date_format: str | None
) -> pd.DatetimeIndex:
    """By the spelling that fits every row. Of several, by the one that leaves the fewest gaps."""
    codes, distinct = days.factorize()
    text = pd.Series(distinct, dtype=TEXT)
    if date_format:
        readings = {date_format: _to_days(text, date_format)}
    else:
        text = text.str.lower().str.replace(_WEEKDAY, "", regex=True)
        text = text.str.replace(r"([a-z]{3})[a-z]*", r"\1", regex=True)
        for quarter in range(4):
            text = text.str.replace(rf"[- ]?q{quarter + 1}$", f"-{3 * quarter + 1}", regex=True)
        text = text.str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", regex=True)
        text = text.str.replace(r"[-/., ]+", "-", regex=True)
        likely = [each for each in _DAY_FORMATS if not np.isnat(_to_days(text[:20], each)).all()]
        readings = {each: _to_days(text, each) for each in likely or _DAY_FORMATS[:1]}
    fullest = min(readings.values(), key=lambda reading: np.isnat(reading).sum())
    cells.refuse(column, np.isnat(fullest)[codes], f", where a date belongs.{_REMEDY}")

    whole = {each: days[codes] + since_midnight for each, days in readings.items()}
    whole = {each: times for each, times in whole.items() if not np.isnat(times).any()}
    gaps = {each: _count_gaps(times) if len(whole) > 1 else 0 for each, times in whole.items()}
    best, *others = (each for each in whole if gaps[each] == min(gaps.values()))
    for other in others:
        if (rows := np.flatnonzero(whole[other] != whole[best])).size:
            mark = "".join(re.findall(r"[-/.]", str(distinct[0]))[:1]) or " "
            cells.fail(
                column,
                rows[0],
                ", and the column reads as well one way as another. Set data.date_format to"
                f" {best.replace('-', mark)!r} or {other.replace('-', mark)!r}.",
            )
    return pd.DatetimeIndex(whole[best])


def _to_days(text: pd.Series, spelling: str) -> np.ndarray:
    return pd.to_datetime(text, format=spelling, errors="coerce").to_numpy("M8[us]")


def _count_gaps(times: np.ndarray) -> int:
    steps = np.diff(np.unique(times).view(np.int64))
    return int((steps > 1.5 * np.median(steps)).sum()) if steps.size else 0
