"""Dates weeks, months, quarters and half years by their first day, and gives years a century."""

import datetime
import logging

import numpy as np
import pandas as pd

_log = logging.getLogger(__name__)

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
