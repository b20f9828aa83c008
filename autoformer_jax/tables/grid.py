"""Puts a table's rows on a regular grid of times, and says what that took."""

import dataclasses
import logging

import numpy as np
import pandas as pd

from autoformer_jax.errors import UserError
from autoformer_jax.tables.columns import MOST_REPEATS
from autoformer_jax.tables.frequency import DAY, Frequency, likely_frequencies
from autoformer_jax.tables.panel import Indices, Panel, instants_of
from autoformer_jax.tables.parsing import ParsedTable

_log = logging.getLogger(__name__)

MOST_STEPS = 50_000_000
MOST_VALUES = 500_000_000
# A grid that is emptier than this, and not small, comes from a mistake.
_MOST_STEPS_PER_ROW = 100
_SMALL_GRID = 1_000_000


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Grid:
    """Regular series.

    Attributes:
        panel: Its times are in the zone that the marks follow.
        frequency: The step between rows.
        least_gap: The fewest steps by which two of the table's rows were apart.
    """

    panel: Panel
    frequency: Frequency
    least_gap: int


def on_clock(rows: ParsedTable) -> pd.Index:
    """The rows' times, in the zone that the marks follow."""
    times = rows.times
    zoned = isinstance(times, pd.DatetimeIndex) and times.tz and rows.config.timezone
    return pd.DatetimeIndex(times).tz_convert(rows.config.timezone) if zoned else times


def to_grid(rows: ParsedTable) -> Grid:
    """Sorts the rows, averages those of one time, and adds a row of NaN for each that is absent."""
    times = on_clock(rows)
    dated = isinstance(times, pd.DatetimeIndex)
    instants = instants_of(times)
    order = np.lexsort((instants, rows.series))
    series, times, instants = rows.series[order], times[order], instants[order]
    within = np.diff(series) == 0
    if (np.diff(order) < 0)[within].any():
        _log.info("The rows were sorted by time.")
    firsts = np.flatnonzero(np.append(True, ~within))
    gaps = np.diff(instants) * within
    values = rows.values[order]
    _refuse_repeats(rows, order, within & (gaps == 0), values)
    if dated:
        _refuse_strays(rows, order, gaps, firsts)

    frequency, anchors, steps = _place(rows, order, times, series, firsts, _mode(gaps[gaps > 0]))
    lengths = np.maximum.reduceat(steps, firsts) + 1
    _require_size(rows, order, gaps, frequency, lengths.sum(dtype=float))
    borders = np.append(0, lengths.cumsum())
    places = borders[series] + steps
    repeats = np.diff(places) == 0
    _refuse_repeats(rows, order, repeats, values)
    grid = np.full((borders[-1], values.shape[1]), np.nan)
    if repeats.any():
        _log.warning(
            f"{repeats.sum():,} rows repeat a time, the first of them {times[repeats.argmax()]}."
            " The rows of each time were averaged."
        )
        means = pd.DataFrame(values).groupby(places).mean()
        places, values = means.index.to_numpy(), means.to_numpy()
    grid[places] = values

    owners = np.repeat(np.arange(len(lengths)), lengths)
    index = frequency.shifted(anchors[owners], np.arange(len(grid)) - borders[owners])
    absent, blank = len(grid) - len(places), np.isnan(values).sum()
    if absent or blank:
        counts = {"Steps that have no row": absent, "Cells that have no value": blank}
        _log.warning(
            "".join(f"{what}: {count:,}. " for what, count in counts.items() if count)
            + "As inputs they hold the last value before them. Training and scores skip them."
        )
    config = rows.config
    frame = pd.DataFrame(grid, index, [*config.targets, *config.past, *config.future], copy=False)
    strides = np.diff(steps)[within & ~repeats]
    return Grid(
        panel=Panel(frame=frame, borders=borders, ids=rows.ids),
        frequency=frequency,
        least_gap=int(strides.min()) if len(strides) else 1,
    )


def _mode(numbers: Indices) -> int:
    distinct, counts = np.unique(numbers, return_counts=True)
    return int(distinct[counts.argmax()]) if len(distinct) else 0


