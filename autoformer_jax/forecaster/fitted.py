"""All that training leaves a forecaster with, and how it meets a new table."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import pandas as pd

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.preprocessor import Preprocessor
from autoformer_jax.errors import UserError
from autoformer_jax.forecaster.intervals import Calibration
from autoformer_jax.models import Model
from autoformer_jax.runs.config import Config
from autoformer_jax.tables.files import TableLike, read_cells
from autoformer_jax.tables.grid import Grid, to_grid
from autoformer_jax.tables.panel import Indices
from autoformer_jax.tables.parsing import ParsedTable, read_rows

# How the training table was spelt. Another table may be spelt otherwise.
_SPELLING = ("separator", "decimal", "encoding", "date_format", "skip_rows")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Fitted:
    """A trained model with what it knows of its data.

    Attributes:
        config: Its settings, with all that was chosen spelt out.
        model: Takes and gives scaled values.
        preprocessor: Knows the series that it was trained on, and their scales.
        trained_until: The last instant of each series that training or calibration used.
        zoned: Whether their times had a zone.
        calibration: The errors that the intervals are made from.
        results: The scores of its run.
        refitted: Whether it was then trained again, on all rows.
    """

    config: Config
    model: Model
    preprocessor: Preprocessor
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
        """Returns the rows as regular series, and refuses another frequency than its own."""
        grid = to_grid(rows)
        if grid.least_gap > 1:
            raise UserError(
                f"The rows of {rows.cells.source} are {grid.least_gap} steps of {grid.frequency}"
                f" apart. The forecaster needs one every {grid.frequency}: give such rows, or fit"
                " another forecaster to these."
            )
        return grid


def is_zoned(times: pd.Index) -> bool:
    """Says whether these times have a time zone."""
    return getattr(times, "tz", None) is not None
