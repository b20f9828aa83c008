"""Which column is the time, which names the series, and which are forecast."""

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

_log = logging.getLogger(__name__)

# A few repeated times come from a clock change. More mean that the table is misunderstood.
MOST_REPEATS = 0.05

_TIME_NAME = r"date|time|date.?time|time.?stamp|ds|step|year|epoch"
_HOUR_NAME = r"hour|hr|hour.?ending"
_COUNTER_NAME = r"index|id|row|no\.?|#"
_ID_NAME = r"(series|unique|item).?id"


def time_columns(cells: Cells, config: TableConfig) -> tuple[str, ...]:
    """Those that ``config`` names, or else those that look like it. Empty: rows are counted."""
    if config.time and not config.time[0].startswith(UNNAMED):
        # Forecasts give a time that was split under its first column's name.
        joined = cells.has(config.time[0]) and not any(map(cells.has, config.time[1:]))
        found = cells.find("data.time", config.time[:1] if joined else config.time)
        if len(found) > 2 and not are_parts(found):
            raise UserError(
                f"data.time is {found}. Give one column, a date's and a time of day's, or columns"
                f" named {', '.join(PARTS)}."
            )
        return found
    if not config.time and config.frequency and config.frequency.isdecimal():
        return ()
    taken = [*config.targets, *config.past, *config.future, *filter(None, [config.series_id])]
    free = [name for name in cells.names if name not in taken]
    samples = {name: cells.sample(name) for name in free}
    dates = [name for name in free if mostly(samples[name], DATE)]
    if not dates:
        parts_here = [name for name in free if name.casefold() in PARTS]
        if are_parts(parts_here):
            return tuple(parts_here)
        dates = _named(free, _TIME_NAME)[:1]
    if not dates:
        return ()
    date = max(dates, key=lambda name: cells.frame[name].nunique()) if dates[1:] else dates[0]
    if matches(samples[date], r".*[ t]\d\d?[:.].*").any() and not mostly(
        samples[date], r".*[ t]0?0:00(:00)?"
    ):
        return (date,)
    clocks = [name for name in free if mostly(samples[name], CLOCK)] + _named(free, _HOUR_NAME)
    return (date, *[name for name in clocks if name != date][:1])


def series_column(cells: Cells, config: TableConfig, times: pd.Index | None) -> str | None:
    """The one that ``config`` names, or the one column of text that tells repeated times apart."""
    if config.series_id:
        return cells.find("data.series_id", [config.series_id])[0]
    if usual := _named(cells.names, _ID_NAME):
        return usual[0]
    if times is None or times.duplicated().mean() <= MOST_REPEATS:
        return None
    frame = cells.frame[~cells.frame.duplicated()]
    fitting = [
        name
        for name in cells.names
        if name not in config.time
        and kind_of(cells, name, config) == "text"
        and 1 < frame[name].nunique() <= len(frame) / 2
        and frame.duplicated([*config.time, name]).mean() <= MOST_REPEATS
    ]
    return fitting[0] if len(fitting) == 1 else None


def with_value_columns(cells: Cells, config: TableConfig) -> TableConfig:
    """``config``, whose time and series are settled, with its targets and covariates found."""
    roles = {
        "time": config.time,
        "series_id": tuple(filter(None, [config.series_id])),
        **{
            role: cells.find(f"data.{role}", getattr(config, role))
            for role in ("targets", "past", "future")
        },
    }
    used: dict[str, str] = {}
    for role, names in roles.items():
        for name in names:
            if used.setdefault(name, role) != role:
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
            " data.series_id the name of each row's series."
        )
    return dataclasses.replace(config, targets=targets, past=roles["past"], future=roles["future"])


def _kind(cells: Cells, name: str, config: TableConfig) -> str:
    if mostly(cells.sample(name), f"{DATE}|{CLOCK}"):
        return "time"
    kind = kind_of(cells, name, config)
    if kind == "number" and name.startswith(UNNAMED) and matches(cells.sample(name), r"\d+").all():
        return "row counter"
    if kind == "number" and _named([name], _COUNTER_NAME):
        numbers = pd.to_numeric(cells.frame[name], errors="coerce").to_numpy(float, na_value=0)
        return "row counter" if (np.diff(np.sort(numbers)) == 1).all() else kind
    return kind


def _named(names: list[str], pattern: str) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, name, re.IGNORECASE)]
