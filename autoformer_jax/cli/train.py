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
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.forecaster import store
from autoformer_jax.forecaster.fitted import Fitted
from autoformer_jax.forecaster.fitting import (
    before_the_test,
    fit_forecaster,
    require_same_model,
    static_from,
)
from autoformer_jax.models import Model
from autoformer_jax.runs.config import UNNAMED, default_model
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.stored_config import folder_name, identity
from autoformer_jax.runs.sweep_config import SweepConfig
from autoformer_jax.training.hosts import Hosts
from autoformer_jax.training.sharding import DeviceMesh

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments(Launch):
    """Train a model, and score it beside the naive forecasts. With no flags, run the demo.

    On a table it chooses among several models, unless a --model flag or the config names one.
    """

    start_from: str | None = None
    """Start from the best weights of the run in this folder. Its settings become the defaults."""
    sweep: tyro.conf.Suppress[SweepConfig] = dataclasses.field(default_factory=SweepConfig)


def _with_folder(launch: Arguments) -> tuple[Arguments, str]:
    """Returns the settings with the model that they stand for, and the work folder."""
    if launch.model is UNNAMED:
        launch = dataclasses.replace(launch, model=default_model(launch.data))
    workdir = (
        launch.workdir
        or f"runs/{folder_name(launch, identity(launch) | {'start_from': launch.start_from})}"
    )
    config = WorkFolder(workdir).continued(launch, Hosts(DeviceMesh.of()))
    return dataclasses.replace(launch, data=config.data, model=config.model), workdir


def _data_and_start(launch: Arguments) -> tuple[Dataset, Fitted | None, Model | None]:
    """Returns the data, and the forecaster and the model to start from, if any.

    A forecaster knows which rows its weights have seen, so that those are not scored.
    """
    if not launch.start_from:
        return load_for(launch), None, None
    if not (launch.data.is_own and store.locate(launch.start_from)):
        return load_for(launch), None, runs.load_model(launch.start_from, config=launch)
    earlier = store.load(launch.start_from, launch)
    dataset = load_for(launch, static_from(earlier, launch.data))
    require_same_model(earlier, dataclasses.replace(launch, data=dataset.config), dataset)
    earlier = before_the_test(earlier, dataset)
    return dataset, earlier, earlier.model


def command(argv: Sequence[str], prog: str) -> None:
    launch = parse_launch(Arguments, argv, prog)
    speaks = join_processes(launch)
    if launch.sweep.over:
        _log.info("This is one run: the config's sweep is for `autoformer sweep`.")
    launch, workdir = _with_folder(launch)
    store.require_room_in(workdir)
    dataset, earlier, start = _data_and_start(launch)
    with progress_bar(shown=speaks) as advance:
        results = runs.train(
            launch,
            workdir,
            dataset=dataset,
            start_from=start,
            tensorboard=launch.tensorboard,
            profile=launch.profile,
            on_metrics=advance,
        )
    if speaks:
        print_results(results)
    _log.info("The results, the checkpoints and forecast.png are in %s.", workdir)
    if launch.data.is_own:
        fit_forecaster(
            launch,
            dataset,
            workdir,
            refit=launch.refit,
            earlier=earlier,
            start_from=start,
            quiet=True,
        )
        words = [
            workdir,
            launch.data.path or "TABLE",
            *(["--future=FILE"] if launch.data.future else []),
        ]
        if not launch.model.is_built_in:
            words.append(f"--config={launch.config}")
        _log.info("Next: autoformer forecast %s", shlex.join(words))
