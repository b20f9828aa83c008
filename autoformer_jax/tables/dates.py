"""Parses the time columns.

The date and the time of day are parsed separately, and each distinct value only once.
"""

import dataclasses
import logging
import re

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from autoformer_jax.tables import clocks, numeric_times, periods
from autoformer_jax.tables.cells import TEXT, Cells, matches, mostly
from autoformer_jax.tables.clocks import REMEDY
from autoformer_jax.tables.config import TableConfig
from autoformer_jax.tables.frequency import MILLION, Frequency
from autoformer_jax.tables.panel import instants_of
from autoformer_jax.tables.periods import LABEL, MARK, MONTH_NAME, PERIOD, YEAR

_log = logging.getLogger(__name__)

_WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+"
_DASHES = "\u2013\u2014"
# Matches text that looks like a date, even if it cannot be parsed.
DATE = (
    rf"(\d{{1,4}}([-/]\d\d?[-/]|\. ?\d\d?\. ?)\d{{1,4}}|\d{{8}}t\d+)([-\st_,/{_DASHES}].*)?"
    rf"|(\d{{4}}([-/]\d\d?|\W*{MONTH_NAME})|(\d\d?|\d{{4}})[-/]\d{{4}}|{PERIOD})"
    rf"({MARK}| ?[pre])?"
    rf"|([a-z]+,? )?(\d+(st|nd|rd|th)?\W*)?{MONTH_NAME}\W*\d{{1,4}}(st|nd|rd|th)?(\W.*)?"
)
# Matches the end of an interval, with what joins it to the start.
_END = (
    rf"(?i)(\s*[{_DASHES}]\s*|\s+(-|to|bis)\s+)({DATE})$"
    r"|/\d{4}-\d\d.*$|-\d\d?[./]\d\d?[./]\d\d.*$"
)
_SEPARATORS = r"[-/.,' ]+"
# These are tried after every separator between day, month and year is replaced by a hyphen.
_DAY_FORMATS = (
    *("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d", "%Y-%m", "%m-%Y"),
    *("%d-%b-%Y", "%b-%d-%Y", "%Y-%b-%d", "%d-%b-%y", "%b-%d-%y", "%b-%Y", "%Y-%b", "%b-%y"),
)
_ANY_PERIOD = rf"{YEAR}([-/]\d{{4}})?|({periods.MONTH_OF_A_YEAR}|{PERIOD}|{LABEL})({MARK})?"
_KINDS = {1: "months", 3: "quarters", 6: "half years", 12: "years"}
# A spreadsheet's times stray from whole seconds by up to so many microseconds, as sums round.
_DRIFT = 50_000


def with_plain_periods(cells: Cells, config: TableConfig) -> Cells:
    """Rewrites a time column of text, so that each row names one period, and all of one kind.

    An interval becomes its start, and a footnote's mark is dropped. A year that is written only in
    its first row is filled down. If the rows hold several kinds of period, only one kind is kept.
    """
    dtype = cells.frame[first := config.time[0]].dtype
    if dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype):
        return cells
    if (sample := cells.sample(first)).empty:
        return cells

    def with_times(text: pd.Series) -> Cells:
        return dataclasses.replace(cells, frame=cells.frame.assign(**{first: text}))

    starts = sample.str.replace(_END, "", regex=True)
    if (starts != sample).any() and mostly(starts, r".*(\d{4}|\d\D\d\d?\D\d\d).*"):
        _log.info(f"{first!r} holds intervals, each of which is dated by its start.")
        return with_times(cells.text(first).str.replace(_END, "", regex=True))
    if config.date_format or not mostly(sample, _ANY_PERIOD):
        return cells
    if dtype.kind == "O":
        codes, text = cells.coded(first)
        cells = with_times(
            pd.Series(periods.unmarked(text).array.take(codes, allow_fill=True), cells.frame.index)
        )
    text = cells.text(first)
    if is_made_of_parts(cells, config.time) and text.isna().mean() > 0.4:
        cells = with_times(text.ffill())
    elif len(config.time) == 1 and matches(sample, LABEL).sum() > 2:
        years = text.str.extract(r"^(\d{4})\b")[0].ffill()
        cells = with_times(text.mask(matches(text, LABEL) & years.notna(), years + " " + text))
    is_one_period = len(config.time) == 1 or _has_labels(cells, config.time)
    return _of_one_kind(cells, config) if is_one_period else cells


