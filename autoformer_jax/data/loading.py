"""From a config to its data set."""

import dataclasses
from typing import get_args

import numpy as np

from autoformer_jax.batch import Marks
from autoformer_jax.data.benchmark_file import read_benchmark
from autoformer_jax.data.catalog import SOURCES, Benchmark
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.dataset import Dataset, make_dataset
from autoformer_jax.data.download import locate
from autoformer_jax.data.from_table import table_dataset
from autoformer_jax.data.splits import benchmark_counts, split
from autoformer_jax.data.static import StaticEncoding
from autoformer_jax.data.streams.opening import streamed_dataset
from autoformer_jax.errors import UserError, require_choice
from autoformer_jax.tables.config import IN_MEMORY
from autoformer_jax.tables.panel import Panel


def load_dataset(config: DataConfig, *, marks: Marks = "cycles") -> Dataset:
    """Reads, downloads or generates the data, and splits, scales and marks it.

    Args:
        config: The data and its sizes.
        marks: The ``marks`` of the model's config: harmonics of the calendar's ``cycles``, or their
            ``first_harmonics`` alone; the paper's ``features``, for the ``timeF`` embedding;
            ``indices``, for its two tables; or the length of a ``step``, for the pretrained model,
            whose targets are scaled but not centred. Those for the ``blend`` are too, and have the
            cycles, in long windows that may begin before their series.

    Returns:
        The data set, whose ``config`` spells out all that was chosen. That of a corpus holds only
        its validation and test windows, and streams the others through ``batches``.

    Example:
        >>> import autoformer_jax as af
        >>> dataset = af.data.load_dataset(af.DataConfig(rows=1000, context=48, horizon=12))
        >>> dataset.windows(dataset.splits.test[:5]).target.shape
        (5, 12, 1)
    """
    return load_encoded(config, marks, None)


def load_encoded(config: DataConfig, marks: Marks, static: StaticEncoding | None) -> Dataset:
    """Does what `load_dataset` does, with the static columns' encoding of a model, if given."""
    require_choice("marks", marks, get_args(Marks))
    if marks == "blend" and not config.path:
        raise UserError("The blend is for a table. Give data.path, or another model.")
    if config.corpus:
        return streamed_dataset(config, marks=marks, static=static)
    if config.path == IN_MEMORY:
        raise UserError(
            "This run was trained on a DataFrame, which it does not keep. Score it with a backtest."
        )
    if config.path:
        return table_dataset(config.path, config, marks=marks, static=static)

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
    return make_dataset(panel, config, marks, dataclasses.replace(splits, **ranges))  # type: ignore[arg-type]
