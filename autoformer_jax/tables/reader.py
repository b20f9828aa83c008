"""Reads a table as a `Panel`: puts its rows on an even grid of times, and says what it lacks."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import TypeVar, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from autoformer_jax.errors import UserError
from autoformer_jax.tables.aggregation import combined, in_steps, refuse_repeats, warn_of_overlap
from autoformer_jax.tables.alignment import ROWS_AT_ONCE, Alignment, aligned
from autoformer_jax.tables.config import IN_MEMORY, STANDARD_INPUT, TableConfig
from autoformer_jax.tables.files import TableLike, read_cells
from autoformer_jax.tables.frequency import DAY, RARE, Frequency
from autoformer_jax.tables.panel import Indices, Panel, instants_of
from autoformer_jax.tables.parsing import ParsedTable, discover_rows

_log = logging.getLogger(__name__)

C = TypeVar("C", bound=TableConfig)


def read_series(table: TableLike, config: C) -> tuple[C, Panel]:
    """Reads a table, detects its columns, and puts its rows on an evenly spaced grid.

    Args:
        table: A frame, a series or an array, or the path of a file.
        config: How the table is written, and the roles of its columns where they are known.

    Returns:
        ``config`` with the path and the detected columns filled in, and the series from
        ``config.since`` on.
    """
    path = os.fspath(table) if isinstance(table, str | os.PathLike) else IN_MEMORY
    if path not in (IN_MEMORY, *STANDARD_INPUT):
        path = str(Path(path).expanduser().resolve())
    rows = discover_rows(read_cells(table, config), dataclasses.replace(config, path=path))
    # Arrow keeps the memory that parsing has freed, and NumPy could not use it.
    pa.default_memory_pool().release_unused()
    config, panel = cast(C, rows.config), to_grid(rows)
    del rows
    pa.default_memory_pool().release_unused()
    if config.since is not None:
        panel = panel.since("data.since", config.since)
    frame = panel.frame
    if empty := frame.columns[frame.isna().all()].tolist():
        raise UserError(f"In {config.label}, column {empty[0]!r} has no values. Leave it out.")
    return config, panel


MOST_STEPS = 50_000_000
MOST_VALUES = 500_000_000
# A large grid with more steps than this for each row of the table points to a wrong time.
_MOST_STEPS_PER_ROW = 100
_SMALL_GRID = 1_000_000


def to_grid(rows: ParsedTable) -> Panel:
    """Sorts the rows, combines those that share a time, and adds a row for each absent step.

    With ``absent="zero"``, each series goes on to the last time that has any target's value.
    """
    zone, config = getattr(rows.times, "tz", None), rows.config
    warn_of_overlap(rows)
    rows = in_order(rows)
    refuse_repeats(rows, (np.diff(rows.series) == 0) & (rows.gaps() == 0))
    if rows.is_dated:
        _refuse_isolated(rows)
    rows, found = aligned(in_steps(rows))
    lengths = found.steps[np.append(rows.firsts[1:], 0) - 1] + 1
    zeroed = _steps_to_the_end(rows, found) if config.absent == "zero" else 0 * lengths
    lengths = np.maximum(lengths, zeroed)
    _require_size(rows, found.frequency, lengths.sum(dtype=float))
    strides = np.diff(found.steps)
    least_gap = int(strides.min(initial=MOST_STEPS, where=strides > 0)) % MOST_STEPS
    del strides

    borders = np.append(0, lengths.cumsum())
    positions, values = combined(rows, borders[rows.series] + found.steps)
    if absent := borders[-1] - len(positions):
        values, given = np.full((borders[-1], values.shape[1]), np.nan), values
        values[positions] = given
    is_as_given = len(values) == len(rows.times) and not (absent or found.is_off.any())
    names = [*config.targets, *config.past, *config.future]
    frame = pd.DataFrame(
        values, rows.times if is_as_given else _times(found, borders), names, copy=False
    )
    panel = Panel(
        frame=frame,
        borders=borders,
        ids=rows.ids,
        static=rows.static,
        frequency=found.frequency,
        zone=zone,
    )
    if absent and config.absent == "zero":
        panel, absent = _with_zeros(panel, positions, zeroed, len(config.targets)), 0
    report_gaps(panel, config, found.frequency, absent, _count_blank(rows))
    least_gap = 1 if config.absent == "zero" else max(least_gap, 1)
    return dataclasses.replace(panel, least_gap=least_gap)


def in_order(rows: ParsedTable) -> ParsedTable:
    """Returns the rows by series and time, in the time zone that the calendar features use."""
    if getattr(rows.times, "tz", None) and rows.config.timezone:
        local = pd.DatetimeIndex(rows.times).tz_convert(rows.config.timezone)
        rows = dataclasses.replace(rows, times=local)
    if (np.diff(rows.series) < 0).any():
        rows = rows.take(np.argsort(rows.series, kind="stable"))
    if (rows.gaps() < 0).any():
        _log.info("The rows were sorted by time.")
        rows = rows.take(np.lexsort((instants_of(rows.times), rows.series)))
    return rows


def _times(found: Alignment, borders: Indices) -> pd.Index:
    """Returns the time of every step of the grid."""
    parts = []
    for first in range(0, borders[-1], ROWS_AT_ONCE):
        rows = np.arange(first, min(first + ROWS_AT_ONCE, borders[-1]))
        series = np.searchsorted(borders, rows, side="right") - 1
        parts.append(found.frequency.shifted(found.anchors[series], rows - borders[series]))
    return parts[0].append(parts[1:])


def _steps_to_the_end(rows: ParsedTable, found: Alignment) -> Indices:
    """Counts the steps of each series in which the lack of a row means 0."""
    frequency, given = found.frequency, rows.has_target
    instants = instants_of(rows.times)
    last = rows.times[[int(np.where(given, instants, instants.min()).argmax())]]
    counts = (frequency.ticks(last) - frequency.ticks(found.anchors)) // frequency.count + 1
    _warn_of_silences(rows.series[given], (counts[rows.series] - 1 - found.steps)[given])
    return counts


def _warn_of_silences(series: Indices, ages: Indices) -> None:
    """Warns of zeros at the end that chance would hardly leave. ``ages`` count from the end."""
    gaps = np.diff(np.sort(pd.unique(ages)))
    if len(gaps) > 20 and (longest := gaps[:3].max()) > 3 * gaps[3:].max():
        _log.warning(
            f"Near the table's end, no series has a row for {longest - 1:,} steps, which count as"
            " 0. Check the last dates."
        )
    own = pd.Series(ages).groupby(series).agg(["min", "max", "size"])
    rate = own["size"] / (own["max"] - own["min"] + 1)
    if count := int(((own["size"] > 20) & (own["min"] * rate > 10)).sum()):
        _log.warning(
            f"{count:,} series that had regular rows have none lately, and count as 0 since. If"
            " their rows are only late, their forecasts are too low."
        )


def _with_zeros(panel: Panel, positions: Indices, counts: Indices, targets: int) -> Panel:
    """Gives the absent steps among each series' first ``counts`` zeros and the last covariates."""
    is_absent = np.arange(len(panel.frame)) < panel.by_row(panel.starts + counts)
    is_absent[positions] = False
    _log.info(f"{is_absent.sum():,} steps have no row, and count as 0.")
    return with_zeros_at(panel, is_absent, targets)


