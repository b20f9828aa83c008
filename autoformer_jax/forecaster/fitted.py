"""All that training leaves a forecaster with, and how it meets a new table."""

import collections
import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.from_table import prepare
from autoformer_jax.data.scaling import Scaler
from autoformer_jax.data.splits import Splits
from autoformer_jax.errors import UserError
from autoformer_jax.forecaster.intervals import Calibration
from autoformer_jax.models import Model
from autoformer_jax.runs.config import Config
from autoformer_jax.tables.files import TableLike, read_cells
from autoformer_jax.tables.grid import Grid, to_grid
from autoformer_jax.tables.panel import Indices, Panel, folded
from autoformer_jax.tables.parsing import ParsedTable, read_rows

_log = logging.getLogger(__name__)

# How the training table was spelt. Another table may be spelt otherwise.
_SPELLING = ("separator", "decimal", "encoding", "date_format", "skip_rows")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Fitted:
    """A trained model with what it knows of its data.

    Attributes:
        config: With nothing left open.
        model: Takes and gives scaled values.
        keys: The series that it was trained on.
        scaler: Theirs.
        trained_until: The last instant of each that training or calibration used.
        zoned: Whether their times had a zone.
        calibration: Of the intervals.
        results: The scores of its run.
        refitted: Whether it was then trained again, on all rows.
    """

    config: Config
    model: Model
    keys: list[str]
    scaler: Scaler
    trained_until: Indices
    zoned: bool
    calibration: Calibration
    results: dict[str, Any]
    refitted: bool = False

    def read(
        self, table: TableLike, reading: Mapping[str, Any], *, name: str = "The table", **roles: Any
    ) -> ParsedTable:
        """Finds its columns in a table, which may be spelt as the training table was, or not.

        ``reading`` and ``roles`` replace settings of the data.
        """
        stored = dataclasses.replace(self.config.data, **reading, **roles)
        usual = {field: getattr(DataConfig, field) for field in _SPELLING if field not in reading}
        plain = dataclasses.replace(stored, **usual)
        try:
            rows = read_rows(read_cells(table, stored, name=name), stored)
        except UserError as error:
            if plain == stored:
                raise
            try:
                rows = read_rows(read_cells(table, plain, name=name), plain)
            except UserError:
                raise error from None
        if is_zoned(rows.times) != self.zoned:
            raise UserError(
                f"{rows.cells.source} has times {'without' if self.zoned else 'with'} a zone, and"
                f" the training table had them {'with' if self.zoned else 'without'} one. Write"
                " them alike: in pandas, .dt.tz_localize adds a zone or removes it."
            )
        return rows

    def grid(self, rows: ParsedTable) -> Grid:
        """Refuses rows at another frequency than its own."""
        grid = to_grid(rows)
        if grid.least_gap > 1:
            raise UserError(
                f"The rows of {rows.cells.source} are {grid.least_gap} steps of {grid.frequency}"
                f" apart. The forecaster needs one every {grid.frequency}."
            )
        return grid

    def positions(self, panel: Panel) -> Indices:
        """Of each series among its own, in any letter case that leaves no doubt. -1: it is new."""
        given, own = folded(panel.keys), folded(self.keys)
        here, there = collections.Counter(given), collections.Counter(own)
        alike = {key: i for i, key in enumerate(own) if here[key] == there[key] == 1}
        exact = {key: i for i, key in enumerate(self.keys)}
        return np.array(
            [exact.get(a, alike.get(b, -1)) for a, b in zip(panel.keys, given, strict=True)]
        )

    def dataset(self, panel: Panel, known_until: Indices, *, context: int | None = None) -> Dataset:
        """Scales as in training. A new series is scaled by its rows before ``known_until``."""
        positions = self.positions(panel)
        if (new := positions < 0).any():
            _log.info(
                f"{new.sum():,} series, the first of them {panel.keys[new.argmax()]!r}, were not in"
                " training. Each is scaled by its own history."
            )
        mean = np.where(new[:, None], np.nan, self.scaler.mean[positions])
        data = self.config.data
        return prepare(
            panel,
            dataclasses.replace(data, context=context or data.context),
            Splits(train=(), validation=(), test=(), ends=np.stack([known_until] * 3, axis=1)),
            marks=self.config.model.marks,
            scaler=Scaler(mean, self.scaler.deviation[positions]),
        )


def is_zoned(times: pd.Index) -> bool:
    return getattr(times, "tz", None) is not None
