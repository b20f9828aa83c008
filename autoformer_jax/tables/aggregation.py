"""Rows that share a step, such as a day's receipts: they are combined as asked, or refused."""

import dataclasses
import logging

import numpy as np
import pandas as pd

from autoformer_jax.tables.alignment import Alignment
from autoformer_jax.tables.frequency import DAY, YEAR, Frequency
from autoformer_jax.tables.panel import Indices, instants_of
from autoformer_jax.tables.parsing import ParsedTable

_log = logging.getLogger(__name__)

# Repeated rows are taken for copies if chance would make their values equal less often than this.
_CHANCE = 0.05
# Equal receipts come at one time. Copies of so many times in a row point to an overlap.
_OVERLAP = 5
# Steps are counted from a Monday that is 1 January.
_FIRST_DAY = pd.Timestamp("2001-01-01")


def in_steps(rows: ParsedTable) -> ParsedTable:
    """Dates each of the sorted rows by the step that it lies in, if they are to be aggregated.

    Rows that lie on a grid keep their times. So do readings that are about one step apart, since
    one that is a second early belongs to the nearest step.
    """
    config = rows.config
    if not (config.aggregate and config.frequency):
        return rows
    frequency, gaps = Frequency.parse(config.frequency), rows.gaps()
    if bool(frequency.unit) != rows.is_dated or not gaps.any():
        return rows
    grids = (Alignment.of(rows, x, rows.times[rows.firsts]) for x in frequency.on_each_clock())
    are_readings = np.median(gaps[gaps > 0]) > (frequency.resolution or frequency.count) / 2
    is_sum = config.aggregate == "sum" and bool(config.targets)
    if (are_readings and not is_sum) or not all(x.is_off.any() for x in grids):
        return rows
    if is_sum:
        rows = _without_partial_steps(rows, frequency)
    return dataclasses.replace(rows, times=step_dates(rows.times, frequency))


def step_dates(times: pd.Index, frequency: Frequency) -> pd.Index:
    """Returns the start of the step that each time lies in, or for ``ME`` and its like the end."""
    if not isinstance(times, pd.DatetimeIndex):
        zeros = 0 * times
        return frequency.shifted(zeros, frequency.ticks(times) // frequency.count)
    first = pd.DatetimeIndex([_FIRST_DAY])
    steps = (frequency.ticks(times.tz_localize(None)) - frequency.ticks(first)) // frequency.count
    if frequency.unit.endswith("E"):
        first += pd.DateOffset(months=frequency.count - 1)
    local = pd.DatetimeIndex(frequency.shifted(first.repeat(len(times)), steps))
    # An hour that a clock change repeats is two steps.
    earlier, later = (
        local.tz_localize(times.tz, np.full(len(local), is_summer), "shift_forward")
        for is_summer in (True, False)
    )
    return later.where(later <= times, earlier)


def _without_partial_steps(rows: ParsedTable, frequency: Frequency) -> ParsedTable:
    """Leaves out the table's first and last steps if it covers only a part of them.

    That is so where the last step's rows end sooner than any other's, or the first's begin later.
    """
    has_target = rows.has_target
    from_starts = dataclasses.replace(frequency, unit=frequency.unit.replace("ME", "MS"))
    starts = step_dates(rows.times, from_starts)
    steps = rows.times[has_target].to_series().groupby(starts[has_target]).agg(["min", "max"])
    if len(steps) < 3:
        return rows
    late = instants_of(pd.Index(steps["min"])) - instants_of(steps.index)
    ends = from_starts.shifted(steps.index, np.ones(len(steps), np.int64))
    early = instants_of(ends) - instants_of(pd.Index(steps["max"]))
    partial = steps.index[[0, -1]][[late[0] > late[1:].max(), early[-1] > early[:-1].max()]]
    for date in partial:
        _log.warning(f"The rows cover only a part of the step from {date}, so its sum is left out.")
    is_partial = has_target & starts.isin(partial)
    return rows.take(np.flatnonzero(~is_partial))


def combined(rows: ParsedTable, positions: Indices) -> tuple[Indices, np.ndarray]:
    """Returns the distinct positions on the grid, and one row of values for each.

    A sum is for the targets. Covariates, such as a price, are then averaged.
    """
    repeats, config = np.diff(positions) == 0, rows.config
    if not repeats.any():
        return positions, rows.values
    refuse_repeats(rows, repeats)
    groups = pd.DataFrame(rows.values).groupby(positions)
    values = groups.last() if config.aggregate == "last" else groups.mean()
    if config.aggregate == "sum":
        targets = list(range(len(config.targets)))
        values[targets] = groups[targets].sum(min_count=1)
    found = (
        f"{repeats.sum():,} rows repeat a time, the first of them {rows.times[repeats.argmax()]}"
    )
    if config.aggregate:
        _log.info(f"{found}. Each step gets the {config.aggregate} of its rows.")
    else:
        _log.warning(f"{found}, as copies or at a clock change. Each of those times counts once.")
    return values.index.to_numpy(), values.to_numpy()


def warn_of_overlap(rows: ParsedTable) -> None:
    """Names a stretch of the file that copies an earlier one, since a sum counts both."""
    if rows.config.aggregate != "sum":
        return
    frame = pd.DataFrame(rows.values).assign(series=rows.series, time=instants_of(rows.times))
    is_copy = frame.duplicated()
    times = frame["time"][is_copy].groupby((~is_copy).cumsum()[is_copy])
    if (counts := times.nunique()).max() >= _OVERLAP:
        own = times.get_group(counts.idxmax()).index
        _log.warning(
            f"The {len(own):,} rows from {rows.row_name(own[0])} on are copies of earlier ones, and"
            " the sum counts both. If two exports overlap, remove the copies."
        )


def refuse_repeats(rows: ParsedTable, repeats: np.ndarray) -> None:
    """Refuses rows that share a step with the next, if a sum may be meant and nothing says so."""
    at = np.flatnonzero(repeats)
    if rows.config.aggregate or not len(at):
        return
    values = rows.values
    is_same = np.asarray(
        np.isclose(values[:-1], values[1:], rtol=0, atol=0, equal_nan=True).all(axis=1)
    )
    if rows.config.absent != "zero":  # With it, each row is an event, such as a sale.
        at = at[~_at_clock_changes(rows, at)]
        # Receipts of one unit each are equal too, but then so are the rows of different steps.
        is_equal = np.diff(values[:, : len(rows.config.targets)], axis=0)[~repeats] == 0
        chance = is_equal.all(axis=1).mean() if len(is_equal) else 1
        if not len(at) or (is_same[at].all() and chance ** len(at) < _CHANCE):
            return
    first = at[is_same[at].argmin()]
    rows.fail(
        first + 1,
        f", the same step as {rows.row_name(first)}. To combine such rows, set data.aggregate to"
        " sum (as for receipts), mean or last, and data.frequency to a step such as D. If columns"
        " identify the series, name them all in data.series_id. If one holds the hour or the"
        " period, name the date and it in data.time.",
    )


def _at_clock_changes(rows: ParsedTable, at: Indices) -> np.ndarray:
    """Marks the repeats that local times without a zone have: early on one Sunday a year."""
    times, gaps = rows.times[at], rows.gaps()
    if not isinstance(times, pd.DatetimeIndex) or times.tz or not (gaps % DAY).any():
        return np.zeros(len(at), bool)
    is_night = (times.day_of_week == 6) & (times.hour < 4)
    days = np.unique(instants_of(times[is_night].normalize()))
    return np.asarray(is_night & (np.diff(days) > YEAR / 2).all())