def with_zeros_at(panel: Panel, is_absent: np.ndarray, targets: int) -> Panel:
    """Gives the marked rows 0 for each of so many targets, and the last covariates before them."""
    values = panel.frame.to_numpy(copy=True)
    values[is_absent, :targets] = 0
    if values.shape[1] > targets:
        values[is_absent, targets:] = panel.filled[is_absent, targets:]
    return panel.with_values(values)


def _refuse_isolated(rows: ParsedTable) -> None:
    """Raises a `UserError` if up to three times lie far from the many others of the table.

    The usual cause is a mistyped year, which would give every forecast the wrong date.
    """
    instants = instants_of(rows.times)
    if len(distinct := np.sort(pd.unique(instants))) < 12:
        return
    gaps = np.diff(distinct)
    for at in np.flatnonzero(gaps > max(300 * DAY, 10 * np.percentile(gaps, 75))):
        before, after = at + 1, len(gaps) - at
        if min(before, after) <= 3:
            rows.fail(
                int((instants == distinct[at + 1 if after <= before else at]).argmax()),
                f", which is {gaps[at] // DAY:,} days from the rest of the table. Correct its"
                " year, or remove the row.",
            )


def _require_size(rows: ParsedTable, frequency: Frequency, steps: float) -> None:
    """Raises a `UserError` that names the longest gap if the grid would be too large."""
    count, limit = len(rows.times), min(MOST_STEPS, MOST_VALUES // rows.values.shape[1])
    if rows.config.absent != "zero":
        limit = min(limit, max(_MOST_STEPS_PER_ROW * count, _SMALL_GRID))
    if steps > limit:
        rows.fail(
            int(rows.gaps().argmax()) + 1,
            f", after the longest gap. At a step of {frequency}, the {count:,} rows would make a"
            f" grid of {steps:,.0f}, and the limit is {limit:,}. Correct that time, check"
            " data.frequency, give a part of the table, or stream it as a corpus.",
        )


ABSENT_ZERO = 'If a step with no row means 0, give absent="zero" (--data.absent=zero).'


def _count_blank(rows: ParsedTable) -> int:
    """Counts the empty cells, but not those beside the future covariates after a series' end."""
    is_blank, config = np.isnan(rows.values), rows.config
    if config.future and is_blank.any():
        has_target = pd.Series(rows.has_target[::-1])
        is_ahead = ~has_target.groupby(rows.series[::-1]).cummax().to_numpy()[::-1]
        is_blank[is_ahead, : -len(config.future)] = False
    return int(is_blank.sum())


def report_gaps(
    panel: Panel, config: TableConfig, frequency: Frequency, absent: int, blank: int
) -> None:
    """Warns of so many steps with no row, and so many cells with no value."""
    if not (absent or blank):
        return
    counts = {"Steps that have no row": absent, "Cells that have no value": blank}
    _log.warning(
        "".join(f"{what}: {count:,}. " for what, count in counts.items() if count)
        + "They count as missing values, which training and scores skip."
    )
    targets = panel.frame.to_numpy()[:, : len(config.targets)]
    if absent > 0.02 * len(targets) and _are_levels(panel, targets):
        if frequency.unit == "B":
            _log.info("If those days are a market's holidays, name it in data.holidays, as NYSE.")
        return
    if absent > 0.02 * len(targets) and np.mean(targets <= 0) < 0.01:
        _log.warning(
            f"{absent / len(targets):.0%} of the steps have no row, and hardly any row has a 0, so"
            f" forecasts are of the steps that have one. {ABSENT_ZERO}"
        )


def _are_levels(panel: Panel, targets: np.ndarray) -> bool:
    """Says whether most targets stay near their last value, as a price does, and so are never 0."""
    series = panel.by_row(np.arange(len(panel.starts)))
    values = pd.DataFrame(targets)
    changes = values.groupby(series).ffill().groupby(series).diff().where(values.notna())
    distances = values - values.groupby(series).transform("mean")
    change, distance = (x.abs().groupby(series).mean().to_numpy() for x in (changes, distances))
    return bool(np.mean(2 * change < distance) > 0.5)


def closed_weekdays(panel: Panel, observed: np.ndarray, lengths: Indices) -> np.ndarray:
    """Marks the ``[series, 7]`` days on which a series is empty, though it is full on the others.

    Only so many first rows of each series count.
    """
    counted = np.arange(len(observed)) < panel.by_row(panel.starts + lengths)
    weekdays = pd.DatetimeIndex(panel.frame.index).day_of_week.to_numpy()
    cells, size = panel.by_row(7 * np.arange(len(panel.starts))) + weekdays, 7 * len(panel.starts)
    steps, rows = (
        np.bincount(cells[x], minlength=size).reshape(-1, 7) for x in (counted, counted & observed)
    )
    is_closed = (rows <= RARE * steps) & (steps >= 4)
    is_full = rows.sum(axis=1) > 0.8 * steps.sum(axis=1, where=~is_closed)
    return np.asarray(is_closed & (is_full & (rows.sum(axis=1) > 20))[:, None])
