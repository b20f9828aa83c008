"""`autoformer train`, which is also `python -m experiments.train`."""

import dataclasses
import logging
import shlex
from collections.abc import Sequence

import tyro

from autoformer_jax import runs
from autoformer_jax.cli.launch import Launch, join_processes, load_for, parse_launch
from autoformer_jax.cli.report import print_results
from autoformer_jax.cli.terminal import progress_bar
from autoformer_jax.forecaster.fitting import fit_forecaster
from autoformer_jax.models.registry import is_built_in
from autoformer_jax.runs.stored_config import folder_name, identity
from autoformer_jax.runs.sweep_config import SweepConfig

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments(Launch):
    """Train a model, and score it beside the naive forecasts. With no flags, run the demo."""

    sweep: tyro.conf.Suppress[SweepConfig] = dataclasses.field(default_factory=SweepConfig)


def command(argv: Sequence[str], prog: str) -> None:
    launch = parse_launch(Arguments, argv, prog)
    speaks = join_processes(launch)
    if launch.sweep.over:
        _log.info("This is one run: the config's sweep is for `autoformer sweep`.")
    workdir = launch.workdir or f"runs/{folder_name(launch.data, identity(launch))}"
    dataset = load_for(launch)
    with progress_bar(shown=speaks) as advance:
        results = runs.train(
            launch,
            workdir,
            dataset=dataset,
            tensorboard=launch.tensorboard,
            profile=launch.profile,
            on_metrics=advance,
        )
    if speaks:
        print_results(results)
    _log.info("The results, the checkpoints and forecast.png are in %s.", workdir)
    if launch.data.is_own:
        fit_forecaster(launch, dataset, workdir, refit=launch.refit, quiet=True)
        words = [
            workdir,
            launch.data.path or "TABLE",
            *(["--future=FILE"] if launch.data.future else []),
        ]
        if not is_built_in(type(launch.model)):
            words.append(f"--config={launch.config}")
        _log.info("Next: autoformer forecast %s", shlex.join(words))
