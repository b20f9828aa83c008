"""Puts a table's rows on an evenly spaced grid of times, and logs every adjustment."""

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
# A large grid with more steps than this for each row of the table points to a wrong time.
_MOST_STEPS_PER_ROW = 100
_SMALL_GRID = 1_000_000


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Grid:
    """Evenly spaced series, with their frequency.

    Attributes:
        panel: The series. Their times are in the time zone that the calendar features use.
        frequency: The step between rows.
        least_gap: The smallest number of steps between two rows of a series in the original table.
    """

    panel: Panel
    frequency: Frequency
    least_gap: int


def _local_times(rows: ParsedTable) -> pd.Index:
    """Returns the rows' times in the time zone that the calendar features use."""
    times = rows.times
    zoned = isinstance(times, pd.DatetimeIndex) and times.tz and rows.config.timezone
    return pd.DatetimeIndex(times).tz_convert(rows.config.timezone) if zoned else times


def to_grid(rows: ParsedTable) -> Grid:
    """Sorts the rows, averages those that share a time, and adds a NaN row for each absent step."""
    times = _local_times(rows)
    dated = isinstance(times, pd.DatetimeIndex)
    instants = instants_of(times)
    order = np.lexsort((instants, rows.series))
    series, times, instants = rows.series[order], times[order], instants[order]
    same_series = np.diff(series) == 0
    if (np.diff(order) < 0)[same_series].any():
        _log.info("The rows were sorted by time.")
    firsts = np.flatnonzero(np.append(True, ~same_series))
    gaps = np.where(same_series, np.diff(instants), 0)
    values = rows.values[order]
    _refuse_repeats(rows, order, same_series & (gaps == 0), values)
    if dated:
        _refuse_isolated(rows, order, gaps, firsts)

    frequency, anchors, steps = _align(rows, order, times, series, firsts, _mode(gaps[gaps > 0]))
    lengths = np.maximum.reduceat(steps, firsts) + 1
    _require_size(rows, order, gaps, frequency, lengths.sum(dtype=float))
    borders = np.append(0, lengths.cumsum())
    positions = borders[series] + steps
    repeats = np.diff(positions) == 0
    _refuse_repeats(rows, order, repeats, values)
    grid = np.full((borders[-1], values.shape[1]), np.nan)
    if repeats.any():
        _log.warning(
            f"{repeats.sum():,} rows repeat a time, the first of them {times[repeats.argmax()]}."
            " The rows of each time were averaged."
        )
        means = pd.DataFrame(values).groupby(positions).mean()
        positions, values = means.index.to_numpy(), means.to_numpy()
    grid[positions] = values

    row_series = np.repeat(np.arange(len(lengths)), lengths)
    index = frequency.shifted(anchors[row_series], np.arange(len(grid)) - borders[row_series])
    absent, blank = len(grid) - len(positions), np.isnan(values).sum()
    if absent or blank:
        counts = {"Steps that have no row": absent, "Cells that have no value": blank}
        _log.warning(
            "".join(f"{what}: {count:,}. " for what, count in counts.items() if count)
            + "As inputs they are filled with the previous value, or for the pretrained model"
            " and the blend marked as gaps. Training and scores skip them."
        )
    config = rows.config
    frame = pd.DataFrame(grid, index, [*config.targets, *config.past, *config.future], copy=False)
    strides = np.diff(steps)[same_series & ~repeats]
    return Grid(
        panel=Panel(frame=frame, borders=borders, ids=rows.ids, static=rows.static),
        frequency=frequency,
        least_gap=int(strides.min()) if len(strides) else 1,
    )


def _mode(numbers: Indices) -> int:
    distinct, counts = np.unique(numbers, return_counts=True)
    return int(distinct[counts.argmax()]) if len(distinct) else 0


