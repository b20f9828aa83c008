"""Parses what a date may come with: the time of day, and a week, a month or a quarter."""

import datetime
import logging
import re

import numpy as np
import pandas as pd
import pyarrow.compute

from autoformer_jax.tables.cells import TEXT, Cells, matches
from autoformer_jax.tables.config import TableConfig
from autoformer_jax.tables.frequency import DAY, Frequency

_log = logging.getLogger(__name__)

# Matches text that looks like a time of day, even if it cannot be parsed.
CLOCK = r"\d\d?(:\d\d.*|\.\d\d\.\d\d| ?[ap]m)"
HOUR_NAME = r"hour|hr|hour.?ending"
REMEDY = (
    " Correct or remove that row, or set data.date_format to its format, such as '%d/%m/%Y %H:%M'."
    " data.time names the time column, and data.skip_rows the lines above the header."
)

_START = r"(?i)[\sT_,]+\d\d?([:.]\d\d|\s*[ap]m)"
_PARTS = (
    r"^(?P<hour>\d\d?)(?:[:.](?P<minute>[0-5]\d)(?:[:.](?P<second>[0-5]\d(?:\.\d+)?))?)?"
    r"\s*(?P<half>[ap]m)?\s*(?P<zone>z|utc|gmt)?(?:(?P<hours>[-+]\d\d):?(?P<minutes>\d\d)?)?$"
)
_HOUR = DAY // 24
# The counts of numbered periods that a day may have.
_PERIODS = (24, 48, 96, 144, 288)


