"""`autoformer evaluate`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import tyro

from autoformer_jax import runs
from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.cli.report import print_results
from autoformer_jax.data.config import DataConfig
from autoformer_jax.models import ZeroShotConfig
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.run import procedure_for, set_up
from autoformer_jax.storage.files import exists
from autoformer_jax.training.sharding import DeviceMesh


@dataclasses.dataclass(frozen=True)
class _Data:
    corpus: tuple[str, ...] = ()
    """The corpus to score on, if the run's corpus has moved or you want to use another."""


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Score the best weights of a run on its validation and test windows.

    `evaluate pretrained --data.name=ETTh1` scores the pretrained model, with no training.
    """

    workdir: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="WORKDIR")]
    """The run's work folder. It is only read."""
    plot: str | None = None
    """Also draw forecasts into this .png, .svg or .pdf file."""
    config: Path | None = None
    """The config file that defines your own model, if you use one. The file is executed."""
    data: _Data = dataclasses.field(default_factory=_Data)


@dataclasses.dataclass(frozen=True)
class ZeroShotArguments:
    """Score the pretrained model on a benchmark, a table or a corpus, with no training."""

    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    workdir: str | None = None
    """Keep the scores in this folder, for `autoformer table`."""


def _zero_shot(argv: Sequence[str], prog: str) -> dict[str, Any]:
    arguments, model = parse_flags(ZeroShotArguments, argv, prog), ZeroShotConfig()
    config = runs.Config(data=arguments.data, model=model)
    if arguments.workdir:
        return runs.train(config, arguments.workdir)
    return procedure_for(model).train(set_up(config, None, DeviceMesh.of(), None), ()).results


def command(argv: Sequence[str], prog: str) -> None:
    if list(argv[:1]) == ["pretrained"] and not exists(WorkFolder(argv[0]).record):
        print_results(_zero_shot(argv[1:], f"{prog} pretrained"))
        return
    arguments = parse_flags(Arguments, argv, prog)
    print_results(
        runs.evaluate(
            arguments.workdir,
            plot=arguments.plot,
            config=arguments.config,
            corpus=arguments.data.corpus,
        )
    )
