"""From a finished run to a forecaster: its intervals, and on request a refit on all rows."""

import dataclasses
import functools
import logging
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.from_table import origins_between
from autoformer_jax.data.scaling import Scaler
from autoformer_jax.data.splits import at_most
from autoformer_jax.errors import UserError, name_differences
from autoformer_jax.forecaster import store
from autoformer_jax.forecaster.fitted import Fitted, is_zoned
from autoformer_jax.forecaster.intervals import Calibration
from autoformer_jax.models import Model
from autoformer_jax.runs.config import Config, settings
from autoformer_jax.runs.files import PathLike
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.parts import solved, start_of
from autoformer_jax.runs.writer import Writer
from autoformer_jax.tables.panel import instants_of
from autoformer_jax.training.hosts import Hosts
from autoformer_jax.training.loop import Loop
from autoformer_jax.training.prediction import all_forecasts
from autoformer_jax.training.sharding import DeviceMesh
from autoformer_jax.training.state import params_of, with_params

_log = logging.getLogger(__name__)

_MOST_CALIBRATION_VALUES = 10_000_000
# The settings of the data that give a model's weights their meaning.
INHERITED = (
    *("context", "horizon", "targets", "past", "future", "frequency"),
    *("timezone", "calendar", "transforms", "season"),
)


def finish_run(
    config: Config,
    workdir: PathLike,
    dataset: Dataset,
    *,
    refit: bool = False,
    earlier: Fitted | None = None,
) -> Fitted:
    """Makes the forecaster of a finished run, and keeps it in the run's folder.

    Under `jax.distributed`, every process calls this.

    Args:
        config: The run's settings.
        workdir: Its folder.
        dataset: Its data.
        refit: Whether to train further, on all rows.
        earlier: The forecaster whose weights it started from.
    """
    config = Config(data=dataset.config, model=config.model, train=config.train)
    folder, mesh = WorkFolder(workdir), DeviceMesh.of()
    hosts, place = Hosts(mesh), folder.path / store.IN_WORK_FOLDER
    with Writer(folder, hosts) as writer:
        checkpoint = writer.claim(lambda: store.require_room(place, overwrite=True))
        results = hosts.ask_leader(folder.read_results)
        kept = hosts.leader(lambda: store.load(place) if store.locate(place) else None)
        if hosts.ask_leader(lambda: bool(kept and kept.refitted)) and not refit:
            _log.info("This folder's forecaster was refitted on all rows, and stays so.")
            refit = True
        if mesh.processes == 1 and kept and (kept.results, kept.refitted) == (results, refit):
            return kept
        assert checkpoint
        model, start = start_of(config, dataset.shapes)
        model = with_params(model, start.resumed(checkpoint).chosen)
        fitted = calibrated(config, model, dataset, results, mesh, refit=refit)
        fitted = _after(earlier, fitted, dataset) if earlier else fitted
        writer.write(functools.partial(store.save, fitted, place, overwrite=True))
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
        keys=panel.keys,
        scaler=dataset.scaler,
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
    if solution := solved(config, dataset, origins):
        _log.info(f"Refitted on all rows: {len(origins):,} windows.")
        return with_params(model, solution)
    epochs = -(-steps // train.epoch_length(len(dataset.splits.train)))
    train = dataclasses.replace(train, epochs=epochs, patience=None, max_steps=steps)
    # Nothing is held out any more, so validation only shows that the weights are sound.
    splits = dataclasses.replace(dataset.splits, train=origins, validation=origins[-1:])
    _log.info(f"Refitting on all rows: {steps:,} more steps over {len(origins):,} windows.")
    _, start = start_of(config, dataset.shapes, params_of(model))
    loop = Loop(model, dataclasses.replace(dataset, splits=splits), train, mesh, start)
    for _ in loop.run():
        pass
    return with_params(model, loop.snapshot.state.params)


def _after(earlier: Fitted, fitted: Fitted, dataset: Dataset) -> Fitted:
    """Remembers the series and the rows that the starting weights were trained on."""
    positions, panel = earlier.positions(dataset.panel), dataset.panel
    seen = np.where(positions < 0, np.iinfo(np.int64).min, earlier.trained_until[positions])
    validation = np.asarray(dataset.splits.validation)
    calibration = fitted.calibration
    if (instants_of(panel.frame.index)[validation] <= seen[panel.series_of(validation)]).any():
        _log.warning(
            "The starting weights have seen rows that this run held out, so its scores may flatter"
            " it. The intervals stay as they were calibrated, and a backtest skips those rows."
        )
        calibration = earlier.calibration
    others = ~pd.Index(earlier.keys).isin(fitted.keys)
    return dataclasses.replace(
        fitted,
        keys=[*fitted.keys, *np.array(earlier.keys)[others].tolist()],
        scaler=Scaler(
            np.concatenate([fitted.scaler.mean, earlier.scaler.mean[others]]),
            np.concatenate([fitted.scaler.deviation, earlier.scaler.deviation[others]]),
        ),
        trained_until=np.append(
            np.maximum(fitted.trained_until, seen), earlier.trained_until[others]
        ),
        calibration=calibration,
    )
