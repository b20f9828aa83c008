"""The calendars of the package `holidays`: a country's, a region's or a market's."""

import collections
import functools
import logging
import re
from typing import Any

import numpy as np

from autoformer_jax.errors import UserError, require_choice

_log = logging.getLogger(__name__)

# The future covariates that they become. The second is apart because a holiday on a weekend hardly
# changes a load.
COLUMNS = ("public holiday", "public holiday on a weekday")
# Holidays that fell in none of these years share one number.
_NAMED_YEARS = range(2000, 2040)


def is_market(place: str) -> bool:
    """Says whether the place is one such as NYSE."""
    import holidays  # It is imported here because the import is slow.

    return place.strip().upper() in holidays.list_supported_financial()


def calendar_of(place: str, years: range = range(0)) -> Any:
    """Returns the holidays of a country such as DE, a region such as DE-BY, or a market."""
    import holidays

    if is_market(place):
        return holidays.financial_holidays(place.strip().upper(), years=years)
    country, _, region = re.sub("[_/]", "-", place.strip(), count=1).partition("-")
    try:
        regions = holidays.country_holidays(country.upper()).subdivisions
    except NotImplementedError:
        raise UserError(
            f"data.holidays is {place!r}. Give a country's ISO code, such as DE, one with a region,"
            " such as US-CA, or a market, such as NYSE."
        ) from None
    spelt = {name.casefold(): name for name in regions}.get(region.casefold(), region)
    if region:
        require_choice("The region in data.holidays", spelt, regions)
    return holidays.country_holidays(country.upper(), subdiv=spelt or None, years=years)


def days_between(place: str, first: Any, last: Any) -> np.ndarray:
    """Returns the holidays from one date to another, both included."""
    first, last = np.datetime64(first, "D"), np.datetime64(last, "D")
    years = range(first.item().year, last.item().year + 1)
    days = np.array(sorted(calendar_of(place, years)), "M8[D]")
    return np.asarray(days[(first <= days) & (days <= last)])


def numbered_names(place: str, days: np.ndarray) -> np.ndarray:
    """Returns a number from 0 for the name of each of these holidays. It depends on no other."""
    calendar, usual = calendar_of(place), _usual_names(place)
    names = [calendar.get_list(day)[0] for day in days.tolist()]
    return np.array([usual.index(x) if x in usual else len(usual) for x in names], int)


@functools.cache
def _usual_names(place: str) -> list[str]:
    """Returns the names of a place's holidays in `_NAMED_YEARS`, the most frequent first."""
    calendar = calendar_of(place, _NAMED_YEARS)
    counts = collections.Counter(calendar.get_list(day)[0] for day in sorted(calendar))
    return [name for name, _ in counts.most_common()]


def warn_of_missing_holidays(place: str, first: int, last: int) -> None:
    """Names the years among these that the calendar lacks, and a holiday that it leaves out."""
    calendar = calendar_of(place)
    if first < calendar.start_year or last > calendar.end_year:
        _log.warning(
            f"The holidays of {place} are known for {calendar.start_year} to {calendar.end_year},"
            f" and the table has {first} to {last}. The other years count as having none."
            " data.since leaves out early rows."
        )
    if not calendar.subdiv and (found := _regional_holiday(place, last)):
        _log.warning(
            f"data.holidays is {place}, which lacks {found[0]}, as only most of its regions keep"
            f" that. Give a region, such as {place}-{found[1]}."
        )


@functools.cache
def _regional_holiday(country: str, year: int) -> tuple[str, str] | None:
    """Returns a holiday that over half of a country's regions add, and the first of those."""
    national, regions = calendar_of(country, range(year, year + 1)), collections.defaultdict(list)
    for region in () if is_market(country) else national.subdivisions:
        for day, name in calendar_of(f"{country}-{region}", range(year, year + 1)).items():
            if day not in national:
                regions[day].append((name, region))
    most = max(regions.values(), key=len, default=[])
    return most[0] if 2 * len(most) > len(national.subdivisions) else None


def record_of(place: str | None, first: Any, last: Any) -> dict[str, Any]:
    """Returns the holidays between two dates, as a saved forecaster keeps them."""
    if place is None:
        return {}
    first, last = (str(np.datetime64(day, "D")) for day in (first, last))
    return {
        "first": first,
        "last": last,
        "days": days_between(place, first, last).astype(str).tolist(),
    }


def warn_of_changes(place: str | None, record: dict[str, Any]) -> None:
    """Warns if the installed package has other holidays than `record_of` gave."""
    now = record_of(place, record["first"], record["last"]) if record else {}
    if now != record:
        changed = sorted(set(now["days"]) ^ set(record["days"]))
        _log.warning(
            f"The package holidays has changed {len(changed):,} past days of {place} since this"
            f" forecaster was made, the first of them {changed[0]}. So its inputs differ. Make it"
            " again, or install the version of holidays that it was made with."
        )
