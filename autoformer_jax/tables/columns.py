"""Decides which columns hold the time, the series id, the targets and the covariates."""

import dataclasses
import logging
import re

import numpy as np
import pandas as pd

from autoformer_jax.errors import UserError
from autoformer_jax.tables.cells import UNNAMED, Cells, matches, mostly
from autoformer_jax.tables.clocks import CLOCK, HOUR_NAME, HOUR_SPAN
from autoformer_jax.tables.config import TableConfig
from autoformer_jax.tables.dates import DATE
from autoformer_jax.tables.numeric_times import COMPACT, STAMP, parts_of
from autoformer_jax.tables.periods import LABEL, MONTH_NAME, YEAR
from autoformer_jax.tables.values import (
    categorical_columns,
    indicated_columns,
    kind_of,
    with_indicator_names,
    with_indicators,
)

_log = logging.getLogger(__name__)

# A clock change repeats a few times. A larger share than this means that the table is misread.
_MOST_REPEATS = 0.05

_TIME_NAME = r"date|time|date.?time|time.?stamp|ds|step|year|epoch"
# A column with such a name is the time only if its cells look so.
_PERIOD_NAME = (
    r"(.*[ _])?(year.?|yyyy|yr)?(date|time|day|week|month|quarter|period|mm|ww)([ _].*)?|yw|ym"
)
_SECONDS_NAME = r"t|seconds?|secs?|elapsed.*|time\W*_?\W*(s|ms|secs?|seconds)\W?"
_OF_DAY_NAME = r"(settlement|trading|delivery)?.?(period|interval)|(half|quarter).?hour|hh|slot|sp"
_COUNTER_NAME = r"index|id|row|no\.?|#"
_ID_NAME = r"(series|unique|item).?id|series_id_\d"
# Trying this first spares each column of numbers the long patterns of dates.
_PLAIN = r"-?\d+([.,]\d+)?"
_ID_AS_STATIC = "series_id", "static"
_MOST_COMPARED = 1_000_000
_WIDE = 32


def time_columns(cells: Cells, config: TableConfig) -> tuple[str, ...]:
    """Returns the time columns that ``config`` names, or else those that look like times.

    An empty result means that the table has no time column, and that each row is one step.
    """
    listed = ",".join(config.time).split(",")
    is_given = len(listed) > 1 and all(map(cells.has, listed))
    if is_given or (config.time and not config.time[0].startswith(UNNAMED)):
        # A forecast joins a time of several columns into one, under the first's name and `time`.
        if len(config.time) > 1 and not any(map(cells.has, config.time[1:])):
            joined = [name for name in (config.time[0], "time") if cells.has(name)]
            return cells.find("data.time", joined[:1] or config.time)
        return cells.find("data.time", config.time)
    if not config.time and config.frequency and config.frequency.isdecimal():
        return ()
    assigned = [*config.targets, *config.past, *config.future, *config.static, *config.id_columns]
    unassigned = [name for name in cells.names if name not in assigned]
    unassigned = [name for name in unassigned if not _is_measurement(cells, name)]
    samples = {name: cells.sample(name) for name in unassigned}
    dates = [name for name in unassigned if _holds_dates(samples[name])]
    years = [name for name in unassigned if _holds_years(cells, name, samples[name])]
    if years:  # A date that is the same in all rows is that of the export.
        dates = [name for name in dates if len(samples[name]) > 1]
    if not dates and (parts := _date_parts(cells, samples, years)):
        return parts
    dates = dates or _names_matching(unassigned, _TIME_NAME)[:1] or years[:1]
    dates = dates or [name for name in unassigned if _is_time(cells, name, samples[name])][:1]
    if not dates:
        return ()
    # The finest column is the time. Of a start and an end, which are about as fine, the first is.
    counts = [cells.frame[name].nunique() if dates[1:] else 1 for name in dates]
    date = next(
        name for name, count in zip(dates, counts, strict=True) if count >= 0.9 * max(counts)
    )
    has_time_of_day = matches(samples[date], r".*[ t]\d\d?[:.].*").any()
    if has_time_of_day and not mostly(samples[date], r".*[ t]0?0:00(:00)?"):
        return (date,)
    clocks = [name for name in unassigned if mostly(samples[name], CLOCK)]
    spans = [name for name in unassigned if mostly(samples[name], HOUR_SPAN)]
    clocks += [name for name in spans if cells.frame[name].nunique() == 24]
    clocks += _names_matching(unassigned, HOUR_NAME)
    clocks += [
        name
        for name in _names_matching(unassigned, _OF_DAY_NAME)
        if name != date and cells.frame.groupby(date)[name].nunique().median() > 1
        if matches(samples[name], r"\d{1,3}(\.0)?").all()
    ]
    return (date, *[name for name in clocks if name != date][:1])