def split_at_clock(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Splits each string into its date and its time of day.

    Slicing by position is many times faster than extracting the groups of a regular expression.
    """
    starts = np.asarray(pyarrow.compute.find_substring_regex(pyarrow.array(text), _START))
    if 0 <= starts.min() == starts.max():  # As in most tables. It spares two copies of each part.
        return text.str.slice(0, starts[0]), text.str.slice(starts[0])
    days, clocks = text, text.str.slice(0, 0)
    for start in pd.unique(starts[(starts >= 0) & (starts < 100)]):
        days = days.mask(starts == start, text.str.slice(0, start))
        clocks = clocks.mask(starts == start, text.str.slice(start))
    return days, clocks


def read_clocks(cells: Cells, column: str, clocks: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's time since midnight, and its UTC offset in minutes or else NaN."""
    codes, distinct = clocks.factorize()
    # A span, such as 10:00-10:30 beside 10:30-11:00, is dated by its start, and has no offset.
    text = pd.Series(distinct, dtype=TEXT).str.lower()
    spans = text.str.extract(r"^(\d\d?:\d\d) ?- ?(\d\d?:\d\d)$")
    if len(text) > 2 and spans[1].nunique() == spans[0].nunique() == len(text):
        text = spans[0]
    found = text.str.extract(_PARTS)
    hour, minute, second, hours, minutes = (
        pd.to_numeric(found[name]).to_numpy(float, na_value=np.nan)
        for name in ("hour", "minute", "second", "hours", "minutes")
    )
    twelve_hour, afternoon = found["half"].notna().to_numpy(), matches(found["half"], "pm")
    invalid = ~(hour <= np.where(twelve_hour, 12, 24))  # 24:00 is the end of a day.
    cells.refuse(column, invalid[codes], f", whose time of day cannot be read.{REMEDY}")
    hour = np.where(twelve_hour, hour % 12 + 12 * afternoon, hour)
    seconds = 3600 * hour + 60 * np.nan_to_num(minute) + np.nan_to_num(second)
    offsets = 60 * hours + np.copysign(np.nan_to_num(minutes), hours)
    offsets[np.isnan(offsets) & found["zone"].notna().to_numpy()] = 0
    return np.rint(seconds * 1e6).astype(np.int64).view("m8[us]")[codes], offsets[codes]


def from_numbered(
    cells: Cells, config: TableConfig, days: pd.DatetimeIndex, numbers: np.ndarray
) -> pd.DatetimeIndex:
    """Returns the times of periods that are numbered within each day.

    Hour 1 is 01:00, and a shorter period 1 starts at midnight. Periods follow elapsed time, so a
    day on which the clocks change has an hour's worth more or fewer.
    """
    column, count = config.time[1], _periods_in_a_day(cells, config, numbers)
    step, per_hour = DAY // count, count // 24
    passed = numbers if count == 24 else numbers - min(numbers.min(), 1)
    if count > 24:
        _log.info(f"{column!r} numbers the {count} periods of a day, each dated by its start.")
    if count > 24 and config.timezone:
        return days.tz_localize(config.timezone) + (passed * step).astype("m8[us]")

    last = pd.Series(passed).groupby(days).transform("max").to_numpy() + (count > 24)
    is_short = (last == count - per_hour) & (days.day_of_week == 6) & (days < days.max())
    change = np.where(last > count, -1, is_short & (count > 24))
    if change.any():
        _log.warning(
            f"The clocks change on {days[change != 0].min():%Y-%m-%d}, which is taken to happen at"
            f" 02:00.{' data.timezone gives exact times.' if count > 24 else ''}"
        )
    is_after = passed >= np.where(change < 0, 3, 2) * per_hour
    return days + ((passed + is_after * change * per_hour) * step).astype("m8[us]")


def _periods_in_a_day(cells: Cells, config: TableConfig, numbers: np.ndarray) -> int:
    column, most = config.time[1], numbers.max()
    named = Frequency.parse(config.frequency or "1").resolution or DAY
    is_hour = most <= 25 and re.fullmatch(HOUR_NAME, column, re.IGNORECASE)
    if named < _HOUR and _HOUR % named == 0 and not is_hour:
        fitting = [int(DAY // named)]
    else:
        fitting = [n for n in _PERIODS if n == 24 or most >= n - n // 24 - 1]
    fitting = [n for n in fitting if most <= n + n // 24]
    if not fitting:
        cells.fail(
            column,
            int(numbers.argmax()),
            ", which is no hour, nor the last of a day's 48, 96, 144 or 288 periods. If it numbers"
            " periods from midnight, set data.frequency to their length, such as 30min.",
        )
    return fitting[0]


_YEAR = r"(?P<year>(?:1[6-9]|2[01])\d\d)"
_WORDS = "quarter|qtr|q|half|month|week|wk|kw|cw"
_SPELLINGS = (
    rf"{_YEAR}\W*(?P<kind>{_WORDS}|[hmsw])\W*(?P<number>\d\d?)(?:-(?P<day>[1-7]))?",
    rf"(?P<kind>{_WORDS}|[hmsw])\W*(?P<number>\d\d?)\W+{_YEAR}",
    rf"(?P<kind>{_WORDS})\W*(?P<number>\d\d?)\W+(?P<year>\d\d)",
    rf"(?P<number>[1-4])(?P<kind>[qh])\W*{_YEAR}",
    r"(?P<number>[1-4])(?P<kind>q)\W*(?P<year>\d\d)",
)
# Matches text such as 2020Q1, Q1 2020, 1Q20, 2020M01, 2015-W02 and H1 2020.
PERIOD = "|".join(_SPELLINGS)
for _name in ("year", "kind", "number", "day"):
    PERIOD = PERIOD.replace(f"?P<{_name}>", "")
_MONTHS_BY_LETTER = {"m": 1, "q": 3, "h": 6, "s": 6}
# A year of two digits lies at most so many years from now.
_FUTURE_YEARS = 10


def period_starts(text: pd.Series) -> np.ndarray:
    """Returns the first day of each period that `PERIOD` matches, and NaT for other text."""
    found = pd.DataFrame(index=text.index, columns=["year", "kind", "number", "day"], dtype=object)
    for spelling in _SPELLINGS:
        found = found.fillna(text.str.lower().str.extract(f"^{spelling}$").astype(object))
    year, number, day = (found[x].astype(float).to_numpy() for x in ("year", "number", "day"))
    if (year < 100).any():
        year = np.where(year < 100, with_century(year % 100), year)
    letters = found["kind"].fillna("").str[:1]
    if letters.isin(["w", "k", "c"]).mean() > 0.5:
        starts = week_starts(year, np.where(letters.isin(["w", "k", "c"]), number, np.nan))
        return np.asarray(starts + (np.nan_to_num(day, nan=1) - 1).astype("m8[D]"))
    return month_starts(year, (number - 1) * letters.map(_MONTHS_BY_LETTER).to_numpy(float) + 1)


def month_starts(year: np.ndarray, month: np.ndarray) -> np.ndarray:
    """Returns the first day of each month, and NaT where there is no such month."""
    parts = pd.DataFrame({"year": year, "month": month, "day": 1})
    return pd.to_datetime(parts, errors="coerce").to_numpy("M8[us]")


def week_starts(year: np.ndarray, week: np.ndarray) -> np.ndarray:
    """Returns the first day of each week by the first rule that has them all, and says which.

    If none does, the weeks that ISO's lacks are NaT.
    """
    codes, pairs = pd.factorize(100 * year + week)
    years, weeks = np.divmod(pairs, 100)
    this, following = (month_starts(x, 1 + 0 * x).astype("M8[D]") for x in (years, years + 1))
    rules = {
        "ISO weeks, and dated by their Monday": (3, "Mon", "backward", 1),
        "epidemiological weeks, since some years have a week 53 that ISO's lack, and dated by"
        " their Sunday": (3, "Sun", "backward", 1),
        "counted from each year's first Monday, since there is a week 0": (0, "Mon", "forward", 0),
    }
    tried = []
    for rule, (days, weekday, roll, least) in rules.items():
        first, end = (
            np.busday_offset(x + np.timedelta64(days, "D"), 0, roll, weekday)  # type: ignore[call-overload]
            for x in (this, following)
        )
        starts = first + (7 * (weeks - 1)).astype("m8[D]")
        tried.append(np.where((weeks >= least) & (starts < end), starts, np.datetime64("NaT")))
        if not np.isnat(tried[-1]).any() and (least or 0 in weeks):
            _log.warning(f"The weeks are read as {rule}. For another rule, give their dates.")
            tried = tried[-1:]
            break
    return np.append(tried[0], np.datetime64("NaT")).astype("M8[us]")[codes]


def with_century(years: np.ndarray) -> np.ndarray:
    """Returns years of two digits in full: close together, and as late as is plausible."""
    distinct = np.unique(years[~np.isnan(years)])
    last = distinct[np.diff(distinct, append=distinct[0] + 100).argmax()]
    latest = datetime.date.today().year + _FUTURE_YEARS
    end = latest - (latest - last) % 100
    found = end - (last - years) % 100
    _log.info(f"The years have two digits, and are read as {np.nanmin(found):.0f} to {end:.0f}.")
    return np.asarray(found)


def in_their_century(times: np.ndarray) -> np.ndarray:
    """Moves times whose years were read from two digits to those of `with_century`."""
    if np.isnat(times).all():
        return times
    index = pd.DatetimeIndex(times)
    years = index.year.to_numpy(float)
    moves = np.nan_to_num(with_century(years % 100) - years)
    for move in np.unique(moves[moves != 0]):
        times = np.where(moves == move, index + pd.DateOffset(years=int(move)), times)
    return times.astype("M8[us]")
