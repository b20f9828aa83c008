"""Turns a table with a column for each period into one with a row for each series and period."""

import dataclasses
import logging
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from autoformer_jax.errors import UserError
from autoformer_jax.tables.cells import TEXT, UNNAMED, Cells, matches, mostly
from autoformer_jax.tables.clocks import CLOCK
from autoformer_jax.tables.config import TableConfig
from autoformer_jax.tables.dates import DATE
from autoformer_jax.tables.numeric_times import COMPACT, parts_of
from autoformer_jax.tables.periods import MONTH_NAME, YEAR
from autoformer_jax.tables.values import kind_of, read_numbers

_log = logging.getLogger(__name__)

_NUMBERED = r"(d|day|wk|week|month|quarter|period)[ _]?\d+"
_OF_A_DAY = rf"{CLOCK}|(h|he|hh|hour|hr)[ _]?\d\d?"
_TIME_NAME = rf"date|day|time|date.?time|time.?stamp|ds|step|{UNNAMED}.*"
_FEWEST = 3


def dated_names(names: Sequence[str]) -> np.ndarray:
    """Marks the names that are dates or a run of years, if there are enough to be periods."""
    if sum(bool(re.search(r"\d", str(name))) for name in names) < _FEWEST:
        return np.zeros(len(names), bool)
    text = pd.Series(names, dtype=TEXT).str.strip()
    dated, years = matches(text, f"{DATE}|{COMPACT}"), matches(text, YEAR)
    if years.sum() >= _FEWEST and len(set(np.diff(text[years].str[:4].astype(float)))) == 1:
        dated = dated | years
    # Beside their dates, rows of data have numbers, which a header seldom does.
    numbers = (matches(text, r"-?[\d.,]+") & ~dated).sum()
    return np.asarray(dated & (text[dated].nunique() >= max(_FEWEST, 4 * numbers + 1)))


def undated_periods(names: Sequence[str]) -> np.ndarray:
    """Marks the names such as Jan and week_1, if there are enough to be periods."""
    found = matches(pd.Series(names, dtype=TEXT), f"{MONTH_NAME}|{_NUMBERED}")
    return found & (found.sum() > _FEWEST)


def refuse_unread_periods(cells: Cells, config: TableConfig) -> None:
    """Refuses a table with no time column whose names have years, as it may be a wide one."""
    years = [x for name in cells.names if (x := re.search(r"(?<!\d)(19|20)\d\d(?!\d)", name))]
    is_likely = len(years) >= max(_FEWEST, len(cells.names) / 2)
    if is_likely and config.wide is None and not config.targets:
        raise UserError(
            f"{cells.source} has no time column, and names such as {years[0].string!r} may be"
            " periods. Set data.wide to True if each such column is one period, or to False if"
            " each is a series."
        )


def unpivoted(cells: Cells, config: TableConfig) -> tuple[Cells, TableConfig]:
    """Returns a wide table's long form, and the config with its roles. Others stay as they are."""
    periods, coarser = _period_columns(cells, config)
    if not periods:
        return cells, config
    _log.info(f"The {len(periods):,} columns from {periods[0]!r} to {periods[-1]!r} are periods.")
    values, is_dated = read_numbers(cells, periods, config), bool(dated_names(periods).any())
    if config.absent == "zero":
        values = np.where(
            np.isnan(values).all(axis=1, keepdims=True), values, np.nan_to_num(values)
        )
    rows, columns = np.nonzero(_filled_stretch(values, to_the_end=is_dated))
    if empty := np.isnan(values).all(axis=1).sum():
        _log.info(f"{empty:,} rows have no value in any period, and are left out.")
    others = cells.frame.drop(columns=periods)
    target = (config.targets or config.future or ["value"])[0]
    time = "time" if is_dated else "period" if coarser else "step"
    if taken := {target, time} & set(others):
        raise UserError(f"{cells.source} has a column for each period. Rename its {min(taken)!r}.")

    frame = others.iloc[rows].reset_index(drop=True)
    frame[time], frame[target] = _times(periods, coarser)[columns], values[rows, columns]
    numbers = others.index[rows]
    labels = numbers if cells.labels is None else cells.labels[numbers]
    ids = config.id_columns if any(map(cells.has, config.id_columns)) else ()
    if not (ids or coarser) and len(filled := np.unique(rows)) > 1:
        ids = _naming_columns(dataclasses.replace(cells, frame=others.iloc[filled]), config)
        if not ids:
            frame["series"], ids = labels, ("series",)
    return dataclasses.replace(cells, frame=frame, labels=labels), dataclasses.replace(
        config,
        time=(*coarser, time),
        series_id=config.series_id or ids,
        targets=config.targets or (() if config.future else (target,)),
    )


