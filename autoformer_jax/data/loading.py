"""From a config to its data set. For a table, it chooses what the config leaves open."""

import dataclasses
import logging

import numpy as np
import pandas as pd

from autoformer_jax.batch import RECENT_ROWS, Marks, Needs
from autoformer_jax.data.benchmarks import SOURCES, Benchmark, locate, read_benchmark
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.dataset import Dataset, make_dataset
from autoformer_jax.data.defaults import context_for, cycles_for, long_context_for, season_for
from autoformer_jax.data.holiday_columns import with_found_dating, with_holidays
from autoformer_jax.data.periods import sampled_columns, shared_periods
from autoformer_jax.data.scaling import StaticEncoding
from autoformer_jax.data.screening import screened
from autoformer_jax.data.splits import (
    at_most,
    benchmark_counts,
    least_scored,
    observed_rows,
    split,
    split_ends,
    table_counts,
)
from autoformer_jax.data.streams.dataset import streamed_dataset
from autoformer_jax.errors import UserError
from autoformer_jax.tables.config import IN_MEMORY
from autoformer_jax.tables.files import TableLike
from autoformer_jax.tables.panel import Indices, Panel
from autoformer_jax.tables.reader import read_series

_log = logging.getLogger(__name__)

# Beyond these, a seeded sample of the windows stands for all.
MOST_VALIDATION_WINDOWS = 4096
MOST_TEST_WINDOWS = 100_000
# Long windows are scored until they cost so many rows in all. Each costs so many beside its own.
_MOST_SCORED_ROWS, _ROWS_OF_OVERHEAD = 1_500_000, 1500
# Enough for any period that a context can hold.
_ROWS_FOR_PERIODS = 50_000


def table_dataset(
    table: TableLike, config: DataConfig, needs: Needs, static: StaticEncoding | None = None
) -> Dataset:
    """Reads ``table``, chooses what ``config`` leaves open, and says what it chose.

    ``static`` is the encoding that a model's starting weights were trained with.
    """
    config, given = read_series(table, config)
    config = with_found_dating(config, given)
    given = with_holidays(given, config)
    panel, counts = screened(given, config), _counts(given, config)
    config = with_choices(config, panel, needs)
    splits = split(given, config, counts, least_scored(needs))
    most = [most_scored(config, needs, x) for x in (MOST_VALIDATION_WINDOWS, MOST_TEST_WINDOWS)]
    splits = dataclasses.replace(
        splits,
        validation=at_most(np.asarray(splits.validation), most[0]),
        test=at_most(np.asarray(splits.test), most[1]),
    )
    dataset = make_dataset(panel, config, needs, splits, static)
    _say_choices(dataset)
    return dataset if panel is given else dataclasses.replace(dataset, given=given)


def with_choices(config: DataConfig, panel: Panel, needs: Needs) -> DataConfig:
    """Returns the config with the season, the context and the calendar that its rows suggest."""
    typical, frequency = int(np.median(_counts(panel, config)[:, 0])), panel.frequency
    longest = np.diff(panel.borders).max()
    usual = long_context_for(longest, frequency, needs.most_history) if needs.least_history else 0
    context = config.context or usual
    is_known = config.season and context
    periods = [] if is_known else list(training_periods(panel, config)["period"])
    season = config.season or season_for(frequency, periods, typical)
    return dataclasses.replace(
        config,
        frequency=str(frequency),
        season=season,
        context=int(context) or context_for(frequency, periods, season, config.reach, typical),
        calendar=cycles_for(frequency, typical) if config.calendar is None else config.calendar,
    )


def _counts(panel: Panel, config: DataConfig) -> Indices:
    return table_counts(panel.count_by_series(observed_rows(panel, config)), config)


