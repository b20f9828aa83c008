"""Scores, inspects and loads the best weights of a run."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath

from autoformer_jax.analysis.inspection import Inspection, inspect_models
from autoformer_jax.analysis.plots import plot_forecasts
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.from_table import table_dataset
from autoformer_jax.errors import UserError, name_differences
from autoformer_jax.models import Model
from autoformer_jax.runs.config import Config, identity
from autoformer_jax.runs.files import PathLike, write_json
from autoformer_jax.runs.folder import Record, WorkFolder
from autoformer_jax.runs.parts import dataset_of, start_of
from autoformer_jax.runs.writer import Writer
from autoformer_jax.tables.config import IN_MEMORY
from autoformer_jax.tables.files import TableLike
from autoformer_jax.training.evaluation import score
from autoformer_jax.training.prediction import all_forecasts
from autoformer_jax.training.progress import Progress
from autoformer_jax.training.sharding import Device, DeviceMesh
from autoformer_jax.training.snapshot import Snapshot
from autoformer_jax.training.state import with_params


def evaluate(
    workdir: PathLike, *, plot: PathLike | None = None, devices: Sequence[Device] | None = None
) -> dict[str, Any]:
    """Scores the best weights of a run again, finished or not. It writes nothing but ``plot``."""
    folder = WorkFolder(workdir)
    record = folder.read_record()
    dataset = dataset_of(record.config.data, record.config.model.marks)
    folder.check_data(record.fingerprint, dataset)
    model, progress = _load(folder, record)
    if plot is not None:
        _plotter(record.config, model, dataset, devices)(epath.Path(plot))
    return _score(record.config, model, dataset, progress, devices)


def inspect(workdir: PathLike, *others: PathLike, table: TableLike | None = None) -> Inspection:
    """The lags that a run's best weights pick on validation windows, and its faults.

    Args:
        workdir: The run's work folder. It is only read.
        *others: Those of runs that differ from it in ``train.seed`` alone, to compare their lags.
        table: The table that it was trained on, if that has moved or was a DataFrame.
    """
    folders = [WorkFolder(path) for path in (workdir, *others)]
    records = [folder.read_record() for folder in folders]
    data, marks = records[0].config.data, records[0].config.model.marks
    settings = [identity(record.config) | {"train.seed": None} for record in records]
    for folder, other in zip(folders, settings, strict=True):
        if changes := name_differences(other, settings[0], "there", f"in {folders[0].path}"):
            raise UserError(f"{folder.path} differs in more than train.seed: {changes}.")
    if len({record.config.train.seed for record in records}) < len(records):
        raise UserError("Two of the runs have the same train.seed. Give each seed once.")
    if table is not None and not data.path:
        raise UserError(f"A table was given, and the run is on {data.label}. Leave it out.")
    if table is None and data.path == IN_MEMORY:
        raise UserError("The run was trained on a DataFrame. Give it as table= (--table=FILE).")
    dataset = dataset_of(data, marks) if table is None else table_dataset(table, data, marks=marks)
    models = []
    for folder, record in zip(folders, records, strict=True):
        folder.check_data(record.fingerprint, dataset)
        models.append(_load(folder, record)[0])
    return inspect_models(models, dataset)


def load_model(workdir: PathLike) -> Model:
    """The model with the best weights of a run. It takes and gives scaled values."""
    folder = WorkFolder(workdir)
    return _load(folder, folder.read_record())[0]


def conclude(
    config: Config,
    model: Model,
    dataset: Dataset,
    last: Snapshot,
    writer: Writer,
    *,
    devices: Sequence[Device],
    resumed_from: int | None = None,
) -> dict[str, Any]:
    """Scores a run that has ended, and writes its plot and its results."""
    model = _chosen(model, last)
    per_epoch = config.train.epoch_length(len(dataset.splits.train))
    results = _score(config, model, dataset, last.progress, devices) | {
        "stopped_by": last.progress.stop_reason(config.train, per_epoch) or "solved",
        "resumed_from": resumed_from,
    }
    writer.write(_plotter(config, model, dataset, devices), writer.folder.plot)
    writer.write(write_json, writer.folder.results, results)
    return results


def _load(folder: WorkFolder, record: Record) -> tuple[Model, Progress]:
    if (checkpoint := folder.checkpoints.newest()) is None:
        raise UserError(f"{folder.path} has no checkpoint yet. Run its training command again.")
    model, start = start_of(record.config, record.shapes)
    last = start.resumed(checkpoint)
    return _chosen(model, last), last.progress


def _chosen(model: Model, last: Snapshot) -> Model:
    return with_params(model, jax.tree.map(jnp.asarray, last.chosen))


def _plotter(
    config: Config, model: Model, dataset: Dataset, devices: Sequence[Device] | None
) -> Callable[[epath.Path], None]:
    """The windows are fixed, so that none is picked for its looks."""
    test = dataset.splits.test
    origins = np.unique([test[0], test[len(test) // 2], test[-1]])
    scaled = all_forecasts(model, dataset, origins, config.train.batch_size, DeviceMesh.of(devices))
    title = f"{config.data.label}: the first, middle and last test windows"
    forecasts = dataset.unscale(scaled.forecast, origins)
    return functools.partial(plot_forecasts, dataset, origins, forecasts, title=title)


def _score(
    config: Config,
    model: Model,
    dataset: Dataset,
    progress: Progress,
    devices: Sequence[Device] | None,
) -> dict[str, Any]:
    splits = {"test": dataset.splits.test, "validation": dataset.splits.validation}
    return {
        name: score(model, dataset, origins, batch_size=config.train.batch_size, devices=devices)
        for name, origins in splits.items()
    } | {
        "model": config.model.name,
        "season": dataset.season,
        "steps": progress.step,
        "best_step": progress.chosen_step,
    }
