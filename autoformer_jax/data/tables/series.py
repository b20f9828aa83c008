"""Reads a table as regular series."""

import dataclasses
from pathlib import Path

import pandas as pd

from autoformer_jax.data.config import IN_MEMORY, DataConfig
from autoformer_jax.data.tables.files import TableLike, read_cells
from autoformer_jax.data.tables.grid import Grid, to_grid
from autoformer_jax.data.tables.rows import discover_rows
from autoformer_jax.errors import UserError

_NO_SETTINGS = DataConfig(path=IN_MEMORY, horizon=1)


def read_series(table: TableLike, config: DataConfig = _NO_SETTINGS) -> tuple[DataConfig, Grid]:
    """The config with the columns that were found, and their rows from ``config.since`` on."""
    path = IN_MEMORY if isinstance(table, pd.DataFrame) else str(Path(table).expanduser().resolve())
    rows = discover_rows(read_cells(table, config), dataclasses.replace(config, path=path))
    config, grid = rows.config, to_grid(rows)
    if config.since is not None:
        grid = dataclasses.replace(grid, panel=grid.panel.since("data.since", config.since))
    frame = grid.panel.frame
    for name in frame.columns[frame.isna().all()]:
        raise UserError(f"In {config.label}, column {name!r} has no values. Leave it out.")
    return config, grid
