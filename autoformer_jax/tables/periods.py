"""Parses periods: years, halves, quarters, months and weeks, each dated by its first day."""

import datetime
import logging
import re

import numpy as np
import pandas as pd

from autoformer_jax.tables.cells import matches

_log = logging.getLogger(__name__)

_MONTH_NAMES = (
    "january february march april may june july august september october november december",
    "januar februar märz april mai juni juli august september oktober november dezember",
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre",
    "januari februari maart april mei juni juli augustus september oktober november december",
)
# Each month's number, by its name and by the first three or four letters of its name.
_MONTHS = {"mrz": 3, "mrt": 3} | {
    name[:length]: number
    for names in _MONTH_NAMES
    for number, name in enumerate(names.split(), start=1)
    for length in (3, 4, None)
    if name[:length] != "jui"
}
MONTH_NAME = rf"(?:{'|'.join(_MONTHS)})\.?"
# A footnote's mark after a period, as in 2024*, 2024 (p) and 2024 [note 3].
MARK = r" ?(?:\*+|\([a-z\d]\)|\[[^\]]*\])"
YEAR = rf"(?:1[89]|20)\d\d(?:\.0|{MARK}| ?[pre])?"

_YEAR = r"(?P<year>(?:1[6-9]|2[01])\d\d)"
_QUARTER = "quarter|quartal|qtr|q|trimestre"
_WORDS = f"{_QUARTER}|half|month|monat|week|wk|kw|cw"
_KIND_FIRST = rf"(?P<kind>{_WORDS}|[hmstw])\W*(?P<number>\d\d?)"
_NUMBER_FIRST = rf"(?P<number>[1-4])(?:\.|st|nd|rd|th|er|e)? ?(?P<kind>{_QUARTER}|half|[ht])"
_SPELLINGS = (
    rf"{_YEAR}\W*{_KIND_FIRST}(?:-(?P<day>[1-7]))?",
    rf"{_KIND_FIRST}\W+{_YEAR}",
    rf"{_NUMBER_FIRST}\W*{_YEAR}",
    rf"{_YEAR}\W+{_NUMBER_FIRST}",
    rf"(?P<kind>{_WORDS})\W*(?P<number>\d\d?)\W+(?P<year>\d\d)",
    r"(?P<number>[1-4])(?P<kind>q)\W*(?P<year>\d\d)",
)
# The first matches text such as 2020Q1, Q1 2020, 1Q20, 2020M01, 2015-W02 and H1 2020. The second
# matches what a column beside the year's may hold, such as Q1, M01 and 1st quarter.
PERIOD, WITHIN_A_YEAR = (
    re.sub(r"\?P<\w+>", "?:", "|".join(x)) for x in (_SPELLINGS, (_KIND_FIRST, _NUMBER_FIRST))
)
LABEL = f"{MONTH_NAME}|{WITHIN_A_YEAR}"
_MONTHS_BY_LETTER = {"m": 1, "q": 3, "t": 3, "h": 6, "s": 6}
MONTH_OF_A_YEAR = rf"\d{{4}}([-/]\d\d?|\W*{MONTH_NAME})|(\d\d?[-/]|{MONTH_NAME}\W*)\d{{4}}"
# A year of two digits lies at most so many years from now.
_FUTURE_YEARS = 10


def unmarked(text: pd.Series) -> pd.Series:
    """Drops footnotes' marks from distinct periods, and the ends of years such as 2019/20."""
    text = text.str.replace(rf"(?i){MARK}$|(\d) ?[pre]$", r"\1", regex=True)
    years = text.str.extract(r"^(\d\d(\d\d))[-/](?:\d\d)?(\d\d)$")
    start, end = (years[x].fillna("0").astype(int) for x in (1, 2))
    return years[0] if len(text) > 2 and ((start + 1) % 100 == end).all() else text


def with_english_months(text: pd.Series) -> pd.Series:
    """Puts the text in lower case, with each month's name as its English abbreviation."""
    english = _MONTH_NAMES[0].split()

    def translated(word: re.Match[str]) -> str:
        return english[_MONTHS[word[0]] - 1][:3] if word[0] in _MONTHS else word[0]

    words = text.str.lower().astype(object)
    return words.str.replace(r"[^\W\d_]+", translated, regex=True).astype(text.dtype)


def month_numbers(text: pd.Series) -> pd.Series:
    """Returns the number of each month's name, and NaN for other text."""
    return text.str.lower().str.rstrip(".").map(_MONTHS).astype(float)


def lengths_in_months(text: pd.Series) -> np.ndarray:
    """Returns 12 for a year, 6 for a half, 3 for a quarter, 1 for a month, and NaN for the rest."""
    months = _parts(text)["kind"].map(_MONTHS_BY_LETTER).to_numpy(float)
    return np.select([matches(text, YEAR), matches(text, MONTH_OF_A_YEAR)], [12, 1], months)


def period_starts(text: pd.Series) -> np.ndarray:
    """Returns the first day of each period that `PERIOD` matches, and NaT for other text."""
    found = _parts(text)
    year, number, day = (found[x].fillna("nan").to_numpy(float) for x in ("year", "number", "day"))
    if (year < 100).any():
        year = np.where(year < 100, with_century(year % 100), year)
    if (is_week := found["kind"].isin(["w", "k", "c"])).mean() > 0.5:
        starts = week_starts(year, np.where(is_week, number, np.nan))
        return np.asarray(starts + (np.nan_to_num(day, nan=1) - 1).astype("m8[D]"))
    months = found["kind"].map(_MONTHS_BY_LETTER).to_numpy(float)
    return month_starts(year, (number - 1) * months + 1)


def _parts(text: pd.Series) -> pd.DataFrame:
    """Splits each period into its year, the first letter of its kind, its number and its day."""
    found = pd.DataFrame(index=text.index, columns=["year", "kind", "number", "day"], dtype=object)
    for spelling in _SPELLINGS:
        found = found.fillna(text.str.lower().str.extract(f"^{spelling}$").astype(object))
    return found.assign(kind=found["kind"].fillna("").str[:1])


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
        tried.append(np.where((weeks >= least) & (starts < end), starts, np.datetime64("NaT", "D")))
        if not np.isnat(tried[-1]).any() and (least or 0 in weeks):
            _log.warning(f"The weeks are read as {rule}. For another rule, give their dates.")
            tried = tried[-1:]
            break
    return np.append(tried[0], np.datetime64("NaT", "D")).astype("M8[us]")[codes]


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
