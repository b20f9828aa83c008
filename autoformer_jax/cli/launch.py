"""What `train` and `sweep` share: a config with flags on top, and where and how to run it."""

import argparse
import dataclasses
import logging
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax

from autoformer_jax.cli.flags import flag_names, parse_flags
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.loading import load_for_model
from autoformer_jax.data.scaling import StaticEncoding
from autoformer_jax.errors import UserError, require_choice
from autoformer_jax.forecaster.fitting import settings_behind_weights
from autoformer_jax.forecaster.frames import key_columns
from autoformer_jax.models.registry import as_model
from autoformer_jax.runs.config import UNNAMED, Config, load_config
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.stored_config import from_json
from autoformer_jax.runs.stored_values import MissingCode
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.hosts import Hosts, connect
from autoformer_jax.training.sharding import DeviceMesh


@dataclasses.dataclass(frozen=True, kw_only=True)
class Processes:
    """The flags that make a command one of several processes."""

    distributed: bool = False
    """Work as one of several processes. On a TPU pod or under Slurm, JAX finds the others."""
    coordinator: str | None = None
    """HOST:PORT of process 0. --distributed needs it, except on a TPU pod or under Slurm."""
    num_processes: int | None = None
    """The number of processes, for use with --coordinator."""
    process_id: int | None = None
    """The number of this process, counted from 0, for use with --coordinator."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Launch(Processes, Config):
    """A config, and the flags that say where and how to run it."""

    config: Path | None = None
    """A Python file with get_config(). The other flags override what it sets."""
    workdir: str | None = None
    """The folder or gs:// path for checkpoints and results. Run the same command again to resume.
    The default is a folder under runs/ that is named after the settings."""
    refit: bool = True
    """After scoring a model on your own table, train it further on all rows."""
    tensorboard: bool = False
    """Also write the metrics for TensorBoard, in WORKDIR/tensorboard."""
    profile: bool = False
    """Record a JAX profile of the first two calls to the device, in WORKDIR/profile."""


L = TypeVar("L", bound=Launch)


def parse_launch(form: type[L], argv: Sequence[str], prog: str) -> L:
    """Reads the config file and the model's name first, since they set the other flags.

    If neither it nor a flag names a model, the result's is `UNNAMED`.
    """
    first = argparse.ArgumentParser(prog=prog, add_help=False, allow_abbrev=False)
    first.add_argument("--config", type=Path)
    first.add_argument("--model.name", dest="model")
    first.add_argument("--start_from")
    for name in ("name", "path", "corpus"):
        first.add_argument(f"--data.{name}", dest=name, nargs="*" if name == "corpus" else "?")
    known = first.parse_known_args(argv)[0]
    base = Config() if known.config is None else load_config(known.config)
    if known.start_from and hasattr(form, "start_from"):
        base = _like_run(
            known.start_from, base, name=known.name, path=known.path, corpus=known.corpus
        )
    model = as_model(known.model or base.model.name, base.model)
    for setting in (name[6:] for name in flag_names(argv) if name.startswith("model.")):
        name = setting.partition(".")[0]
        lacking = f"A setting that the model {model.name!r} lacks"
        require_choice(
            lacking, name if name in vars(model) else name.removeprefix("no_"), vars(model)
        )
    train = TrainConfig(**model.usual_training) if base.train == TrainConfig() else base.train
    defaults = form(data=base.data, model=model, train=train, sweep=base.sweep)
    launch = parse_flags(form, argv, prog, default=defaults)
    if launch.data.is_own and "data.name" in flag_names(argv):
        other = "path" if launch.data.path else "corpus"
        raise UserError(f"--data.name and --data.{other} both say which data to use. Give one.")
    if base.model is UNNAMED and not any(name.startswith("model.") for name in flag_names(argv)):
        return dataclasses.replace(launch, model=UNNAMED)
    return launch


def _like_run(folder: str, given: Config, **source: Any) -> Config:
    """Gives each part that the config leaves at its defaults the settings of the run in a folder.

    Data of another ``source`` takes only those that the weights depend on.
    """
    stored = from_json(WorkFolder(folder).read_record(), given)
    data = stored.data
    if source := {name: x for name, x in source.items() if x}:
        kept = settings_behind_weights(data, tables=bool(data.path) and "path" in source)
        if "name" in source or not data.is_own:  # A benchmark has few settings.
            names = ["context", "horizon"]
            names += [] if "covariates" in stored.model.ignores else ["calendar", "harmonics"]
            kept = {name: kept[name] for name in names}
        data = DataConfig(**source, **kept)
    has_own_code = any(isinstance(x, MissingCode) for x in vars(stored.train).values())
    return dataclasses.replace(
        given,
        data=data if given.data == DataConfig() else given.data,
        model=stored.model if given.model is UNNAMED else given.model,
        train=stored.train if given.train == TrainConfig() and not has_own_code else given.train,
    )


def load_for(config: Config, static: StaticEncoding | None = None) -> Dataset:
    """Loads its data in every process. A table must be one that forecasts can be written for."""
    dataset = Hosts(DeviceMesh.of()).each(
        lambda: load_for_model(config.data, config.model.needs, static)
    )
    if config.data.path:
        key_columns(dataset.config)
    return dataset


def join_processes(launch: Processes) -> bool:
    """Joins the other processes, if asked to. Returns whether this is the one that speaks."""
    address = launch.coordinator, launch.num_processes, launch.process_id
    if not launch.distributed:
        if address != (None, None, None):
            raise UserError("--coordinator, --num_processes and --process_id need --distributed.")
        return True
    # Waiting for the others blocks in C++, where no handler of Python's would run.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        connect(*address)
    finally:
        signal.signal(signal.SIGINT, handler)
    if jax.process_index():
        logging.getLogger("autoformer_jax").setLevel(logging.ERROR)
    return not jax.process_index()
