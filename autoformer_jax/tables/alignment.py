"""Finds a table's frequency, and the step at which each of its rows lies."""

import dataclasses
import logging
from typing import NoReturn

import numpy as np
import pandas as pd

from autoformer_jax.errors import UserError
from autoformer_jax.tables.frequency import DAY, YEAR, Frequency, likely_frequencies
from autoformer_jax.tables.panel import Indices, instants_of, keys_of
from autoformer_jax.tables.parsing import ParsedTable

_log = logging.getLogger(__name__)

# Times are checked so many at a time, since each takes several arrays.
ROWS_AT_ONCE = 2_000_000


@dataclasses.dataclass(frozen=True, eq=False)
class Alignment:
    """Where sorted rows lie on a grid.

    Attributes:
        frequency: The grid's step.
        anchors: Each series' first time.
        steps: Each row's number of steps from that.
        is_off: Marks the rows whose time is not that step's.
    """

    frequency: Frequency
    anchors: pd.Index
    steps: Indices
    is_off: np.ndarray

    @classmethod
    def of(cls, rows: ParsedTable, frequency: Frequency, anchors: pd.Index) -> "Alignment":
        """Gives each row its nearest step."""
        steps, is_off = np.empty(len(rows.times), np.int64), np.empty(len(rows.times), bool)
        first_ticks = frequency.ticks(anchors)
        for first in range(0, len(steps), ROWS_AT_ONCE):
            part = slice(first, first + ROWS_AT_ONCE)
            times, series = rows.times[part], rows.series[part]
            ticks = frequency.ticks(times) - first_ticks[series]
            steps[part] = (ticks + frequency.count // 2) // frequency.count
            is_off[part] = frequency.shifted(anchors[series], steps[part]) != times
        return cls(frequency, anchors, steps, is_off)


def aligned(rows: ParsedTable) -> tuple[ParsedTable, Alignment]:
    """Takes rows sorted by series and time. Returns those in the opening hours, and their places.

    A row that is off the grid raises a `UserError`. If ``data.frequency`` is set, the row moves to
    the nearest step instead.
    """
    named, tried = rows.config.frequency, []
    for frequency in (each for one in _candidates(rows) for each in one.on_each_clock()):
        is_open = frequency.is_open(rows.times) if frequency.has_opening_hours else None
        own = rows if is_open is None or is_open.all() else _within(rows, frequency, is_open)
        found = Alignment.of(own, frequency, own.times[own.firsts])
        tried.append((int(found.is_off.sum()), frequency, own))
        if not found.is_off.any():
            break
    else:
        _, frequency, own = min(tried, key=lambda each: each[0])
        own = _by_date(own, frequency) if named else own
        found = _moved(own, frequency) if named else _refuse_off_grid(own, frequency)
    if frequency.has_opening_hours and not named:
        _log.warning(
            f"The table has rows only at some times of the week, so its step is '{frequency}', and"
            " forecasts skip the others. To forecast those too, set data.frequency to"
            f" {Frequency(frequency.count, 'us')}."
        )
    if len(own.times) < len(rows.times):
        _log.warning(
            f"{len(rows.times) - len(own.times):,} rows lie outside '{frequency}', and are left"
            f" out. The first is at {rows.times[~frequency.is_open(rows.times)].min()}."
        )
    return _without_closed_days(own, found)


def _without_closed_days(rows: ParsedTable, found: Alignment) -> tuple[ParsedTable, Alignment]:
    """Takes a market's holidays out of business days or opening hours."""
    frequency = found.frequency
    if not (frequency.has_opening_hours or (frequency.count, frequency.unit) == (1, "B")):
        return rows, found
    days = pd.DatetimeIndex(rows.times).tz_localize(None).to_numpy("M8[D]")
    has_target = rows.has_target
    if not (closed := rows.config.closed_days(days[has_target]) if has_target.any() else ()):
        return rows, found
    is_open = ~np.isin(days.view(np.int64), closed)
    if left_out := int((has_target & ~is_open).sum()):
        _log.warning(f"{left_out:,} rows lie on holidays, which are closed, and are left out.")
    on_grid = frequency.shifted(found.anchors[rows.series], found.steps)
    rows = _within(dataclasses.replace(rows, times=on_grid), frequency, is_open)
    frequency = dataclasses.replace(frequency, closed=closed)
    return rows, Alignment.of(rows, frequency, rows.times[rows.firsts])


def _within(rows: ParsedTable, frequency: Frequency, is_open: np.ndarray) -> ParsedTable:
    if not is_open.any():
        raise UserError(f"No row of {rows.cells.source} lies within '{frequency}', the frequency.")
    return rows.take(np.flatnonzero(is_open))


def _candidates(rows: ParsedTable) -> list[Frequency]:
    """Returns the frequency that is named, or else those that may fit, the likeliest first."""
    named, source, is_dated = rows.config.frequency, rows.cells.source, rows.is_dated
    if named:
        frequency = Frequency.parse(named)
        if bool(frequency.unit) != is_dated:
            raise UserError(
                f"data.frequency is {named}, but {source} has {'' if is_dated else 'no '}dates."
                " Check data.time and data.date_format."
            )
        day = pd.DatetimeIndex(rows.times).day.max() if frequency.unit == "MS" else 0
        if day in (29, 30) and not frequency.slots:  # The first row may be in a February.
            return [frequency, dataclasses.replace(frequency, slots=(int(day),))]
        return [frequency]
    gaps = rows.gaps()
    counts = pd.Series(gaps[gaps > 0]).value_counts().sort_index()
    if counts.empty and is_dated:
        raise UserError(
            f"{source} has no series with more than one time, so its step is unknown. Give more"
            " rows, or data.frequency."
        )
    distinct = rows.times.unique().sort_values()
    usual = int(counts.index[int(counts.argmax())]) if len(counts) else 1
    if not is_dated:
        return likely_frequencies(distinct, usual)
    if rows.config.absent != "zero":
        _refuse_two_steps(rows, gaps)
    likely = likely_frequencies(distinct, usual)
    if 2 * counts.max() > counts.sum() and rows.config.absent != "zero":
        return likely
    # Where most steps have no row, the usual gap is chance, and the least one is the step.
    least = int(np.diff(instants_of(distinct)).min())
    is_natural = least >= 0.9 * DAY or least == DAY // 24
    sparse = likely_frequencies(distinct, _whole_days(least)) if is_natural else []
    return list(dict.fromkeys([*likely, *sparse]))


def _whole_days(gap: int) -> int:
    """Rounds a gap of about a day or more, which a clock change may have cut short."""
    return round(gap / DAY) * DAY if gap >= 0.9 * DAY else gap


def _refuse_two_steps(rows: ParsedTable, gaps: Indices) -> None:
    """Raises a `UserError` if some series are evenly spaced at a longer step than others."""
    if len(firsts := rows.firsts) == 1:
        return
    gaps = np.append(gaps, 0)
    counts = np.add.reduceat(gaps > 0, firsts, dtype=np.int64)
    least = np.minimum.reduceat(np.where(gaps > 0, gaps, 2**62), firsts)
    even = np.add.reduceat((gaps > 0) & (gaps < 1.15 * least[rows.series]), firsts, dtype=np.int64)
    is_even = (counts >= 3) & (even >= 0.75 * counts)
    if 2 * is_even.sum() < (counts >= 3).sum():  # Among sparse series, a few are even by chance.
        is_even &= counts >= 20
    finest = int(np.where(counts >= 3, least, 2**62).argmin())
    if (is_longer := is_even & (least >= 1.9 * least[finest]) & (2 * even > counts)[finest]).any():
        keys, other = keys_of(rows.ids), int(is_longer.argmax())
        raise UserError(
            f"In {rows.cells.source}, series {keys[finest]!r} has a row every"
            f" {_in_words(least[finest])}, and series {keys[other]!r} every"
            f" {_in_words(least[other])}. Give each step a table of its own, or join them in a"
            " corpus. If the second only lacks rows, set data.frequency, or data.absent to zero."
        )


def _in_words(gap: int) -> str:
    months = round(gap / (YEAR / 12))
    is_monthly = months and abs(gap - months * YEAR / 12) < 4 * DAY
    step = str(Frequency(months, "MS") if is_monthly else Frequency(_whole_days(gap), "us"))
    words = {"1h": "hour", "1D": "day", "1W": "week", "1MS": "month", "3MS": "quarter"}
    return f"{words[step]} ({step})" if step in words else step


def _refuse_off_grid(rows: ParsedTable, frequency: Frequency) -> NoReturn:
    found = Alignment.of(rows, frequency, rows.times[rows.firsts])
    row, column, gaps = int(found.is_off.argmax()), rows.config.time[0], rows.gaps()
    if rows.is_dated and found.is_off.mean() > 0.25 and gaps[gaps > 0].min() > 7 * DAY:
        per_year = round(YEAR / gaps[gaps > 0].mean())
        rows.fail(
            row,
            ". The dates follow no calendar that could be continued, as with 4-4-5 periods. To"
            f" number the periods in their order, set data.frequency to 1, data.time to {column!r}"
            f" and data.season to {max(per_year, 1)}.",
        )
    step = Frequency(frequency.count, "us") if frequency.has_opening_hours else frequency
    rows.fail(
        row,
        f", which is off the usual step of {step}. Correct it, or set data.frequency to move each"
        " row to the nearest step. For a log of events, set data.frequency to a step such as D,"
        " and data.aggregate to sum. If summer time is the cause, set data.timezone.",
    )


def _by_date(rows: ParsedTable, frequency: Frequency) -> ParsedTable:
    """Drops a time of day that varies, at a step of whole days, so that each row keeps its date.

    Times that only straddle midnight are left to be rounded.
    """
    if frequency.unit != "us" or frequency.count % DAY:
        return rows
    times = pd.DatetimeIndex(rows.times)
    clocks = pd.Series(times.hour * 60 + times.minute)
    if clocks.value_counts().max() > len(clocks) / 2 or not clocks.between(60, 23 * 60).any():
        return rows
    _log.warning("The rows' times of day vary, so each counts for its date.")
    days = times.tz_localize(None).normalize()
    summer = np.ones(len(days), bool)
    return dataclasses.replace(rows, times=days.tz_localize(times.tz, summer, "shift_forward"))


def _moved(rows: ParsedTable, frequency: Frequency) -> Alignment:
    """Moves each row to its nearest step, and says so."""
    anchors = rows.times[rows.firsts]
    if frequency.unit == "us":  # The first row may itself be off the grid.
        phases = frequency.ticks(rows.times) % frequency.count
        usual, half = int(pd.Series(phases).mode()[0]), frequency.count // 2
        phase = usual if np.mean(phases == usual) > 0.5 else 0
        offsets = (phases[rows.firsts] - phase + half) % frequency.count - half
        anchors = anchors - offsets.view("m8[us]")
    found = Alignment.of(rows, frequency, anchors)
    if found.is_off.any():
        _log.warning(
            f"{found.is_off.sum():,} rows, the first of them {rows.times[found.is_off][0]}, were"
            f" moved to the nearest step of {frequency}."
        )
    return found