def _of_one_kind(cells: Cells, config: TableConfig) -> Cells:
    """Keeps the kind of period that the frequency names, or else the shortest that has a series."""
    column = config.time[-1]
    codes, text = _joined(cells, config.time).factorize()
    lengths = periods.lengths_in_months(pd.Series(text, dtype=TEXT))
    kinds, counts = np.unique(lengths[lengths > 0], return_counts=True)
    if len(kinds) < 2 or counts.max() < 3:
        return cells
    step = Frequency.parse(config.frequency or "1")
    kept = step.count if "M" in step.unit and step.count in kinds else kinds[counts > 2][0]
    is_other = np.append((lengths > 0) & (lengths != kept), False)[codes]
    row = int(is_other.argmax())
    _log.warning(
        f"{column!r} holds {' and '.join(_KINDS[x] for x in kinds)}. The {_KINDS[kept]} are read,"
        f" and {is_other.sum():,} other rows are left out, such as {text[codes[row]]!r} in"
        f" {cells.row_name(row)}. data.frequency chooses the kind: MS, QS, 6MS or YS."
    )
    return dataclasses.replace(cells, frame=cells.frame[~is_other])


def _has_labels(cells: Cells, columns: tuple[str, ...]) -> bool:
    """Says whether the time is a year and a label such as March or Q1."""
    return (
        len(columns) == 2
        and mostly(cells.sample(columns[0]), YEAR)
        and mostly(cells.sample(columns[1]), LABEL)
    )


def _joined(cells: Cells, columns: tuple[str, ...]) -> pd.Series:
    """Returns the time as one text, such as "2020 Q1". A year with no label stands alone."""
    text = cells.text(columns[0]).str.removesuffix(".0")
    return text + (" " + cells.text(columns[1])).fillna("") if len(columns) > 1 else text


def _require_dates(cells: Cells, column: str, is_invalid: ArrayLike) -> None:
    """Refuses the first row that has no date, with the advice that fits how many lack one."""
    if len(cells.names) == 1 and cells.separator:
        advice = (
            " The file reads as one column. Set data.separator to the character between columns."
        )
    elif np.asarray(is_invalid).mean() > 0.5:
        advice = (
            " Set data.date_format to its spelling, such as '%d/%m/%Y %H:%M', or name the time"
            " column in data.time."
        )
    else:
        advice = f"{REMEDY} Totals, units and notes must not stand among the rows of data."
    cells.refuse(column, is_invalid, f", where a date belongs.{advice}")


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
    is_labelled = _has_labels(cells, config.time)
    _require_dates(cells, config.time[-1 if is_labelled else 0], times.isna())
    if (config.frequency or "").isdecimal():
        counted: pd.Index = pd.Index(pd.factorize(instants_of(times), sort=True)[0] + 1)
        return counted
    return _without_drift(times.as_unit("us").rename(None))


