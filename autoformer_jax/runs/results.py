"""Scores the best weights of a run, and draws their forecasts."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from etils import epath

from autoformer_jax.analysis.plots import plot_forecasts
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.models import Model
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.files import write_json
from autoformer_jax.runs.preparation import Run
from autoformer_jax.runs.writer import Writer
from autoformer_jax.training.evaluation import score
from autoformer_jax.training.prediction import all_forecasts
from autoformer_jax.training.progress import Progress
from autoformer_jax.training.sharding import DeviceMesh


def conclude(
    run: Run,
    model: Model,
    progress: Progress,
    mesh: DeviceMesh,
    writer: Writer | None,
    *,
    resumed_from: int | None = None,
) -> dict[str, Any]:
    """Returns the results of a run that has ended. A ``writer`` gets them, and their plot."""
    results = scores(run.config, model, run.dataset, progress, mesh) | {
        "stopped_by": progress.stop_reason(run.config.train, run.steps_per_epoch) or "solved",
        "resumed_from": resumed_from,
    }
    if writer:
        writer.write(plotter(run.config, model, run.dataset, mesh), writer.folder.plot)
        writer.write(write_json, writer.folder.results, results)
    return results


def scores(
    config: Config, model: Model, dataset: Dataset, progress: Progress, mesh: DeviceMesh
) -> dict[str, Any]:
    """Returns the scores of both held-out splits, and says which weights had them."""
    of = functools.partial(
        score, model, dataset, batch_size=config.train.batch_size, devices=mesh.devices
    )
    return {
        "test": of(dataset.splits.test),
        "validation": of(dataset.splits.validation),
        "model": config.model.name,
        "season": dataset.season,
        "steps": progress.step,
        "best_step": progress.chosen_step,
    }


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
