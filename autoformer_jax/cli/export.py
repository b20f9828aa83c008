"""`autoformer export`."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tyro

from autoformer_jax import interop, runs
from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.errors import UserError
from autoformer_jax.forecaster import store
from autoformer_jax.interop.exporting import input_names
from autoformer_jax.runs.config import as_config
from autoformer_jax.storage.files import as_path, reaching, write_bytes

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Write a trained model as a file that jax.export.deserialize opens, for any batch size."""

    source: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="FOLDER")]
    """A run's work folder, or a saved forecaster."""
    output: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="FILE")]
    """The file to write."""
    overwrite: bool = False
    """Replace the output file if it exists."""
    config: Path | None = None
    """The config file that defines your own model, if you use one. The file is executed."""


def command(argv: Sequence[str], prog: str) -> None:
    arguments = parse_flags(Arguments, argv, prog)
    source, output = arguments.source, as_path(arguments.output)
    with reaching(output):
        if output.exists() and not (arguments.overwrite and output.is_file()):
            raise UserError(f"{output} exists. Give another file, or --overwrite.")
    config = as_config(arguments.config)
    model = (
        store.load(source, config).model
        if store.locate(source)
        else runs.load_model(source, config=config)
    )
    exported = interop.export(model)
    write_bytes(output, bytes(exported.serialize()))
    shapes = ", ".join(f"[{', '.join(map(str, array.shape))}]" for array in exported.in_avals)
    *names, last = input_names(model)
    _log.info("%s takes %s and %s: %s.", output, ", ".join(names), last, shapes)
