"""Counts the public holidays in each step of a table, which become two future covariates."""

import dataclasses
import logging

import numpy as np
import pandas as pd

from autoformer_jax.batch import HOLIDAY_NAMES
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.marks import calendar_rows
from autoformer_jax.data.public_holidays import (
    COLUMNS,
    calendar_of,
    days_between,
    numbered_names,
    warn_of_missing_holidays,
)
from autoformer_jax.errors import UserError
from autoformer_jax.tables.frequency import DAY, WEEKDAYS, Frequency
from autoformer_jax.tables.panel import Panel

_log = logging.getLogger(__name__)

# The values overrule the custom of dating if they are e to this power times as likely without it.
_CUSTOM = 3.0


def check_calendar(config: DataConfig, panel: Panel) -> None:
    """Refuses holidays for a table without dates, and warns of those that the calendar lacks."""
    if config.holidays is None:
        return
    times = panel.frame.index
    if not isinstance(times, pd.DatetimeIndex):
        raise UserError("data.holidays needs dates, and the table has none. Check data.time.")
    warn_of_missing_holidays(config.holidays, times.min().year, times.max().year)


def with_found_dating(config: DataConfig, panel: Panel) -> DataConfig:
    """Returns the config with what a table's rows show of how holidays apply to them."""
    check_calendar(config, panel)
    if config.holidays is None:
        return config
    config = dataclasses.replace(config, closed_on_holidays=bool(panel.frequency.closed))
    if config.dated_by or _days_in_a_step(panel.frequency) == 1:
        return config
    is_last = _are_dated_by_last_day(panel, config, together=True)[0]
    config = dataclasses.replace(config, dated_by="last" if is_last else "first")
    _log.info(f"Each date is taken for the {config.dated_by} day of its step (data.dated_by).")
    return config


def with_holidays(panel: Panel, config: DataConfig) -> Panel:
    """Sets or adds `COLUMNS`. Without ``dated_by``, each series is judged by its own values."""
    if config.holidays is None:
        return panel
    is_last = _dating(panel, config)
    own = panel.frame.drop(columns=list(COLUMNS), errors="ignore")
    values = np.column_stack([own.to_numpy(), _counts(panel, config, is_last)])
    frame = pd.DataFrame(values, own.index, [*own.columns, *COLUMNS], copy=False)
    return dataclasses.replace(panel, frame=frame)


def calendar_with_holidays(panel: Panel, config: DataConfig) -> np.ndarray:
    """Returns ``[rows, 4]``, as in `Inputs.calendar`.

    With holidays it is known which end dates a step, so each has its first day and first holiday.
    """
    rows = calendar_rows(panel.frame.index)
    if config.holidays is None:
        return rows
    codes, firsts, ends = _spans(panel, _dating(panel, config))
    days = days_between(config.holidays, firsts.min(), ends.max())
    numbers = np.append(numbered_names(config.holidays, days) % HOLIDAY_NAMES + 1, 0)
    first, stop = np.searchsorted(days, firsts), np.searchsorted(days, ends)
    rows[:, 0] = firsts.view(np.int64)[codes]
    rows[:, -1] = np.where(first < stop, numbers[first], 0)[codes]
    return rows


def holiday_names(panel: Panel, config: DataConfig) -> np.ndarray:
    """Returns the names of each row's holidays as one text, which is empty if it has none."""
    if config.holidays is None:
        return np.full(len(panel.frame), "", object)
    codes, firsts, ends = _spans(panel, _dating(panel, config))
    days = days_between(config.holidays, firsts.min(), ends.max())
    calendar = calendar_of(config.holidays)
    names = [calendar.get_list(day)[0] for day in days.tolist()]
    spans = zip(np.searchsorted(days, firsts), np.searchsorted(days, ends), strict=True)
    texts = ["; ".join(dict.fromkeys(names[first:stop])) for first, stop in spans]
    return np.take(np.array(texts, object), codes)


