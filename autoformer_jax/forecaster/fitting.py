"""From a table's data set to a forecaster: its run, its intervals, and any refit on all rows."""

import dataclasses
import functools
import logging
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.preprocessor import Preprocessor
from autoformer_jax.data.scaling import Scaler
from autoformer_jax.data.splits import at_most, origins_between
from autoformer_jax.errors import UserError, name_differences
from autoformer_jax.forecaster import store
from autoformer_jax.forecaster.fitted import Fitted, is_zoned
from autoformer_jax.forecaster.intervals import Calibration
from autoformer_jax.messages import log_validation
from autoformer_jax.models import Model
from autoformer_jax.models.weights import buffers_of, params_of
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.preparation import Run, solved
from autoformer_jax.runs.results import Trained, conclude
from autoformer_jax.runs.run import set_up, train_in_folder, train_in_memory
from autoformer_jax.runs.stored_config import settings
from autoformer_jax.runs.writer import Writer
from autoformer_jax.storage.files import PathLike
from autoformer_jax.tables.panel import instants_of
from autoformer_jax.training.callbacks import Callbacks
from autoformer_jax.training.prediction import all_forecasts
from autoformer_jax.training.sharding import DeviceMesh
from autoformer_jax.training.snapshot import weights_to_score

_log = logging.getLogger(__name__)

_MOST_CALIBRATION_VALUES = 10_000_000
# The settings of the data that give a model's weights their meaning.
INHERITED = (
    *("context", "horizon", "targets", "past", "future", "frequency"),
    *("timezone", "calendar", "transforms", "season"),
)


def fit_forecaster(
    config: Config,
    dataset: Dataset,
    workdir: PathLike | None,
    *,
    refit: bool,
    earlier: Fitted | None = None,
    callbacks: Callbacks = (),
    quiet: bool = False,
) -> Fitted:
    """Trains a run on a table to its end, and returns its forecaster.

    Under `jax.distributed`, every process calls this.

    Args:
        config: The run's settings.
        dataset: Its data.
        workdir: The folder that keeps the run and the forecaster. None: nothing is written.
        refit: Whether to train further, on all rows.
        earlier: The forecaster whose weights it starts from.
        callbacks: The user's.
        quiet: As in `train_in_folder`.
    """
    folder = WorkFolder(workdir) if workdir else None
    weights = (params_of(earlier.model), buffers_of(earlier.model)) if earlier else ()
    run = set_up(config, dataset, DeviceMesh.of(), folder, *weights)
    if folder is None:
        return calibrated(run, conclude(run, train_in_memory(run, callbacks)), refit, earlier)
    path, hosts = folder.path / store.IN_WORK_FOLDER, run.hosts
    with Writer(folder, hosts, on_metrics=log_validation) as writer:
        trained = train_in_folder(run, folder, writer, callbacks, quiet=quiet)
        kept = hosts.leader(lambda: store.load(path, config) if store.locate(path) else None)
        if hosts.ask_leader(lambda: bool(kept and kept.refitted)) and not refit:
            _log.info("This folder's forecaster was refitted on all rows, and stays so.")
            refit = True
        current = kept and (kept.results, kept.refitted) == (trained.results, refit)
        if kept and current and run.mesh.processes == 1:
            return kept
        fitted = calibrated(run, trained, refit, earlier)
        writer.write(functools.partial(store.save, fitted, path, overwrite=True))
    return fitted


