"""`autoformer periods`."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tyro

from autoformer_jax.analysis.figures import require_picture
from autoformer_jax.analysis.survey import survey
from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.cli.tables import require_not_read, write_table
from autoformer_jax.data.config import DataConfig
from autoformer_jax.tables.config import Reading

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Columns(Reading):
    """What to read. Each flag is that of `autoformer train`."""

    targets: tuple[str, ...] = ()
    """Columns to look at. Empty: all that hold numbers."""
    time: tuple[str, ...] = ()
    """The time column, or the date's and the time of day's. Empty: it is found."""
    series_id: str | None = None
    """The column that names each row's series, in a table of several."""
    frequency: str | None = None
    """The step between rows, such as 15min or D. None: it is found."""
    timezone: str | None = None
    """The zone whose clock times follow. None: the table's."""
    since: str | None = None
    """Leave out the rows before this time."""
    horizon: int = 1
    """Steps that you will forecast, for the suggested context."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    """Find a table's periods and breaks, say whether it suits Autoformer, and suggest settings."""

    table: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="TABLE")]
    """A CSV or Parquet file."""
    output: Path | None = None
    """Also write the periods into this .csv or .parquet file."""
    plot: Path | None = None
    """A .png, .svg or .pdf file. None: NAME_periods.png, in the current folder."""
    data: Columns = dataclasses.field(default_factory=Columns)


def command(argv: Sequence[str], prog: str) -> None:
    arguments = parse_flags(Arguments, argv, prog)
    plot = arguments.plot or Path(f"{arguments.table.stem}_periods.png")
    require_picture(plot)
    require_not_read(arguments.output, arguments.table)
    found = survey(arguments.table, DataConfig(path=str(arguments.table), **vars(arguments.data)))
    print(found, flush=True)
    if arguments.output:
        write_table(found.periods, arguments.output)
    found.plot(plot)
    _log.info("The plot is in %s.", plot)