def _align(
    rows: ParsedTable,
    order: Indices,
    times: pd.Index,
    series: Indices,
    firsts: Indices,
    usual_gap: int,
) -> tuple[Frequency, pd.Index, Indices]:
    """Returns the frequency, each series' first time, and each row's number of steps from it.

    A row that is off the grid raises a `UserError`. If ``data.frequency`` is set, the row moves to
    the nearest step instead.
    """

    def steps_by(frequency: Frequency, anchors: pd.Index) -> Indices:
        ticks = frequency.ticks(times) - frequency.ticks(anchors)[series]
        return (ticks + frequency.count // 2) // frequency.count

    is_counted = not (usual_gap or isinstance(times, pd.DatetimeIndex))
    named = rows.config.frequency or ("1" if is_counted else None)
    if not (named or usual_gap):
        raise UserError(
            f"{rows.cells.source} has no series with more than one time, so its step is unknown."
            " Give more rows, or data.frequency."
        )
    likely = [Frequency.parse(named)] if named else likely_frequencies(times, usual_gap)
    if bool(likely[0].unit) != isinstance(times, pd.DatetimeIndex):
        raise UserError(
            f"data.frequency is {named}, but {rows.cells.source} has"
            f" {'no dates' if likely[0].unit else 'dates'}. Check data.time and data.date_format."
        )
    anchors, off_grid = times[firsts], {}
    for frequency in (each for one in likely for each in one.on_each_clock()):
        steps = steps_by(frequency, anchors)
        off_grid[frequency] = np.asarray(frequency.shifted(anchors[series], steps) != times)
        if not off_grid[frequency].any():
            return frequency, anchors, steps

    frequency = min(off_grid, key=lambda each: off_grid[each].sum())
    row = off_grid[frequency].argmax()
    if not named:
        rows.cells.fail(
            rows.config.time[0],
            order[row],
            f". Most rows are {frequency} apart, but this time is not a whole number of steps from"
            f" the first, {anchors[series[row]]}. Correct it, or set data.frequency to move each"
            " row to the nearest step. If daylight saving time is the cause, set data.timezone.",
        )
    if frequency.unit == "us":  # The first row may itself be off the grid.
        phases = frequency.ticks(times) % frequency.count
        usual, half = _mode(phases), frequency.count // 2
        phase = usual if np.mean(phases == usual) > 0.5 else 0
        offsets = (phases[firsts] - phase + half) % frequency.count - half
        anchors = anchors - offsets.view("m8[us]")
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
    """Raises a `UserError` if too many rows repeat a time with different values.

    Rows that repeat both the time and all values are harmless, however many there are.
    """
    at = np.flatnonzero(repeats)
    at = at[~np.isclose(values[at], values[at + 1], rtol=0, atol=0, equal_nan=True).all(axis=1)]
    if len(at) > max(MOST_REPEATS * len(values), 4):
        rows.cells.fail(
            rows.config.time[0],
            order[at[0] + 1],
            f", the same step as {rows.cells.row_name(order[at[0]])}. In all, {len(at):,} rows"
            " repeat a step with other values. If a column identifies the series, name it in"
            " data.series_id. If one holds the time of day, name it and the date in data.time. If"
            " the rows are finer than data.frequency, average them first.",
        )


def _refuse_isolated(rows: ParsedTable, order: Indices, gaps: Indices, firsts: Indices) -> None:
    """Raises a `UserError` if up to three rows lie far from the rest of their series.

    The usual cause is a mistyped year, which would give every forecast the wrong date.
    """
    ends = np.append(firsts[1:], len(order))
    for at in np.flatnonzero(gaps > max(300 * DAY, 10 * _mode(gaps[gaps > 0]))):
        series = np.searchsorted(firsts, at, side="right") - 1
        before, after = at + 1 - firsts[series], ends[series] - at - 1
        if min(before, after) <= 3:
            rows.cells.fail(
                rows.config.time[0],
                order[at + 1 if after <= before else at],
                f", which is {gaps[at] // DAY:,} days from the rest of its series. Correct its"
                " year, or remove the row.",
            )


def _require_size(
    rows: ParsedTable, order: Indices, gaps: Indices, frequency: Frequency, steps: float
) -> None:
    """Raises a `UserError` that names the longest gap if the grid would be too large."""
    limit = min(MOST_STEPS, MOST_VALUES // rows.values.shape[1])
    limit = min(limit, max(_MOST_STEPS_PER_ROW * len(order), _SMALL_GRID))
    if steps > limit:
        rows.cells.fail(
            (rows.config.time or rows.config.targets)[0],
            order[gaps.argmax() + 1],
            f", after the longest gap. At a step of {frequency}, the {len(order):,} rows would make"
            f" a grid of {steps:,.0f}, and the limit is {limit:,}. Correct that time, check"
            " data.frequency, or give a part of the table.",
        )
