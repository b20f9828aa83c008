"""From a finished run to a forecaster: its intervals, and on request a refit on all rows."""

import dataclasses
import functools
import logging
from typing import Any

import jax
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
from autoformer_jax.models import Model
from autoformer_jax.models.weights import with_params
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.preparation import solved
from autoformer_jax.runs.run import FinishedRun, train_in_memory
from autoformer_jax.runs.stored_config import settings
from autoformer_jax.tables.panel import instants_of
from autoformer_jax.training.prediction import all_forecasts
from autoformer_jax.training.sharding import DeviceMesh
from autoformer_jax.training.snapshot import weights_to_score
from autoformer_jax.training.trainer import Slot

_log = logging.getLogger(__name__)

_MOST_CALIBRATION_VALUES = 10_000_000
# The settings of the data that give a model's weights their meaning.
INHERITED = (
    *("context", "horizon", "targets", "past", "future", "frequency"),
    *("timezone", "calendar", "transforms", "season"),
)


def forecaster_of(finished: FinishedRun, *, refit: bool, earlier: Fitted | None = None) -> Fitted:
    """Makes the forecaster of a run on a table, and keeps it in the run's folder if it has one.

    Under `jax.distributed`, every process calls this.

    Args:
        finished: The run.
        refit: Whether to train further, on all rows.
        earlier: The forecaster whose weights it started from.
    """
    config, dataset, writer = finished.run.config, finished.run.dataset, finished.writer
    if writer:
        path, hosts = writer.folder.path / store.IN_WORK_FOLDER, writer.hosts
        hosts.leader(functools.partial(store.require_room, path, overwrite=True))
        kept = hosts.leader(lambda: store.load(path, config) if store.locate(path) else None)
        if hosts.ask_leader(lambda: bool(kept and kept.refitted)) and not refit:
            _log.info("This folder's forecaster was refitted on all rows, and stays so.")
            refit = True
        current = kept and (kept.results, kept.refitted) == (finished.results, refit)
        if kept and current and finished.mesh.processes == 1:
            return kept
    fitted = calibrated(
        config, finished.model, dataset, finished.results, finished.mesh, refit=refit
    )
    fitted = _after(earlier, fitted, dataset) if earlier else fitted
    if writer:
        writer.write(functools.partial(store.save, fitted, path, overwrite=True))
    return fitted


def calibrated(
    config: Config,
    model: Model,
    dataset: Dataset,
    results: dict[str, Any],
    mesh: DeviceMesh,
    *,
    refit: bool,
) -> Fitted:
    """Calibrates the intervals on the validation windows, and then refits if asked to."""
    panel, shapes = dataset.panel, dataset.shapes
    most = max(_MOST_CALIBRATION_VALUES // (shapes.horizon * len(shapes.targets)), 200)
    origins = at_most(np.asarray(dataset.splits.validation), most)
    held_out = all_forecasts(model, dataset, origins, config.train.batch_size, mesh)
    calibration = Calibration.fit(dataset, origins, dataset.unscale(held_out.forecast, origins))
    if refit:
        model = _refitted(config, model, dataset, results["best_step"], mesh)
    last = dataset.splits.ends[:, 2 if refit else 1] - 1
    return Fitted(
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


def _refitted(
    config: Config, model: Model, dataset: Dataset, steps: int, mesh: DeviceMesh
) -> Model:
    """Goes on from the best weights, for as many steps again, over the windows of all rows."""
    panel, train = dataset.panel, config.train
    origins = origins_between(panel, dataset.config, panel.starts, panel.ends)
    if line := solved(model, dataset, origins):
        _log.info(f"Refitted on all rows: {len(origins):,} windows.")
        return line
    epochs = -(-steps // train.epoch_length(len(dataset.splits.train)))
    train = dataclasses.replace(
        train, epochs=epochs, patience=None, max_steps=steps, select_by="mse"
    )
    # Nothing is held out any more, so validation only shows that the weights are sound.
    splits = dataclasses.replace(dataset.splits, train=origins, validation=origins[-1:])
    _log.info(f"Refitting on all rows: {steps:,} more steps over {len(origins):,} windows.")
    dataset = dataclasses.replace(dataset, splits=splits)
    slot = Slot.of(model, dataset, train)
    train_in_memory(model, dataset, slot, mesh)
    return with_params(model, *jax.device_put(weights_to_score(slot.snapshot.state)))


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
