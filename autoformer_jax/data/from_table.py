"""Makes a table ready for training: chooses what its config leaves open, and splits it."""

import dataclasses
import logging

import numpy as np
import pandas as pd

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.dataset import Dataset, assemble
from autoformer_jax.data.defaults import context_for, cycles_for, season_for
from autoformer_jax.data.marks import Marks, cycle_marks, harmonics_of, time_indices
from autoformer_jax.data.periods import sampled_columns, shared_periods
from autoformer_jax.data.scaling import Scaler
from autoformer_jax.data.splits import (
    TEST_FRACTION,
    VALIDATION_FRACTION,
    Splits,
    at_most,
    training_share,
)
from autoformer_jax.data.transforms import Transform
from autoformer_jax.errors import UserError
from autoformer_jax.tables.files import TableLike
from autoformer_jax.tables.frequency import DAY, Frequency
from autoformer_jax.tables.panel import Indices, Panel
from autoformer_jax.tables.reader import read_series

_log = logging.getLogger(__name__)

# Beyond these, a seeded sample of the windows stands for all.
MOST_VALIDATION_WINDOWS = 4096
MOST_TEST_WINDOWS = 100_000
# Enough for any period that a context can hold.
_ROWS_FOR_PERIODS = 50_000


def table_dataset(table: TableLike, config: DataConfig, *, marks: Marks = "cycles") -> Dataset:
    """Reads ``table``, and says what it chose."""
    config, grid = read_series(table, config)
    panel, frequency, horizon = grid.panel, grid.frequency, config.horizon or 1
    sizes = _split_sizes(panel.count_by_series(observed_rows(panel, config)), config)
    typical = int(np.median(sizes[:, 0]))
    periods = [] if config.season and config.context else _periods(panel, config, sizes)
    season = config.season or season_for(frequency, periods, typical)
    config = dataclasses.replace(
        config,
        frequency=str(frequency),
        season=season,
        context=config.context or context_for(frequency, periods, season, horizon, typical),
        calendar=cycles_for(frequency, typical) if config.calendar is None else config.calendar,
    )
    dataset = prepare(panel, config, _split(panel, config, sizes), marks=marks)
    _say_choices(dataset)
    return dataset


def prepare(
    panel: Panel, config: DataConfig, splits: Splits, *, marks: Marks, scaler: Scaler | None = None
) -> Dataset:
    """`assemble`, for a table whose ``config`` leaves nothing open."""
    times, cycles, indices = panel.frame.index, config.calendar or (), marks == "indices"
    if not isinstance(times, pd.DatetimeIndex) and (indices or cycles):
        raise UserError(
            "The table has no dates, which data.calendar and the learned and fixed embeddings need."
        )
    if indices and config.future:
        raise UserError("data.future needs model.embedding=cycles: tables take only calendars.")
    length = Frequency.parse(config.frequency or "1").length or DAY
    if indices:
        calendar = time_indices(pd.DatetimeIndex(times), "minute" if length < DAY / 24 else "hour")
    else:
        harmonics = harmonics_of(cycles, length) if marks == "cycles" else [1] * len(cycles)
        calendar = cycle_marks(times, cycles, harmonics)
    targets = tuple(range(len(config.targets)))
    return assemble(panel, config, targets=targets, calendar=calendar, splits=splits, scaler=scaler)


def observed_rows(panel: Panel, config: DataConfig) -> Indices:
    """1 for each row that has a target's value, else 0."""
    return np.asarray(panel.frame.iloc[:, : len(config.targets)].notna().any(axis=1), np.int64)


def rows_needed(config: DataConfig) -> int:
    """Before an origin."""
    return (config.context or 1) + Transform(config.transforms).differences


def origins_between(panel: Panel, config: DataConfig, firsts: Indices, ends: Indices) -> Indices:
    """Those whose horizon is within each series' ``first..end``, with a value on either side."""
    horizon, needed = config.horizon or 1, rows_needed(config)
    rows = np.arange(len(panel.frame))
    rows = rows[
        (rows >= panel.by_row(np.maximum(firsts, panel.starts + needed)))
        & (rows <= panel.by_row(ends - horizon))
    ]
    counts = np.append(0, observed_rows(panel, config).cumsum())
    return rows[(counts[rows] > counts[rows - needed]) & (counts[rows + horizon] > counts[rows])]


