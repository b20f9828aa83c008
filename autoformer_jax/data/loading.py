"""From a config to its data set."""

from typing import get_args

import numpy as np
import pandas as pd

from autoformer_jax.data.benchmark_file import read_benchmark
from autoformer_jax.data.catalog import SOURCES, Benchmark
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.dataset import Dataset, assemble
from autoformer_jax.data.download import locate
from autoformer_jax.data.from_table import table_dataset
from autoformer_jax.data.marks import Marks, cycle_marks, harmonics_of, time_features, time_indices
from autoformer_jax.data.splits import split_at, split_by_fractions
from autoformer_jax.errors import UserError, require_choice
from autoformer_jax.tables.cells import find_columns
from autoformer_jax.tables.config import IN_MEMORY
from autoformer_jax.tables.panel import Panel, instants_of


def load_dataset(config: DataConfig, *, marks: Marks = "cycles") -> Dataset:
    """Reads, downloads or generates the data, and splits, scales and marks it.

    Args:
        config: The data and its sizes.
        marks: The ``marks`` of the model's config: ``cycles``, or ``features`` for the ``timeF``
            embedding, or ``indices`` for the other two.
    """
    require_choice("marks", marks, get_args(Marks))
    if config.path == IN_MEMORY:
        raise UserError(
            "This run was trained on a DataFrame, which it does not keep. Score it with a backtest."
        )
    if config.path:
        return table_dataset(config.path, config, marks=marks)

    config, source = config.with_standards(), SOURCES[config.name]
    if isinstance(source, Benchmark):
        table = read_benchmark(locate(source), source)
    else:
        table = source.generate(config.rows or source.rows, config.seed)
    sizes = len(table), config.context or source.context, config.horizon or source.horizon
    fractions = config.validation_fraction, config.test_fraction
    if source.borders and fractions == (None, None):
        splits = split_at(source.borders, *sizes)
    else:
        splits = split_by_fractions(*fractions, *sizes)
    if config.season > splits.ends[0, 0]:
        raise UserError(
            f"data.season is {config.season:,}, and only {splits.ends[0, 0]:,} rows come before the"
            " first forecast that is scored. Give a shorter data.season."
        )
    columns = list(table.columns)
    targets = find_columns("data.targets", config.targets, columns) or columns
    times, cycles = pd.DatetimeIndex(table.index), config.calendar or ()
    if marks == "cycles":
        step = float(np.median(np.diff(instants_of(times))))
        calendar = cycle_marks(times, cycles, harmonics_of(cycles, step))
    else:
        calendar = (time_features if marks == "features" else time_indices)(
            times, source.resolution
        )
    return assemble(
        Panel(frame=table, borders=np.array([0, len(table)])),
        config,
        targets=tuple(map(columns.index, targets)),
        calendar=calendar,
        splits=splits,
    )