def most_scored(config: DataConfig, needs: Needs, most: int) -> int:
    """Returns how many windows to score, up to ``most``: fewer if they are long, and so slow."""
    if not needs.least_history:
        return most
    return min(max(_MOST_SCORED_ROWS // window_cost(config), 4), most)


def window_cost(config: DataConfig) -> int:
    """Returns the pretrained model's time for one window, in that for a row of one series."""
    rows = min(config.sizes.context, RECENT_ROWS) + _ROWS_OF_OVERHEAD
    return rows * len(config.targets) * (2 if config.past or config.known_ahead else 1)


def training_periods(panel: Panel, config: DataConfig) -> pd.DataFrame:
    """Returns the periods of the training rows, strongest first."""
    targets, counts = tuple(range(len(config.targets))), _counts(panel, config)
    columns = sampled_columns(panel, targets, split_ends(panel, config, counts)[:, 0])
    recent = {name: series.iloc[-_ROWS_FOR_PERIODS:] for name, series in columns.items()}
    return shared_periods(recent)


def _say_choices(dataset: Dataset) -> None:
    config, panel, ends = dataset.config, dataset.panel, dataset.splits.ends

    def listed(names: tuple[str, ...]) -> str:
        more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
        return (", ".join(map(repr, names[:20])) + more) or "none"

    time = f"Time: {listed(config.time)}" if config.time else "No time column: rows are counted"
    clock = f", on the clock of {config.timezone}" if config.timezone else ""
    series = f" Series: {len(ends):,}, by {listed(config.id_columns)}." if config.series_id else ""
    _log.info(f"{time}, at a step of {config.frequency}{clock}.{series}")
    _log.info(
        f"Targets: {listed(config.targets)}. Past covariates: {listed(config.past)}. Future"
        f" covariates: {listed(config.known_ahead)}."
    )
    if config.holidays and config.timezone == "UTC":
        _log.warning("Holidays begin at midnight in UTC. data.timezone gives them the local clock.")
    if config.static:
        _log.info(f"Static: {listed(config.static)}. Categorical: {listed(config.categorical)}.")
    _log.info(
        f"Context: {config.context:,} steps. Season: {config.season:,}. Calendar marks:"
        f" {', '.join(config.calendar or ['none'])}."
    )
    targets = panel.frame[list(config.targets)]
    for name in targets.columns[targets.min() == targets.max()]:
        _log.warning(f"{name!r} is constant, so there is nothing to learn of it.")
    if config.series_id and (covariates := [*config.past, *config.future]):
        values = panel.frame[covariates].to_numpy()
        low, high = (extreme.reduceat(values, panel.starts) for extreme in (np.fmin, np.fmax))
        for name in np.array(covariates)[~(low < high).any(axis=0)].tolist():
            _log.warning(f"{name!r} never changes within a series. Name it in data.static instead.")
    least, most = config.limits
    for name in targets.columns[(targets.min() < least) | (targets.max() > most)]:
        _log.warning(f"{name!r} has values outside data.bounds, where no forecast will be.")
    sizes = np.diff(ends, prepend=panel.starts[:, None]).sum(axis=0)
    until = [f" (to {time})" if len(ends) == 1 else "" for time in panel.frame.index[ends[0] - 1]]
    names = ("training", "validation", "the test")
    parts = [
        f"{size:,} for {name}{end}" for size, name, end in zip(sizes, names, until, strict=True)
    ]
    _log.info(f"Rows{' of all series' if len(ends) > 1 else ''}: {', '.join(parts)}.")


def load_dataset(config: DataConfig, *, marks: Marks | Needs = "cycles") -> Dataset:
    """Reads, downloads or generates the data, then splits it, scales it and adds its marks.

    Marks are the features that are known in advance: calendar features and future covariates.

    Args:
        config: The data and the sizes of its windows.
        marks: The kind of calendar features, as in `models.Needs`. To prepare the data for a
            particular model, give ``model_config.marks``.

    Returns:
        The data set. Its ``config`` includes the settings that were chosen automatically. For a
        corpus, only the validation and test windows are in memory, and ``batches`` streams the
        training windows.

    Example:
        >>> import autoformer_jax as af
        >>> dataset = af.data.load_dataset(af.DataConfig(rows=1000, context=48, horizon=12))
        >>> dataset.windows(dataset.splits.test[:5]).target.shape
        (5, 12, 1)
    """
    if marks == "step":
        raise UserError("For a model that takes steps as marks, give marks=config.model.marks.")
    return load_for_model(config, marks if isinstance(marks, Needs) else Needs(marks=marks), None)


def load_for_model(
    config: DataConfig, needs: Needs, static: StaticEncoding | None, table: TableLike | None = None
) -> Dataset:
    """Does what `load_dataset` does, with a model's encoding of static columns, if given.

    A ``table`` is read in place of the config's path.
    """
    if config.corpus:
        return streamed_dataset(config, needs, static)
    if table is not None:
        return table_dataset(table, config, needs, static)
    if config.path == IN_MEMORY:
        raise UserError(
            "This run was trained on a DataFrame, which it does not keep. Score it with a backtest."
        )
    if config.path:
        return table_dataset(config.path, config, needs, static)

    config, source = config.with_standards(), SOURCES[config.name]
    if isinstance(source, Benchmark):
        table = read_benchmark(locate(source), source)
    else:
        table = source.generate(config.rows or source.rows, config.seed)
    panel = Panel(frame=table, borders=np.array([0, len(table)]))
    splits = split(panel, config, benchmark_counts(len(table), config, source.borders))
    if config.season > splits.ends[0, 0]:
        raise UserError(
            f"data.season is {config.season:,}, and only {splits.ends[0, 0]:,} rows come before the"
            " first forecast that is scored. Give a shorter data.season."
        )
    # With no gaps, the origins of each split are a range.
    origins = {name: getattr(splits, name) for name in ("train", "validation", "test")}
    ranges = {name: range(rows[0], rows[-1] + 1) for name, rows in origins.items()}
    return make_dataset(panel, config, needs, dataclasses.replace(splits, **ranges))  # type: ignore[arg-type]