def _dating(panel: Panel, config: DataConfig) -> np.ndarray:
    """Marks the series that are dated by their steps' last days."""
    if config.dated_by is None and _days_in_a_step(panel.frequency) > 1:
        return _are_dated_by_last_day(panel, config, together=False)
    return np.full(len(panel.starts), config.dated_by == "last")


def _days_in_a_step(frequency: Frequency) -> int:
    """Returns 1 for a day or less, and for months, whose frequency says how they are dated."""
    is_monthly = "M" in frequency.unit and len(frequency.slots) < 2
    return 1 if is_monthly else max(int((frequency.resolution or 0) // DAY), 1)


def _spans(panel: Panel, is_last: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each row's place among the distinct spans of days, and their firsts and ends."""
    frequency = panel.frequency
    dates = pd.DatetimeIndex(panel.frame.index).tz_localize(None).to_numpy("M8[D]").view(np.int64)
    length = _days_in_a_step(frequency)
    codes, distinct = pd.factorize(dates - (length - 1) * panel.by_row(is_last))
    firsts = distinct.view("M8[D]")
    ends = firsts + np.timedelta64(length, "D")
    if "M" in frequency.unit and len(frequency.slots) < 2:
        months = firsts.astype("M8[M]").view(np.int64)
        months -= (frequency.count - 1) * frequency.unit.endswith("E")
        firsts, ends = (x.view("M8[M]").astype("M8[D]") for x in (months, months + frequency.count))
    return codes, firsts, ends


def _counts(panel: Panel, config: DataConfig, is_last: np.ndarray) -> np.ndarray:
    """Returns the ``[rows, COLUMNS]``, given which series are dated by their steps' last days."""
    assert config.holidays
    codes, firsts, ends = _spans(panel, is_last)
    days = days_between(config.holidays, firsts.min(), ends.max())
    calendar = calendar_of(config.holidays)
    is_weekend = np.array(
        [
            WEEKDAYS[day.weekday()] in config.weekend
            if config.weekend
            else calendar.is_weekend(day)
            for day in days.tolist()
        ],
        bool,
    )
    counts = [
        np.searchsorted(x, ends) - np.searchsorted(x, firsts) for x in (days, days[~is_weekend])
    ]
    return np.asarray(np.transpose(counts)[codes])


def _are_dated_by_last_day(panel: Panel, config: DataConfig, *, together: bool) -> np.ndarray:
    """Tells for each series, or for all ``together``, which end of a week its date is.

    By custom a Monday begins a week, and other days end one. But a Sunday does either, so the
    custom gives way if the targets' changes follow the holidays much better the other way.
    """
    changes = np.diff(panel.frame.to_numpy()[:, : len(config.targets)], axis=0, prepend=np.nan)
    changes[panel.starts] = np.nan
    counted, changes = ~np.isnan(changes), np.nan_to_num(changes)

    def misfit(is_last: bool) -> np.ndarray:
        """Returns each series' negative log-likelihood, under a regression on the holidays."""
        counts = _counts(panel, config, np.full(len(panel.starts), is_last))
        x = np.diff(counts[:, 1:], axis=0, prepend=0) * counted
        xy, xx, yy = (np.add.reduceat(z, panel.starts) for z in (x * changes, x**2, changes**2))
        unexplained = 1 - xy**2 / np.where(xx * yy > 0, xx * yy, np.inf)
        by_target = panel.count_by_series(counted) / 2 * np.log(unexplained.clip(1e-9))
        return np.asarray(by_target.sum(axis=1))

    is_monday = pd.DatetimeIndex(panel.frame.index[panel.starts]).day_of_week == 0
    evidence, custom = misfit(False) - misfit(True), np.where(is_monday, -_CUSTOM, _CUSTOM)
    if together:
        return np.array([evidence.sum() + custom.mean() > 0])
    return np.asarray(evidence + custom > 0)
