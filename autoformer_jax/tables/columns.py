"""Decides which columns hold the time, the series id, the targets and the covariates."""

import dataclasses
import logging
import re

import numpy as np
import pandas as pd

from autoformer_jax.errors import UserError
from autoformer_jax.tables.cells import UNNAMED, Cells, matches, mostly
from autoformer_jax.tables.config import TableConfig
from autoformer_jax.tables.dates import CLOCK, DATE, PARTS, are_parts
from autoformer_jax.tables.numbers import kind_of
from autoformer_jax.tables.static import categorical_columns

_log = logging.getLogger(__name__)

# A clock change repeats a few times. A larger share than this means that the table is misread.
MOST_REPEATS = 0.05

_TIME_NAME = r"date|time|date.?time|time.?stamp|ds|step|year|epoch"
_HOUR_NAME = r"hour|hr|hour.?ending"
_COUNTER_NAME = r"index|id|row|no\.?|#"
_ID_NAME = r"(series|unique|item).?id"
_ID_AS_STATIC = "series_id", "static"


def time_columns(cells: Cells, config: TableConfig) -> tuple[str, ...]:
    """Returns the time columns that ``config`` names, or else those that look like times.

    An empty result means that the table has no time column, and that each row is one step.
    """
    if config.time and not config.time[0].startswith(UNNAMED):
        # A forecast joins a time of several columns into one, which has the first one's name.
        joined = cells.has(config.time[0]) and not any(map(cells.has, config.time[1:]))
        found = cells.find("data.time", config.time[:1] if joined else config.time)
        if len(found) > 2 and not are_parts(found):
            raise UserError(
                f"data.time is {found}. Give one column, a date column and a time-of-day column,"
                f" or columns named {', '.join(PARTS)}."
            )
        return found
    if not config.time and config.frequency and config.frequency.isdecimal():
        return ()
    assigned = [*config.targets, *config.past, *config.future, *config.static, config.series_id]
    unassigned = [name for name in cells.names if name not in assigned]
    samples = {name: cells.sample(name) for name in unassigned}
    dates = [name for name in unassigned if mostly(samples[name], DATE)]
    if not dates:
        date_parts = [name for name in unassigned if name.casefold() in PARTS]
        if are_parts(date_parts):
            return tuple(date_parts)
        dates = _names_matching(unassigned, _TIME_NAME)[:1]
    if not dates:
        return ()
    date = dates[0] if len(dates) == 1 else max(dates, key=lambda name: cells.frame[name].nunique())
    has_time_of_day = matches(samples[date], r".*[ t]\d\d?[:.].*").any()
    if has_time_of_day and not mostly(samples[date], r".*[ t]0?0:00(:00)?"):
        return (date,)
    clocks = [name for name in unassigned if mostly(samples[name], CLOCK)] + _names_matching(
        unassigned, _HOUR_NAME
    )
    return (date, *[name for name in clocks if name != date][:1])


def series_column(cells: Cells, config: TableConfig, times: pd.Index | None) -> str | None:
    """Returns the column that identifies each row's series, or None for a single series.

    It is the column that ``config`` names, or one with a conventional name such as ``unique_id``,
    or else the only text column that tells rows with the same time apart.
    """
    if config.series_id:
        return cells.find("data.series_id", [config.series_id])[0]
    if conventional := _names_matching(cells.names, _ID_NAME):
        return conventional[0]
    if times is None or times.duplicated().mean() <= MOST_REPEATS:
        return None
    frame = cells.frame[~cells.frame.duplicated()]
    candidates = [
        name
        for name in cells.names
        if name not in config.time
        and kind_of(cells, name, config) == "text"
        and 1 < frame[name].nunique() <= len(frame) / 2
        and frame.duplicated([*config.time, name]).mean() <= MOST_REPEATS
    ]
    return candidates[0] if len(candidates) == 1 else None


def with_value_columns(cells: Cells, config: TableConfig) -> TableConfig:
    """Returns ``config`` with its targets and covariates matched to the table's columns.

    The time and series columns must already be set. If no target is named, every remaining numeric
    column is a target.
    """
    roles = {
        "time": config.time,
        "series_id": tuple(filter(None, [config.series_id])),
        **{
            role: cells.find(f"data.{role}", getattr(config, role))
            for role in ("targets", "past", "future", "static")
        },
    }
    used: dict[str, str] = {}
    for role, names in roles.items():
        for name in names:
            # A series' id may also be a category that the model learns from.
            if used.setdefault(name, role) != role and (used[name], role) != _ID_AS_STATIC:
                raise UserError(f"{name!r} is in data.{used[name]} and data.{role}. Give it once.")

    kinds = {name: _kind(cells, name, config) for name in cells.names if name not in used}
    targets = roles["targets"] or tuple(name for name in kinds if kinds[name] == "number")
    unused = ", ".join(f"{name!r} ({kind})" for name, kind in kinds.items() if name not in targets)
    if not targets:
        raise UserError(
            f"{cells.source} has no column of numbers to forecast. Its other columns are:"
            f" {unused[:300] or 'none'}. Check data.targets, data.separator and data.skip_rows."
        )
    if unused:
        _log.info(
            f"Set aside: {unused[:300]}. data.past or data.future makes a column an input, and"
            " data.series_id makes it the series id."
        )
    config = dataclasses.replace(
        config, targets=targets, past=roles["past"], future=roles["future"], static=roles["static"]
    )
    return dataclasses.replace(config, categorical=categorical_columns(cells, config))


def _kind(cells: Cells, name: str, config: TableConfig) -> str:
    """Returns "time" or "row counter" for such a column, and otherwise what `kind_of` returns."""
    if mostly(cells.sample(name), f"{DATE}|{CLOCK}"):
        return "time"
    kind = kind_of(cells, name, config)
    if kind == "number" and name.startswith(UNNAMED) and matches(cells.sample(name), r"\d+").all():
        return "row counter"
    if kind == "number" and _names_matching([name], _COUNTER_NAME):
        numbers = pd.to_numeric(cells.frame[name], errors="coerce").to_numpy(float, na_value=0)
        return "row counter" if (np.diff(np.sort(numbers)) == 1).all() else kind
    return kind


def _names_matching(names: list[str], pattern: str) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, name, re.IGNORECASE)]
