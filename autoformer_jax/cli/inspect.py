"""`autoformer inspect`."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tyro

from autoformer_jax import runs
from autoformer_jax.analysis.plots import require_picture
from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.storage.files import as_path
from autoformer_jax.tables.writing import require_output, write_table

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    """Show the lags of a run beside its data's periods, and warn of faults."""

    workdir: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="WORKDIR")]
    """The run's work folder."""
    others: Annotated[tuple[str, ...], tyro.conf.Positional, tyro.conf.arg(metavar="OTHERS")] = ()
    """The work folders of runs that differ only in train.seed, to compare their lags."""
    table: Path | None = None
    """The table or corpus that the run was trained on, if it has moved or was a DataFrame."""
    output: str | None = None
    """A .csv, .parquet or .xlsx file for the lags. The default is WORKDIR/lags.csv."""
    plot: str | None = None
    """A .png, .svg or .pdf file for the plot. The default is WORKDIR/lags.png."""
    config: Path | None = None
    """The config file that defines your own model, if you use one. The file is executed."""


def command(argv: Sequence[str], prog: str) -> None:
    arguments = parse_flags(Arguments, argv, prog)
    output = arguments.output or as_path(arguments.workdir) / "lags.csv"
    plot = arguments.plot or as_path(arguments.workdir) / "lags.png"
    require_picture(plot)
    trained_on = WorkFolder(arguments.workdir).read_record()["data"].get("path")
    require_output(output, arguments.table, trained_on)
    found = runs.inspect(
        arguments.workdir, *arguments.others, table=arguments.table, config=arguments.config
    )
    print(found, flush=True)
    if len(found.lags):
        write_table(found.lags, output)
        found.plot(plot)
        _log.info("The lags are in %s, and their plot in %s.", output, plot)