def _filled_stretch(values: np.ndarray, *, to_the_end: bool) -> np.ndarray:
    """Marks each row's cells from its first value to its last, or to the last period."""
    has_value = ~np.isnan(values)
    has_begun = np.maximum.accumulate(has_value, axis=1)
    ends = has_value.any(axis=0, keepdims=True) if to_the_end else has_value
    return np.asarray(has_begun & np.maximum.accumulate(ends[:, ::-1], axis=1)[:, ::-1])


def _period_columns(cells: Cells, config: TableConfig) -> tuple[list[str], tuple[str, ...]]:
    """Returns the columns that are periods, and the one with their year or their day, if any."""
    is_named = any(cells.has(name) for given in config.targets for name in given.split(","))
    if config.wide is False or is_named or len(cells.names) < _FEWEST:
        return [], ()
    names = pd.Series(cells.names, dtype=TEXT)
    if not (config.wide or any(re.search(rf"(?i)\d|{MONTH_NAME}", name) for name in cells.names)):
        return [], ()
    timed = [
        name
        for name in names[matches(names, _TIME_NAME) | names.isin(config.time)]
        if mostly(cells.sample(name), DATE if name.startswith(UNNAMED) else r".*\d.*")
    ]
    dated, within_a_year = dated_names(cells.names), undated_periods(cells.names)
    year = parts_of(cells.names).get("year")
    if dated.any() and not timed:
        return names[dated].tolist(), ()
    if within_a_year.any() and not timed:
        return names[within_a_year].tolist(), (year,) if year else ()
    if config.wide:
        roles = {*config.id_columns, *config.static, *timed, year}
        free = [name for name in cells.names if name not in roles and not name.startswith(UNNAMED)]
        periods = [name for name in free if kind_of(cells, name, config) in ("number", "empty")]
        return periods, tuple(filter(None, [*timed, year]))[:1]
    if matches(names, _OF_A_DAY).sum() >= 23:
        _log.warning(
            "The columns look like the hours of a day, and each is read as a daily series. To read"
            " them as one series, set data.wide."
        )
    return [], ()


def _times(periods: list[str], coarser: tuple[str, ...]) -> np.ndarray:
    """Returns the time of each period's rows, or its finer part: its name, or else its number."""
    names = pd.Series(periods, dtype=TEXT)
    if matches(names, f"{MONTH_NAME}|{CLOCK}" if coarser else f"{DATE}|{COMPACT}|{YEAR}").all():
        return names.to_numpy(object)
    numbers = [int(found[0]) for name in periods if (found := re.search(r"\d+$", name))]
    return np.array(numbers if len(set(numbers)) == len(periods) else range(1, len(periods) + 1))


def _naming_columns(cells: Cells, config: TableConfig) -> tuple[str, ...]:
    """Returns the first columns that tell the rows apart: of text, or else of whole numbers."""
    full = [name for name in cells.names if cells.frame[name].notna().all()]
    full = [name for name in full if not re.search("total|sum|mean|average", name.lower())]
    texts = [name for name in full if kind_of(cells, name, config) == "text"]
    coded = [name for name in full if name in texts or matches(cells.sample(name), r"\d+").all()]
    for names in (texts, coded):
        for count in range(1, len(names) + 1):
            for tried in (names[count - 1 : count], names[:count]):
                if not cells.frame.duplicated(tried).any():
                    return tuple(tried)
    return ()