def _place(
    rows: ParsedTable,
    order: Indices,
    times: pd.Index,
    series: Indices,
    firsts: Indices,
    usual_gap: int,
) -> tuple[Frequency, pd.Index, Indices]:
    """The frequency, the first time of each series, and each row's steps from it."""

    def steps_by(frequency: Frequency, anchors: pd.Index) -> Indices:
        ticks = frequency.ticks(times) - frequency.ticks(anchors)[series]
        return (ticks + frequency.count // 2) // frequency.count

    named = rows.config.frequency
    if not (named or usual_gap):
        raise UserError(f"No series in {rows.cells.source} has more than one time. Give more rows.")
    likely = [Frequency.parse(named)] if named else likely_frequencies(times, usual_gap)
    if bool(likely[0].unit) != isinstance(times, pd.DatetimeIndex):
        raise UserError(
            f"data.frequency is {named}, and {rows.cells.source} has"
            f" {'no ' * bool(likely[0].unit)}dates. Check data.time and data.date_format."
        )
    anchors, misses = times[firsts], {}
    for frequency in (each for one in likely for each in one.on_each_clock()):
        steps = steps_by(frequency, anchors)
        misses[frequency] = np.asarray(frequency.shifted(anchors[series], steps) != times)
        if not misses[frequency].any():
            return frequency, anchors, steps

    frequency = min(misses, key=lambda each: misses[each].sum())
    row = misses[frequency].argmax()
    if not named:
        rows.cells.fail(
            rows.config.time[0],
            order[row],
            f". Most rows are {frequency} apart, and it is no whole number of such steps from the"
            f" first, {anchors[series[row]]}. Mend it, or set data.frequency: each row then moves"
            " to the nearest step. If a change of the clocks is the cause, set data.timezone.",
        )
    if frequency.unit == "us":  # The first row may be one of those that are off.
        phases = frequency.ticks(times) % frequency.count
        phase = usual if np.mean(phases == (usual := _mode(phases))) > 0.5 else 0
        half = frequency.count // 2
        anchors = anchors - ((phases[firsts] - phase + half) % frequency.count - half).view(
            "m8[us]"
        )
    steps = steps_by(frequency, anchors)
    moved = np.asarray(frequency.shifted(anchors[series], steps) != times)
    _log.warning(
        f"{moved.sum():,} rows, the first of them {times[moved][0]}, were moved to the"
        f" nearest step of {frequency}."
    )
    return frequency, anchors, steps


def _refuse_repeats(
    rows: ParsedTable, order: Indices, repeats: np.ndarray, values: np.ndarray
) -> None:
    """Rows that are the same throughout do no harm, however many."""
    at = np.flatnonzero(repeats)
    at = at[~np.isclose(values[at], values[at + 1], rtol=0, atol=0, equal_nan=True).all(axis=1)]
    if len(at) > max(MOST_REPEATS * len(values), 4):
        rows.cells.fail(
            rows.config.time[0],
            order[at[0] + 1],
            f", the step of {rows.cells.place(order[at[0]])} too, and {len(at):,} rows repeat a"
            " step like that. If a column tells series apart, name it in data.series_id. If one"
            " holds the time of day, name both in data.time. If the rows are finer than"
            " data.frequency, average them first.",
        )


def _refuse_strays(rows: ParsedTable, order: Indices, gaps: Indices, firsts: Indices) -> None:
    """A mistyped year leaves a row or two far from the others, and would date every forecast."""
    ends = np.append(firsts[1:], len(order))
    for at in np.flatnonzero(gaps > max(300 * DAY, 10 * _mode(gaps[gaps > 0]))):
        series = np.searchsorted(firsts, at, side="right") - 1
        before, after = at + 1 - firsts[series], ends[series] - at - 1
        if min(before, after) <= 3:
            rows.cells.fail(
                rows.config.time[0],
                order[at + (after <= before)],
                f", which is {gaps[at] // DAY:,} days from the rest of its series. Mend its year,"
                " or remove the row.",
            )


def _require_size(
    rows: ParsedTable, order: Indices, gaps: Indices, frequency: Frequency, steps: float
) -> None:
    most = min(MOST_STEPS, MOST_VALUES // rows.values.shape[1])
    most = min(most, max(_MOST_STEPS_PER_ROW * len(order), _SMALL_GRID))
    if steps > most:
        rows.cells.fail(
            (rows.config.time or rows.config.targets)[0],
            order[gaps.argmax() + 1],
            f", after the longest gap. At a step of {frequency}, the {len(order):,} rows would make"
            f" a grid of {steps:,.0f}, and the limit is {most:,}. Mend that time, check"
            " data.frequency, or give a part of the table.",
        )
