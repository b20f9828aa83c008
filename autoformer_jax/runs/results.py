"""Scores the best weights of a run, and draws their forecasts."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath

from autoformer_jax.analysis.plots import plot_forecasts
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.models import Model
from autoformer_jax.models.weights import params_of
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.held_out import HeldOutForecasts
from autoformer_jax.runs.preparation import Run
from autoformer_jax.runs.writer import Writer
from autoformer_jax.storage.files import write_json
from autoformer_jax.tables.writing import write_table
from autoformer_jax.training.prediction import all_forecasts
from autoformer_jax.training.progress import Progress
from autoformer_jax.training.scores import Scores
from autoformer_jax.training.sharding import DeviceMesh
from autoformer_jax.training.snapshot import Snapshot


class Trained(NamedTuple):
    """A run's model with its best weights, and what results.json holds."""

    model: Model
    results: dict[str, Any]


def conclude(run: Run, last: Snapshot, writer: Writer | None = None, **details: Any) -> Trained:
    """Scores a run that has ended, and adds ``details``. A ``writer`` gets its files."""
    model, train = last.chosen_model(run.model), run.config.train
    results, test = scores(run.config, model, run.dataset, last.progress, run.held_out)
    results |= {"stopped_by": None, "resumed_from": None} | details
    if not results["stopped_by"]:
        per_epoch = train.epoch_length(run.dataset.training_windows)
        results["stopped_by"] = last.progress.stop_reason(train, per_epoch) or "solved"
    if writer:
        writer.write(plotter(run.config, model, run.dataset, run.mesh), writer.folder.plot)
        writer.write(write_table, test.by_window(), writer.folder.errors)
        writer.write(write_json, writer.folder.results, results)
    return Trained(model, results)


def scores(
    config: Config, model: Model, dataset: Dataset, progress: Progress, held_out: HeldOutForecasts
) -> tuple[dict[str, Any], Scores]:
    """Returns the means of both held-out splits with their weights' step, and the test's errors."""
    test, validation = (
        Scores(dataset, origins, held_out.of(model, origins))
        for origins in (dataset.splits.test, dataset.splits.validation)
    )
    seasons = np.unique(dataset.seasons(dataset.splits.test)).tolist()
    return {
        "test": test.summary(),
        "validation": validation.summary(),
        "model": config.model.name,
        "weights": sum(x.size for x in jax.tree.leaves(params_of(model))),
        "season": seasons if len(seasons) > 1 else seasons[0],
        "steps": progress.step,
        "best_step": progress.chosen_step,
    }, test


def plotter(
    config: Config, model: Model, dataset: Dataset, mesh: DeviceMesh
) -> Callable[[epath.Path], None]:
    """Returns a function that draws fixed test windows, so that none is picked for its looks."""
    test = dataset.splits.test
    origins = np.unique([test[0], test[len(test) // 2], test[-1]])
    scaled = all_forecasts(model, dataset, origins, config.train.batch_size, mesh)
    title = f"{config.data.label}: the first, middle and last test windows"
    forecasts = dataset.unscale(scaled.forecast, origins)
    return functools.partial(plot_forecasts, dataset, origins, forecasts, title=title)