def _without_drift(times: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Rounds times such as 10:59:59.999, if all are that close to a second and stay distinct."""
    drift = (instants_of(times) + MILLION // 2) % MILLION - MILLION // 2
    if not 0 < np.abs(drift).max() <= _DRIFT:
        return times
    rounded = times - drift.view("m8[us]")
    return rounded if rounded.nunique() == times.nunique() else times


def is_made_of_parts(cells: Cells, columns: tuple[str, ...]) -> bool:
    """Says whether these time columns are a year and more, and not a date and a time of day."""
    is_named = len(columns) > 2 or "year" in numeric_times.parts_of(columns)
    return len(columns) > 1 and (is_named or mostly(cells.sample(columns[0]), r"\d{4}(\.0)?"))


def _parsed(cells: Cells, config: TableConfig) -> pd.Index:
    columns, date_format, first = config.time, config.date_format, config.time[0]
    column = cells.frame[first]
    if _has_labels(cells, columns) and not mostly(cells.sample(columns[1]), MONTH_NAME):
        return _from_periods(_joined(cells, columns))
    if is_made_of_parts(cells, columns):
        return numeric_times.from_parts(cells, config)
    if len(columns) == 1 and isinstance(column.dtype, pd.PeriodDtype):
        return pd.PeriodIndex(column).to_timestamp()
    if len(columns) == 1 and column.dtype.kind == "M":
        return pd.DatetimeIndex(column)
    if column.dtype.kind == "m":
        _require_dates(cells, first, column.isna().to_numpy())
        seconds: pd.Index = pd.Index(column.dt.total_seconds().to_numpy(float).round(6))
        return seconds
    if date_format and re.search("%[HIT]", date_format):
        text = cells.text(first) + (" " + cells.text(columns[1]) if len(columns) > 1 else "")
        if "%z" not in date_format.lower():
            times = _to_days(text, date_format)
            return pd.DatetimeIndex(
                periods.in_their_century(times) if "%y" in date_format else times
            )
        return pd.DatetimeIndex(pd.to_datetime(text, format=date_format, errors="coerce", utc=True))
    if len(columns) == 1 and not date_format and mostly(cells.sample(first), r"-?\d*[.,]?\d+"):
        return numeric_times.from_numbers(cells, config)
    return _from_text(cells, config)


def _from_periods(text: pd.Series) -> pd.DatetimeIndex:
    codes, distinct = text.fillna("").factorize()
    return pd.DatetimeIndex(periods.period_starts(pd.Series(distinct, dtype=TEXT))[codes])


def _from_text(cells: Cells, config: TableConfig) -> pd.DatetimeIndex:
    """Parses dates from text, with the time of day in the same column or in a second one."""
    columns, text = config.time, cells.text(config.time[0])
    _require_dates(cells, columns[0], text.isna().to_numpy())
    if not config.date_format and mostly(cells.sample(columns[0]), PERIOD):
        return _from_periods(text)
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
    _require_dates(cells, column, np.isnat(best_fit)[codes])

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
        cells.fail(
            column,
            0,
            ", which may be a day with no year. Add the year. If it is a month, set"
            " data.date_format to '%b-%y'.",
        )
    if "%y" in best:
        return pd.DatetimeIndex(periods.in_their_century(parsed[best])[codes] + since_midnight)
    return pd.DatetimeIndex(valid[best])


def _by_format(text: pd.Series, config: TableConfig) -> dict[str, np.ndarray]:
    """Returns distinct dates as each format that may be theirs reads them."""
    if date_format := config.date_format:
        if re.search("%[UVW]", date_format) and not re.search("%[aAuw]", date_format):
            first_day = "Sun" if "%U" in date_format else "Mon"
            return {date_format: _to_days(text + f" {first_day}", f"{date_format} %a")}
        as_given = _to_days(text, date_format)
        if not np.isnat(as_given).all():
            return {date_format: as_given}
    text = text.str.lower().str.replace(_WEEKDAY, "", regex=True)
    if matches(text, ".*[a-z].*").any():
        text = periods.with_english_months(text)
    text = text.str.replace(r"(\d)(st|nd|rd|th)\b", r"\1", regex=True)
    text = text.str.replace(r"([a-z]+)", r"-\1-", regex=True)
    text = text.str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", regex=True)
    text = text.str.replace(_SEPARATORS, "-", regex=True).str.strip("-")
    if date_format:  # It gives the order of the parts, whatever stands between them.
        order = re.sub(_SEPARATORS, "-", date_format.replace("%B", "%b")).strip("-")
        return {date_format: _to_days(text, order)}
    if matches(text, r"\d{4}-\d\d?").all():
        years, numbers = text.str.split("-", expand=True).to_numpy(float).T
        if numeric_times.are_weeks(numbers, config):
            return {"%G-%V": periods.week_starts(years, numbers)}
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
