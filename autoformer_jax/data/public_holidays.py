"""Public holidays as future covariates, from the package `holidays`."""

import dataclasses
import re
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.errors import UserError, require_choice
from autoformer_jax.tables.frequency import DAY, Frequency
from autoformer_jax.tables.panel import Panel

# The second is apart because a holiday on a weekend hardly changes a load.
COLUMNS = ("public holiday", "public holiday on a weekday")


def calendar_of(place: str, years: range = range(0)) -> Any:
    """Returns the holidays of a country such as DE, a region such as DE-BY, or a market: NYSE."""
    import holidays  # It is imported here because the import is slow.

    country, _, region = re.sub("[_/]", "-", place.strip(), count=1).partition("-")
    if country.upper() in holidays.list_supported_financial() and not region:
        return holidays.financial_holidays(country.upper(), years=years)
    try:
        regions = holidays.country_holidays(country.upper()).subdivisions
    except NotImplementedError:
        raise UserError(
            f"data.holidays is {place!r}. Give a country's ISO code, such as DE, or one with a"
            " region, such as US-CA."
        ) from None
    spelt = {name.casefold(): name for name in regions}.get(region.casefold(), region)
    if region:
        require_choice("The region in data.holidays", spelt, regions)
    return holidays.country_holidays(country.upper(), subdiv=spelt or None, years=years)


def with_holidays(panel: Panel, place: str | None, frequency: Frequency) -> Panel:
    """Sets or adds `COLUMNS`, which count the holidays among the days of each step."""
    if place is None:
        return panel
    times = panel.frame.index
    if not isinstance(times, pd.DatetimeIndex):
        raise UserError("data.holidays needs dates, and the table has none. Check data.time.")
    codes, distinct = pd.factorize(times.tz_localize(None).to_numpy("M8[D]").view(np.int64))
    firsts = distinct.view("M8[D]")
    if "M" in frequency.unit and len(frequency.slots) < 2:
        months = firsts.astype("M8[M]") - (frequency.count - 1) * frequency.unit.endswith("E")
        firsts, ends = months.astype("M8[D]"), (months + frequency.count).astype("M8[D]")
    else:
        ends = firsts + max(int((frequency.resolution or 0) // DAY), 1)
    years = range(firsts.min().item().year, ends.max().item().year + 1)
    days = np.array(sorted(calendar_of(place, years)), "M8[D]")
    counts = [
        np.searchsorted(x, ends) - np.searchsorted(x, firsts)
        for x in (days, days[np.is_busday(days)])
    ]
    own = panel.frame.drop(columns=list(COLUMNS), errors="ignore")
    values = np.column_stack([own.to_numpy(), np.transpose(counts)[codes]])
    frame = pd.DataFrame(values, times, [*own.columns, *COLUMNS], copy=False)
    return dataclasses.replace(panel, frame=frame)
