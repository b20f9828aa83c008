"""A data set made ready for a model: split, scaled, marked and on the device."""

import dataclasses
import hashlib
from typing import Literal

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.typing import ArrayLike

from autoformer_jax.data.benchmark_file import read_benchmark
from autoformer_jax.data.catalog import SOURCES, Benchmark
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.download import locate
from autoformer_jax.data.marks import time_features, time_indices
from autoformer_jax.data.scaling import Scaler
from autoformer_jax.data.splits import Splits, split_at, split_by_fractions
from autoformer_jax.data.windows import Batch, Series, Shapes, cut_windows
from autoformer_jax.errors import UserError, require_choice


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Dataset:
    """One table under the standard protocol.

    Attributes:
        table: The rows in original units, indexed by time.
        series: The scaled values and the marks, on the device.
        shapes: The sizes to build a model with.
        splits: The origins of the ``train``, ``validation`` and ``test`` windows.
        scaler: Fitted to the training rows.
        season: The period of the seasonal naive forecast.
    """

    table: pd.DataFrame
    series: Series
    shapes: Shapes
    splits: Splits
    scaler: Scaler
    season: int

    @property
    def target_names(self) -> list[str]:
        """The columns that are forecast, in the forecast's order."""
        return [self.table.columns[target] for target in self.shapes.targets]

    @property
    def target_scaler(self) -> Scaler:
        """The scaler whose ``unscale`` brings a forecast to original units."""
        return self.scaler.select(self.shapes.targets)

    def windows(self, origins: ArrayLike | range | list[int]) -> Batch:
        """The windows whose forecasts start at these rows. Under jit, use `cut_windows`."""
        rows = np.asarray(origins)
        first, last = self.shapes.context, len(self.table) - self.shapes.horizon
        if (outside := rows[(rows < first) | (rows > last)]).size:
            raise UserError(f"No whole window has origin {outside[0]}. Keep to {first}..{last}.")
        return cut_windows(self.series, jnp.asarray(rows, jnp.int32), self.shapes)

    def fingerprint(self) -> str:
        """A hash of the times and values, at a precision that no parser's last bit disturbs."""
        seconds = self.table.index.to_numpy().astype("datetime64[s]").astype("<i8")
        values = self.table.to_numpy().astype("<f4")
        return hashlib.sha256(seconds.tobytes() + values.tobytes()).hexdigest()


def load_dataset(
    config: DataConfig, *, marks: Literal["features", "indices"] = "features"
) -> Dataset:
    """Reads, downloads or generates a data set, and applies the protocol.

    Args:
        config: The data set and its sizes.
        marks: ``features`` for the ``timeF`` embedding, ``indices`` for the other two.
    """
    require_choice("marks", marks, ("features", "indices"))
    source = SOURCES[config.name]
    if isinstance(source, Benchmark):
        table = read_benchmark(locate(source), source)
    else:
        table = source.generate(config.rows or source.rows, config.seed)
    context, horizon = config.context or source.context, config.horizon or source.horizon

    fractions = config.validation_fraction, config.test_fraction
    if source.borders and fractions == (None, None):
        splits = split_at(source.borders, len(table), context, horizon)
    else:
        splits = split_by_fractions(*fractions, len(table), context, horizon)
    season = config.season or source.season
    if season > splits.training_rows:
        raise UserError(
            f"data.season is {season:,}, and only {splits.training_rows:,} rows come before the"
            " first forecast that is scored. Give a shorter data.season."
        )

    values = table.to_numpy()
    scaler = Scaler.fit(values[: splits.training_rows])
    calendar = time_features if marks == "features" else time_indices
    series = Series(
        values=jnp.asarray(scaler.scale(values), jnp.float32),
        marks=jnp.asarray(calendar(pd.DatetimeIndex(table.index), source.resolution)),
    )
    shapes = Shapes(
        context=context,
        horizon=horizon,
        channels=values.shape[1],
        marks=series.marks.shape[1],
        targets=_positions(config.targets, list(table.columns)),
    )
    return Dataset(
        table=table, series=series, shapes=shapes, splits=splits, scaler=scaler, season=season
    )


def _positions(targets: tuple[str, ...], columns: list[str]) -> tuple[int, ...]:
    """Finds columns by name in any letter case. ``"a,b"`` is two, unless a column has that name."""
    spellings = {column.casefold(): column for column in columns}
    positions = []
    for target in targets:
        for part in [target] if target.casefold() in spellings else target.split(","):
            name = part if part in columns else spellings.get(part.strip().casefold(), part)
            require_choice("data.targets", name, columns)
            if columns.index(name) in positions:
                raise UserError(f"data.targets names {name!r} twice. Give each column once.")
            positions.append(columns.index(name))
    return tuple(positions)