def calibrated(run: Run, trained: Trained, refit: bool, earlier: Fitted | None = None) -> Fitted:
    """Calibrates the intervals on the validation windows, and then refits if asked to."""
    config, dataset, (model, results) = run.config, run.dataset, trained
    panel, shapes = dataset.panel, dataset.shapes
    most = max(_MOST_CALIBRATION_VALUES // (shapes.horizon * len(shapes.targets)), 200)
    origins = at_most(np.asarray(dataset.splits.validation), most)
    held_out = all_forecasts(model, dataset, origins, config.train.batch_size, run.mesh)
    calibration = Calibration.fit(dataset, origins, dataset.unscale(held_out.forecast, origins))
    if refit:
        model = _refitted(run, model, results["best_step"])
    last = dataset.splits.ends[:, 2 if refit else 1] - 1
    fitted = Fitted(
        config=config,
        model=model,
        preprocessor=Preprocessor(
            config=config.data, marks=config.model.marks, keys=panel.keys, scaler=dataset.scaler
        ),
        trained_until=instants_of(panel.frame.index)[np.maximum(last, panel.starts)],
        zoned=is_zoned(panel.frame.index),
        calibration=calibration,
        results=results,
        refitted=refit,
    )
    return _after(earlier, fitted, dataset) if earlier else fitted


def require_same_model(earlier: Fitted, config: Config, dataset: Dataset) -> None:
    """Refuses to start from weights that were trained for other columns or sizes."""

    def meaning(config: Config, zoned: bool) -> dict[str, Any]:
        names = [f"data.{name}" for name in INHERITED]
        kept = {k: v for k, v in settings(config).items() if k in names or k.startswith("model.")}
        spelt = {name: str(value).casefold() for name, value in kept.items()}
        return spelt | {"model.dropout": None, "having a time zone": zoned}

    there = meaning(earlier.config, earlier.zoned)
    here = meaning(dataclasses.replace(config, data=dataset.config), is_zoned(dataset.table.index))
    if changes := name_differences(there, here, "there", "here"):
        raise UserError(f"start_from has other settings: {changes}. Leave them out, or match them.")


def _refitted(run: Run, model: Model, steps: int) -> Model:
    """Goes on from the best weights, for as many steps again, over the windows of all rows."""
    panel, train = run.dataset.panel, run.config.train
    origins = origins_between(panel, run.dataset.config, panel.starts, panel.ends)
    # Nothing is held out any more, so validation only shows that the weights are sound.
    splits = dataclasses.replace(run.dataset.splits, train=origins, validation=origins[-1:])
    dataset = dataclasses.replace(run.dataset, splits=splits)
    if run.is_solved:
        _log.info(f"Refitted on all rows: {len(origins):,} windows.")
        return solved(model, dataset)
    _log.info(f"Refitting on all rows: {steps:,} more steps over {len(origins):,} windows.")
    epochs = -(-steps // train.epoch_length(len(run.dataset.splits.train)))
    train = dataclasses.replace(
        train, epochs=epochs, patience=None, max_steps=steps, select_by="mse"
    )
    run = dataclasses.replace(
        run, config=dataclasses.replace(run.config, train=train), dataset=dataset, model=model
    )
    return weights_to_score(train_in_memory(run, quiet=True).state).put_in(model)


def _after(earlier: Fitted, fitted: Fitted, dataset: Dataset) -> Fitted:
    """Remembers the series and the rows that the starting weights were trained on."""
    positions, panel = earlier.preprocessor.positions(dataset.panel.keys), dataset.panel
    seen = np.where(positions < 0, np.iinfo(np.int64).min, earlier.trained_until[positions])
    validation = np.asarray(dataset.splits.validation)
    calibration = fitted.calibration
    if (instants_of(panel.frame.index)[validation] <= seen[panel.series_of(validation)]).any():
        _log.warning(
            "The starting weights have seen rows that this run held out, so its scores may flatter"
            " it. The intervals stay as they were calibrated, and a backtest skips those rows."
        )
        calibration = earlier.calibration
    old, new = earlier.preprocessor, fitted.preprocessor
    others = ~pd.Index(old.keys).isin(new.keys)
    assert old.scaler
    scaler = Scaler(
        np.concatenate([dataset.scaler.mean, old.scaler.mean[others]]),
        np.concatenate([dataset.scaler.deviation, old.scaler.deviation[others]]),
    )
    keys = [*new.keys, *np.array(old.keys)[others].tolist()]
    return dataclasses.replace(
        fitted,
        preprocessor=dataclasses.replace(new, keys=keys, scaler=scaler),
        trained_until=np.append(
            np.maximum(fitted.trained_until, seen), earlier.trained_until[others]
        ),
        calibration=calibration,
    )