def _holds_dates(sample: pd.Series) -> bool:
    """Says whether most cells are dates, or are years and shorter periods that stand among them."""
    if matches(sample, _PLAIN).all():
        return False
    is_mixed = (
        matches(sample, f"{DATE}|{LABEL}").sum() > 2 and matches(sample, rf"{YEAR}(\W.*)?").any()
    )
    return mostly(sample, f"{DATE}|{YEAR}|{LABEL}" if is_mixed else DATE)


def _holds_years(cells: Cells, name: str, sample: pd.Series) -> bool:
    """Says whether a column counts through years, whatever its name."""
    if len(cells.names) < 2 or len(sample) < 2 or not matches(sample, YEAR).all():
        return False
    years = pd.to_numeric(cells.text(name).dropna().str[:4], errors="coerce").astype(float)
    steps = years.diff().abs()
    return bool((steps[steps > 0] == 1).mean() > 0.5 or _names_matching([name], _PERIOD_NAME))


def _date_parts(cells: Cells, samples: dict[str, pd.Series], years: list[str]) -> tuple[str, ...]:
    """Returns a year's column with those of its finest parts, if there are such."""
    parts = parts_of(samples)
    unnamed = [x for x in samples if x.startswith(UNNAMED) and matches(samples[x], YEAR).all()]
    if not (year := next(iter([*filter(None, [parts.get("year")]), *years, *unnamed]), None)):
        return ()
    if "year" not in parts or len(parts) == 1:
        return _with_division(cells, samples, year)
    has_weeks = "week" in parts and len(cells.sample(parts["week"])) > 6
    if "month" in parts and ("day" in parts or not has_weeks):
        return tuple(name for part, name in parts.items() if part not in ("week", "quarter"))
    finest = parts.get("week") or parts.get("quarter")
    return (parts["year"], finest) if finest else ()


def _with_division(cells: Cells, samples: dict[str, pd.Series], year: str) -> tuple[str, ...]:
    """Returns a year's column with the one that divides its years, if there is one."""
    if within := [name for name in samples if _divides_years(name, samples[name])]:
        return year, within[0]
    for name in samples:
        if mostly(samples[name], LABEL) and not _names_matching([name], _ID_NAME):
            raise UserError(
                f"{cells.source}: column {name!r} may hold parts of a year or the names of series."
                f" For parts of a year, give both {year!r} and {name!r} in data.time. For names,"
                " give it in data.series_id."
            )
    return ()


def _divides_years(name: str, sample: pd.Series) -> bool:
    """Says whether a column holds months or the like. Q1 and 3 may be ids, so the name counts."""
    if parts_of([name]).keys() & {"quarter", "month", "week"}:
        return True
    if name.startswith(UNNAMED) or _names_matching([name], _PERIOD_NAME):
        is_as_many = len(sample) in (4, 12) and mostly(sample, r"\D+|0?\d|1[012]")
        return is_as_many or mostly(sample, LABEL)
    return mostly(sample, MONTH_NAME)


def _is_time(cells: Cells, name: str, sample: pd.Series) -> bool:
    """Says whether a column is a time in a rare form, which must be read or else refused."""
    column = cells.frame[name]
    if column.dtype.kind == "m" or sample.empty:
        return not sample.empty
    if _names_matching([name], _SECONDS_NAME) and matches(sample, r"[\d.,]+").all():
        steps = np.diff(
            pd.to_numeric(cells.text(name)[:100].str.replace(",", "."), "coerce").astype(float)
        )
        return len(steps) > 1 and bool(steps[0] and np.allclose(steps, steps[0]))
    is_named = bool(_names_matching([name], _PERIOD_NAME))
    if mostly(sample, r"[-+]?[\d.,]+"):
        is_stamped = len(sample) > 2 and matches(sample, STAMP).all()
        return bool(is_stamped or (is_named and matches(sample, COMPACT).all()))
    has_year = mostly(sample, r"\D{0,12}(\d\d?\D{1,12}){0,2}(19|20)\d\d(\D.{0,12})?|fy ?\d\d\D.*")
    is_distinct = column.nunique() > 0.9 * column.count()
    return (has_year and is_distinct) or (
        is_named and (has_year or (is_distinct and mostly(sample, r".*\d.*")))
    )


