"""Reads a table as evenly spaced series."""

import dataclasses
import os
from pathlib import Path
from typing import TypeVar, cast

import pyarrow as pa

from autoformer_jax.errors import UserError
from autoformer_jax.tables.config import IN_MEMORY, STANDARD_INPUT, TableConfig
from autoformer_jax.tables.files import TableLike, read_cells
from autoformer_jax.tables.grid import to_grid
from autoformer_jax.tables.panel import Panel
from autoformer_jax.tables.parsing import discover_rows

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
