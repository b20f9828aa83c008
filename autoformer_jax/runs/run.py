"""Wires the data, the model, the loop and the work folder together."""

import contextlib
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from flax import nnx

from autoformer_jax.analysis.plots import plot_forecasts
from autoformer_jax.data.dataset import Dataset, load_dataset
from autoformer_jax.data.loader import batches_per_epoch
from autoformer_jax.data.windows import Shapes
from autoformer_jax.errors import DivergenceError, UserError
from autoformer_jax.models import Autoformer
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.folder import Record, WorkFolder
from autoformer_jax.training.checkpoint import Checkpoints
from autoformer_jax.training.evaluation import score
from autoformer_jax.training.loop import Report, run_steps
from autoformer_jax.training.progress import Progress
from autoformer_jax.training.state import TrainState, initial_state, with_params

_log = logging.getLogger(__name__)


def train(
    config: Config,
    workdir: str | os.PathLike[str],
    *,
    on_metrics: Callable[[dict[str, Any]], None] | None = None,
) -> dict[str, Any]:
    """Trains in ``workdir``, scores the best weights, and returns what results.json holds.

    A folder with an unfinished run of the same settings is resumed. A finished one is left as
    it is, and its results are returned.

    Args:
        config: The run's settings.
        workdir: The work folder, which is created if need be.
        on_metrics: Called with each line of metrics.jsonl, once its checkpoint, if any, is saved.

    Raises:
        UserError: A setting, the data or the folder is wrong.
        DivergenceError: The loss stopped being finite. Earlier checkpoints are kept.
    """
    folder = WorkFolder(workdir)
    dataset = _load_dataset(config)
    per_epoch = batches_per_epoch(len(dataset.splits.train), config.train.batch_size)
    folder.check_fit_for(config, dataset)
    model, state = _start(config, dataset.shapes)
    if not folder.has_checkpoints():
        if folder.results.exists():
            raise UserError(
                f"{folder.path} has results but no checkpoints. Restore them, or give another"
                " --workdir."
            )
        folder.write_record(config, dataset)

    with contextlib.closing(Checkpoints(folder.checkpoints)) as checkpoints:
        progress = checkpoints.latest() or Progress()
        resumed_from = progress.step or None
        if not progress.stop_reason(config.train, per_epoch):
            _announce(config, dataset, state, folder)
            if resumed_from:
                _log.info("Resuming from step %d.", resumed_from)
                state = checkpoints.restore(resumed_from, like=state)
                folder.write_record(config, dataset)
            folder.rewind(progress.step)
            try:
                for report in run_steps(model, dataset, config.train, state, progress):
                    progress = report.progress
                    folder.append_metrics(metrics := _metrics(report))
                    if report.checkpoint_due:
                        checkpoints.save(report.state, progress)
                    if on_metrics:
                        on_metrics(metrics)
            except DivergenceError as error:
                raise DivergenceError(f"{error} {_after_divergence(checkpoints)}") from None
        elif (results := folder.read_results()).get("steps") == progress.step:
            _log.info("%s is finished, at step %d. Nothing to train.", folder.path, progress.step)
            return results
        model = _restore(checkpoints, progress, model)

    results = _score(config, model, dataset, progress, folder.plot) | {
        "stopped_by": progress.stop_reason(config.train, per_epoch),
        "resumed_from": resumed_from,
    }
    folder.write_results(results)
    return results


def evaluate(
    workdir: str | os.PathLike[str], *, plot: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """Scores the best weights of a run again, finished or not. It writes nothing but ``plot``."""
    folder = WorkFolder(workdir)
    record = folder.read_record()
    dataset = _load_dataset(record.config)
    folder.check_data(record, dataset)
    model, progress = _load(folder, record)
    return _score(record.config, model, dataset, progress, None if plot is None else Path(plot))


def load_model(workdir: str | os.PathLike[str]) -> Autoformer:
    """The model with the best weights of a run. It takes and gives scaled values."""
    folder = WorkFolder(workdir)
    return _load(folder, folder.read_record())[0]


def _load_dataset(config: Config) -> Dataset:
    tables = config.model.embedding != "timeF"
    return load_dataset(config.data, marks="indices" if tables else "features")


def _start(config: Config, shapes: Shapes) -> tuple[Autoformer, TrainState]:
    model = Autoformer(config.model, shapes, rngs=nnx.Rngs(config.train.seed))
    return model, initial_state(model, seed=config.train.seed)


def _load(folder: WorkFolder, record: Record) -> tuple[Autoformer, Progress]:
    if not folder.has_checkpoints():
        raise UserError(f"{folder.path} has no checkpoint yet. Run its training command again.")
    with contextlib.closing(Checkpoints(folder.checkpoints, read_only=True)) as checkpoints:
        progress = checkpoints.latest() or Progress()
        return _restore(checkpoints, progress, _start(record.config, record.shapes)[0]), progress


def _restore(checkpoints: Checkpoints, progress: Progress, model: Autoformer) -> Autoformer:
    state = checkpoints.restore(progress.chosen_step, like=initial_state(model))
    return with_params(model, state.params)


def _score(
    config: Config, model: Autoformer, dataset: Dataset, progress: Progress, plot: Path | None
) -> dict[str, Any]:
    splits, batch_size = dataset.splits, config.train.batch_size
    if plot:
        title = f"{config.data.name}: the first, middle and last test windows"
        plot_forecasts(model, dataset, splits.test, plot, title=title)
    return {
        "test": score(model, dataset, splits.test, batch_size=batch_size),
        "validation": score(model, dataset, splits.validation, batch_size=batch_size),
        "season": dataset.season,
        "steps": progress.step,
        "best_step": progress.chosen_step,
    }


def _metrics(report: Report) -> dict[str, Any]:
    metrics = {
        "step": report.progress.step,
        "last_step": report.last_step,
        "epoch": report.epoch,
        "train_loss": report.train_loss,
        "learning_rate": report.learning_rate,
        "validation_mse": report.progress.validation_mse,
    }
    return {name: value for name, value in metrics.items() if value is not None}


def _announce(config: Config, dataset: Dataset, state: TrainState, folder: WorkFolder) -> None:
    shapes, splits = dataset.shapes, dataset.splits
    _log.info(
        f"{config.data.name}: context {shapes.context}, horizon {shapes.horizon},"
        f" channels {shapes.channels}, targets {len(shapes.targets)}. Windows:"
        f" {len(splits.train):,} training, {len(splits.validation):,} validation,"
        f" {len(splits.test):,} test."
    )
    weights = sum(leaf.size for leaf in jax.tree.leaves(state.params))
    _log.info(f"Training {weights:,} weights on {jax.default_backend()}, in {folder.path}.")


def _after_divergence(checkpoints: Checkpoints) -> str:
    remedy = "Lower train.learning_rate or set train.clip_norm"
    if (saved := checkpoints.latest()) is None:
        return f"No checkpoint had been saved. {remedy}."
    return (
        f"The last good checkpoint (step {saved.step}) and the best (step {saved.chosen_step})"
        f" are kept. {remedy}, in a new work folder."
    )
