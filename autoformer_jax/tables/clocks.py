"""Parses the time of day, written as on a clock or as the number of a period."""

import logging
import re

import numpy as np
import pandas as pd
import pyarrow.compute

from autoformer_jax.tables.cells import TEXT, Cells, matches
from autoformer_jax.tables.config import TableConfig
from autoformer_jax.tables.frequency import DAY, Frequency

_log = logging.getLogger(__name__)

_TO = "[ \u00a0]?[-\u2013][ \u00a0]?"
# Matches text that looks like a time of day, even if it cannot be parsed.
CLOCK = r"\d\d?(:\d\d.*|\.\d\d\.\d\d| ?[ap]m)"
HOUR_SPAN = rf"[012]?\d{_TO}[012]?\d"  # As in 00 - 01.
HOUR_NAME = r"hour|hr|hour.?ending"
REMEDY = " Correct or remove that row."
FORMAT = " If all rows are spelt so, set data.date_format, such as '%d/%m/%Y %H:%M'."

_START = r"(?i)[\sT_,]+\d\d?([:.]\d\d|\s*[ap]m)"
_PARTS = (
    r"^(?P<hour>\d\d?)(?:[:.](?P<minute>[0-5]\d)(?:[:.](?P<second>[0-5]\d(?:\.\d+)?))?)?"
    r"\s*(?P<half>[ap]m)?\s*(?P<zone>z|utc|gmt)?(?:(?P<hours>[-+]\d\d):?(?P<minutes>\d\d)?)?$"
)
_ZONE_NAME = r" \(?([a-fh-z])[a-z]{1,2}t\)?$"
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
    text = pd.Series(distinct, dtype=TEXT).str.lower()
    # The names of one zone's winter and summer time, such as CET and CEST, mark local times.
    if text.str.extract(_ZONE_NAME)[0].nunique() == 1:
        text = text.str.replace(_ZONE_NAME, "", regex=True)
    # A span, such as 10:00-10:30 beside 10:30-11:00, is dated by its start, and has no offset.
    spans = text.str.extract(rf"^(\d\d?(?::\d\d)?){_TO}(\d\d?(?::\d\d)?)$")
    if len(text) > 2 and spans[1].nunique() == spans[0].nunique() == len(text):
        text = spans[0]
    found = text.str.extract(_PARTS)
    hour, minute, second, hours, minutes = (
        pd.to_numeric(found[name]).to_numpy(float, na_value=np.nan)
        for name in ("hour", "minute", "second", "hours", "minutes")
    )
    twelve_hour, afternoon = found["half"].notna().to_numpy(), matches(found["half"], "pm")
    invalid = ~(hour <= np.where(twelve_hour, 12, 24))  # 24:00 is the end of a day.
    cells.refuse(column, invalid[codes], f", whose time of day cannot be read.{REMEDY}{FORMAT}")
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
