"""`autoformer corpus`."""

import dataclasses
import logging
import shlex
from collections.abc import Sequence
from typing import Annotated

import tyro

from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.data.streams.building import build_corpus
from autoformer_jax.tables.config import TableConfig

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Tables(TableConfig):
    __doc__ = TableConfig.__doc__
    path: tyro.conf.Suppress[str | None] = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    """Turn tables into a corpus for --data.corpus. The same command resumes, or adds new ones."""

    folder: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="OUT")]
    """The corpus's folder, on a disk or in a gs:// bucket."""
    tables: Annotated[tuple[str, ...], tyro.conf.Positional, tyro.conf.arg(metavar="TABLES...")]
    """CSV or Parquet files, or folders of them."""
    data: _Tables = dataclasses.field(default_factory=_Tables)
    """How the tables are written, and their columns. With no targets named, each column of numbers
    is a series of its own."""


def command(argv: Sequence[str], prog: str) -> None:
    arguments = parse_flags(Arguments, argv, prog)
    settings = {name: value for name, value in vars(arguments.data).items() if name != "path"}
    build_corpus(arguments.folder, arguments.tables, **settings)
    flag = shlex.quote(f"--data.corpus={arguments.folder}")
    _log.info("Next: autoformer train %s --data.horizon=STEPS", flag)
