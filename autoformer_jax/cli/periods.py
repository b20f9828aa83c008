"""The `autoformer periods` command, which reports a table's periods and breaks."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tyro

from autoformer_jax.analysis.plots import require_picture
from autoformer_jax.analysis.survey import survey
from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.data.config import DataConfig
from autoformer_jax.tables.config import Reading
from autoformer_jax.tables.writing import require_output, write_table

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Columns(Reading):
    """Which part of the table to read. These flags mean the same as in `autoformer train`."""

    targets: tuple[str, ...] = ()
    """The columns to analyse. By default, all numeric columns."""
    time: tuple[str, ...] = ()
    """The time column, or a date column and a time-of-day column. By default it is detected."""
    series_id: str | None = None
    """The column that identifies each row's series, if the table has several."""
    frequency: str | None = None
    """The step between rows, such as 15min or D. By default it is detected."""
    timezone: str | None = None
    """The time zone to use for local times. By default, the table's own."""
    since: str | None = None
    """Leave out the rows before this time."""
    horizon: int = 1
    """The number of steps that you will forecast. It affects the suggested context."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    """Find a table's periods and breaks, say whether it suits Autoformer, and suggest settings."""

    table: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="TABLE")]
    """A CSV or Parquet file."""
    output: str | None = None
    """Also write the periods into this .csv, .parquet or .xlsx file."""
    plot: str | None = None
    """The .png, .svg or .pdf file to draw. By default, NAME_periods.png in the current folder."""
    data: Columns = dataclasses.field(default_factory=Columns)


def command(argv: Sequence[str], prog: str) -> None:
    arguments = parse_flags(Arguments, argv, prog)
    plot = arguments.plot or f"{arguments.table.stem}_periods.png"
    require_picture(plot)
    require_output(arguments.output, arguments.table)
    report = survey(arguments.table, DataConfig(path=str(arguments.table), **vars(arguments.data)))
    print(report, flush=True)
    if arguments.output:
        write_table(report.periods, arguments.output)
    report.plot(plot)
    _log.info("The plot is in %s.", plot)