def _split_sizes(rows: Indices, config: DataConfig) -> Indices:
    """``[series, 3]`` counts of observed rows. A standard share grows to hold one horizon."""
    training_share(config.validation_fraction, config.test_fraction)
    validation, test = (
        (rows * (named or standard)).astype(int).clip(0 if named else config.horizon or 1)
        for named, standard in (
            (config.validation_fraction, VALIDATION_FRACTION),
            (config.test_fraction, TEST_FRACTION),
        )
    )
    return np.stack([rows - validation - test, validation, test], axis=1)


def _ends(panel: Panel, config: DataConfig, sizes: Indices) -> Indices:
    """The rows before which each series' splits of those sizes end."""
    counts = np.append(0, observed_rows(panel, config).cumsum())
    ends = np.searchsorted(counts, counts[panel.starts][:, None] + sizes.cumsum(axis=1))
    return np.asarray(np.maximum(ends, panel.starts[:, None]))


def _periods(panel: Panel, config: DataConfig, sizes: Indices) -> list[float]:
    """Of the training rows alone."""
    targets = tuple(range(len(config.targets)))
    columns = sampled_columns(panel, targets, _ends(panel, config, sizes)[:, 0])
    recent = {name: series.iloc[-_ROWS_FOR_PERIODS:] for name, series in columns.items()}
    return list(shared_periods(recent)["period"])


def _split(panel: Panel, config: DataConfig, sizes: Indices) -> Splits:
    """By observed rows, so that no gap swallows a split."""
    horizon, totals = config.horizon or 1, sizes.sum(axis=1)
    needed = np.array([rows_needed(config) + horizon, horizon, horizon])
    short = sizes[:, 0] < needed[0]
    # A short series is all training rows: a scaler from a few of them would be no use.
    kept = np.where(short[:, None], totals[:, None] * np.array([1, 0, 0]), sizes)
    ends = _ends(panel, config, kept)
    firsts = np.column_stack([panel.starts, ends[:, :2]])
    train, validation, test = (
        origins_between(panel, config, firsts[:, i], ends[:, i]) for i in range(3)
    )
    if not (len(train) and len(validation) and len(test)):
        lengths = np.unique(np.geomspace(1, 1e9, 50_000).astype(int))
        enough = lengths[(_split_sizes(lengths, config) >= needed).all(axis=1)]
        raise UserError(
            f"A window of context {config.context:,} and horizon {horizon:,} in each of the three"
            f" splits takes {enough.min(initial=10**9):,} rows with values, and"
            f" {panel.describe(int(totals.argmax()))} has {totals.max():,}. Shorten data.horizon or"
            " data.context, or change data.validation_fraction or data.test_fraction."
        )
    if short.any():
        _log.warning(
            f"{short.sum():,} series, the first of them {panel.keys[short.argmax()]!r}, are too"
            " short to be split, and are not scored."
        )
    return Splits(
        train=train,
        validation=at_most(validation, MOST_VALIDATION_WINDOWS),
        test=at_most(test, MOST_TEST_WINDOWS),
        ends=ends,
    )


def _say_choices(dataset: Dataset) -> None:
    config, panel, ends = dataset.config, dataset.panel, dataset.splits.ends

    def listed(names: tuple[str, ...]) -> str:
        more = f" and {len(names) - 20:,} more" * (len(names) > 20)
        return (", ".join(map(repr, names[:20])) + more) or "none"

    time = f"Time: {listed(config.time)}" if config.time else "No time column: rows are counted"
    clock = f", on the clock of {config.timezone}" * bool(config.timezone)
    series = f" Series: {len(ends):,}, by {config.series_id!r}." * bool(config.series_id)
    _log.info(f"{time}, at a step of {config.frequency}{clock}.{series}")
    _log.info(
        f"Targets: {listed(config.targets)}. Past covariates: {listed(config.past)}. Future"
        f" covariates: {listed(config.future)}."
    )
    _log.info(
        f"Context: {config.context:,} steps. Season: {config.season:,}. Calendar marks:"
        f" {', '.join(config.calendar or ['none'])}."
    )
    targets = panel.frame[list(config.targets)]
    for name in targets.columns[targets.min() == targets.max()]:
        _log.warning(f"{name!r} is constant, so there is nothing to learn of it.")
    sizes = np.diff(ends, prepend=panel.starts[:, None]).sum(axis=0)
    until = [f" (to {time})" * (len(ends) == 1) for time in panel.frame.index[ends[0] - 1]]
    names = ("training", "validation", "the test")
    parts = [
        f"{size:,} for {name}{end}" for size, name, end in zip(sizes, names, until, strict=True)
    ]
    _log.info(f"Rows{', split within each series' * (len(ends) > 1)}: {', '.join(parts)}.")
