"""From a config to its data set."""

import dataclasses

import numpy as np

from autoformer_jax.batch import Marks, Needs
from autoformer_jax.data.benchmark_file import read_benchmark
from autoformer_jax.data.catalog import SOURCES, Benchmark
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.dataset import Dataset, make_dataset
from autoformer_jax.data.download import locate
from autoformer_jax.data.from_table import table_dataset
from autoformer_jax.data.splits import benchmark_counts, split
from autoformer_jax.data.static import StaticEncoding
from autoformer_jax.data.streams.opening import streamed_dataset
from autoformer_jax.errors import UserError
from autoformer_jax.tables.config import IN_MEMORY
from autoformer_jax.tables.files import TableLike
from autoformer_jax.tables.panel import Panel


def load_dataset(config: DataConfig, *, marks: Marks | Needs = "cycles") -> Dataset:
    """Reads, downloads or generates the data, and splits, scales and marks it.

    Args:
        config: The data and its sizes.
        marks: The ``marks`` of the model's config, or just a kind of marks, as in `models.Needs`.

    Returns:
        The data set, whose ``config`` spells out all that was chosen. That of a corpus holds only
        its validation and test windows, and streams the others through ``batches``.

    Example:
        >>> import autoformer_jax as af
        >>> dataset = af.data.load_dataset(af.DataConfig(rows=1000, context=48, horizon=12))
        >>> dataset.windows(dataset.splits.test[:5]).target.shape
        (5, 12, 1)
    """
    if marks == "step":
        raise UserError("For a model that takes steps as marks, give marks=config.model.marks.")
    return load_encoded(config, marks if isinstance(marks, Needs) else Needs(marks=marks), None)


def load_encoded(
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