def series_columns(cells: Cells, config: TableConfig, times: pd.Index | None) -> tuple[str, ...]:
    """Returns the columns that identify each row's series, or none for a single series.

    They are those that ``config`` names. Otherwise they are one with a conventional name such as
    ``unique_id``, and any text columns that it takes to tell rows with the same time apart.
    """
    if config.series_id:
        return cells.find("data.series_id", config.id_columns)
    ids = _names_matching(cells.names, _ID_NAME)
    ids = [name for name in ids if name == ids[0] or name.startswith("series_id_")]
    if times is None:
        return tuple(ids)
    frame = cells.frame
    if len(frame) > _MOST_COMPARED:  # Some of the times show as much as all do.
        distinct = times.unique()
        frame = frame[times.isin(distinct[:: len(frame) // _MOST_COMPARED + 1])]
    frame = frame[~frame.duplicated()]

    def suffice(names: list[str]) -> bool:
        return bool(frame.duplicated([*config.time, *names]).mean() <= _MOST_REPEATS)

    if suffice(ids):
        return tuple(ids)
    taken = {*config.time, *config.past, *config.future, *ids}
    texts = [
        name
        for name in cells.names
        if name not in taken
        and kind_of(cells, name, config) == "text"
        and 1 < frame[name].nunique() <= len(frame) / 2
    ]
    # Of a code and its label, which group the rows alike, the first is enough.
    texts = list({pd.factorize(frame[x])[0].tobytes(): x for x in reversed(texts)}.values())
    alone = [name for name in texts if suffice([*ids, name])]
    needed = [name for name in texts if not suffice([*ids, *(x for x in texts if x != name)])]
    added = alone if len(alone) == 1 else needed if not alone and suffice([*ids, *needed]) else []
    return tuple(name for name in cells.names if name in (*ids, *added))


def with_value_columns(cells: Cells, config: TableConfig) -> TableConfig:
    """Returns ``config`` with its targets and covariates matched to the table's columns.

    The time and series columns must already be set. If no target is named, every remaining numeric
    column is a target.
    """
    config = with_indicator_names(cells, config)
    sources = {name.casefold() for name in indicated_columns(cells, config)}
    cells = with_indicators(cells, config)
    roles = {
        "time": config.time,
        "series_id": config.id_columns,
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

    kinds = {
        name: _kind(cells, name, config)
        for name in cells.names
        if name not in used and name.casefold() not in sources
    }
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
    if not roles["targets"] and len(targets) > 1 and "y" in map(str.casefold, targets):
        _log.warning(
            f"All {len(targets):,} columns of numbers are targets. To forecast y alone, give"
            ' targets="y" (--data.targets=y), and name the others in data.past or data.future.'
        )
    config = dataclasses.replace(
        config, targets=targets, past=roles["past"], future=roles["future"], static=roles["static"]
    )
    return dataclasses.replace(config, categorical=categorical_columns(cells, config))


def _kind(cells: Cells, name: str, config: TableConfig) -> str:
    """Returns "time" or "row counter" for such a column, and otherwise what `kind_of` returns."""
    if _is_measurement(cells, name):
        return "number"
    sample = cells.sample(name)
    if not mostly(sample, _PLAIN) and mostly(sample, f"{DATE}|{CLOCK}"):
        return "time"
    kind = kind_of(cells, name, config)
    if kind == "number" and name.startswith(UNNAMED) and matches(sample, r"\d+").all():
        return "row counter"
    if kind == "number" and _names_matching([name], _COUNTER_NAME):
        numbers = pd.to_numeric(cells.frame[name], errors="coerce").to_numpy(float, na_value=0)
        return "row counter" if (np.diff(np.sort(numbers)) == 1).all() else kind
    return kind


def _is_measurement(cells: Cells, name: str) -> bool:
    """Says quickly that a column of a wide frame is no time: it has fractions, which also fall."""
    if len(cells.names) < _WIDE or cells.frame[name].dtype.kind != "f" or name in cells.names[:8]:
        return False
    first = cells.frame[name].to_numpy(float, na_value=np.nan)[:200]
    return bool((first % 1 > 0).any() and (np.diff(first) < 0).sum() > 10)


def _names_matching(names: list[str], pattern: str) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, name, re.IGNORECASE)]
