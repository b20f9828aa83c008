"""`autoformer evaluate`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tyro

from autoformer_jax import runs
from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.cli.report import print_results


@dataclasses.dataclass(frozen=True)
class _Data:
    corpus: tuple[str, ...] = ()
    """For a run on a corpus: where that is now, or another one to score on."""


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Score the best weights of a run on its validation and test windows."""

    workdir: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="WORKDIR")]
    """The run's work folder. It is only read."""
    plot: str | None = None
    """Also draw forecasts into this .png, .svg or .pdf file."""
    config: Path | None = None
    """For a model of your own: the config file that defines it, which is run."""
    data: _Data = dataclasses.field(default_factory=_Data)


def command(argv: Sequence[str], prog: str) -> None:
    arguments = parse_flags(Arguments, argv, prog)
    print_results(
        runs.evaluate(
            arguments.workdir,
            plot=arguments.plot,
            config=arguments.config,
            corpus=arguments.data.corpus,
        )
    )
