"""`autoformer update`."""

import contextlib
import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tyro

from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.forecaster import Forecaster, store
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.storage.files import as_path, exists
from autoformer_jax.storage.lock import sole_writer
from autoformer_jax.tables.config import Reading

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    """Take a table's new rows and series into a forecaster, which is replaced once that is done."""

    forecaster: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="FORECASTER")]
    """A saved forecaster, or the work folder of a run on a table."""
    table: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="TABLE")]
    """The new rows, with the history before them."""
    since: str | None = None
    """Count the rows from this time on as new, even if the forecaster has seen later rows."""
    output: str | None = None
    """Save the updated forecaster in this new folder, and leave the old one as it is."""
    config: Path | None = None
    """The config file that defines your own model or loss, if you use one. It is executed."""
    data: Reading = dataclasses.field(default_factory=Reading)
    """How the table is written."""


def command(argv: Sequence[str], prog: str) -> None:
    arguments = parse_flags(Arguments, argv, prog)
    reading = {k: v for k, v in vars(arguments.data).items() if v != getattr(Reading, k)}
    folder = store.locate(arguments.forecaster) or as_path(arguments.forecaster)
    target = as_path(arguments.output) if arguments.output else folder
    if store.locate(folder):
        store.require_room(target, overwrite=not arguments.output)
    is_in_run = target.name == store.IN_WORK_FOLDER and exists(WorkFolder(target.parent).record)
    with sole_writer(target.parent) if is_in_run else contextlib.nullcontext():
        forecaster = Forecaster.load(folder, config=arguments.config)
        forecaster.update(arguments.table, since=arguments.since, **reading)
        forecaster.save(target, overwrite=not arguments.output)
    _log.info("%r\nIt is saved in %s.", forecaster, target)
