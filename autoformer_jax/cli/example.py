"""`autoformer example`."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tyro

from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.errors import UserError

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    """Write a table to try the other commands on: four weeks of synthetic hourly load."""

    file: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="FILE")]
    """The CSV file to create."""


def command(argv: Sequence[str], prog: str) -> None:
    file = parse_flags(Arguments, argv, prog).file
    table = Path(__file__).with_suffix(".csv").read_bytes()
    if file.exists() and file.read_bytes() != table:
        raise UserError(f"{file} exists, and holds something else. Name a new file.")
    file.write_bytes(table)
    _log.info("The table is in %s.", file)
