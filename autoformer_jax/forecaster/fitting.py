"""From a table's data set to a forecaster: its run, its intervals, and any refit on all rows."""

import dataclasses
import logging
from typing import Any

import numpy as np

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.preprocessor import Preprocessor
from autoformer_jax.data.splits import Origins, at_most, origins_between
from autoformer_jax.data.transforms import Values
from autoformer_jax.errors import UserError, name_differences
from autoformer_jax.forecaster import store
from autoformer_jax.forecaster.fitted import Fitted, is_zoned
from autoformer_jax.forecaster.intervals import Calibration
from autoformer_jax.messages import log_validation
from autoformer_jax.models import Model
from autoformer_jax.models.blend.model import Blend
from autoformer_jax.models.weights import buffers_of, params_of, with_params
from autoformer_jax.runs import blending
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.preparation import Run, solved
from autoformer_jax.runs.results import Trained
from autoformer_jax.runs.run import set_up, trained_in_folder, trained_in_memory
from autoformer_jax.runs.stepping import trained_further
from autoformer_jax.runs.stored_config import settings
from autoformer_jax.runs.stored_values import stored_value
from autoformer_jax.runs.writer import Writer
from autoformer_jax.storage.files import PathLike
from autoformer_jax.tables.panel import Indices, instants_of
from autoformer_jax.training.callbacks import Callbacks
from autoformer_jax.training.prediction import all_forecasts
from autoformer_jax.training.sharding import DeviceMesh

_log = logging.getLogger(__name__)

_MOST_CALIBRATION_VALUES = 10_000_000
# The settings of the data that give a model's weights their meaning.
_INHERITED = (
    *("context", "horizon", "past", "future", "static", "categorical"),
    *("calendar", "calendar_step", "transforms", "lead"),
    *("holidays", "weekend", "dated_by", "closed_on_holidays"),
)
# Between two tables these do too. A corpus has many of each.
_OF_TABLES = ("targets", "frequency", "timezone", "season", "absent")


def fit_forecaster(
    config: Config,
    dataset: Dataset,
    workdir: PathLike | None,
    *,
    refit: bool,
    earlier: Fitted | None = None,
    callbacks: Callbacks = (),
    quiet: bool = False,
    mesh: DeviceMesh | None = None,
) -> Fitted:
    """Trains a run on a table to its end, and returns its forecaster.

    Under `jax.distributed`, every process calls this.

    Args:
        config: The run's settings.
        dataset: Its data.
        workdir: The folder that keeps the run and the forecaster. None: nothing is written.
        refit: Whether to train further, on all rows of a table.
        earlier: The forecaster whose weights it starts from.
        callbacks: The user's.
        quiet: As in `trained_in_folder`.
        mesh: The devices. None: all.
    """
    refit, folder = refit and not config.data.corpus, WorkFolder(workdir) if workdir else None
    if earlier and earlier.held_out and not config.data.corpus:
        # Weights that have seen this run's test rows would leave none to score.
        earlier = earlier.held_out if _has_seen(earlier, dataset, dataset.splits.test) else earlier
    weights = (params_of(earlier.model), buffers_of(earlier.model)) if earlier else ()
    run = set_up(config, dataset, mesh or DeviceMesh.of(), folder, *weights)
    if folder is None:
        return calibrated(run, trained_in_memory(run, callbacks), refit, earlier)
    path, hosts = folder.path / store.IN_WORK_FOLDER, run.hosts
    hosts.leader(store.require_room_in, folder.path)
    with Writer(folder, hosts, on_metrics=log_validation) as writer:
        trained = trained_in_folder(run, folder, writer, callbacks, quiet=quiet)
        kept = hosts.leader(lambda: store.load(path, config) if store.locate(path) else None)

        def is_current() -> bool:
            """One that was refitted or updated stays so."""
            if not kept or kept.results != trained.results:
                return False
            return not refit or _has_seen(kept, run.dataset, run.dataset.splits.test)

        is_kept = hosts.ask_leader(is_current)
        if kept and is_kept and run.mesh.processes == 1:
            return kept
        fitted = calibrated(run, trained, refit, earlier)

        def save() -> None:
            nonlocal fitted
            fitted = store.save(fitted, path, overwrite=True)

        if not is_kept:
            writer.write(save)
    return fitted


def calibrated(run: Run, trained: Trained, refit: bool, earlier: Fitted | None = None) -> Fitted:
    """Calibrates the intervals on the validation windows, and then refits if asked to."""
    config, dataset, panel = run.config, run.dataset, run.dataset.panel
    preprocessor = Preprocessor(config=config.data, marks=config.model.marks, static=dataset.static)
    parts: dict[str, Any] = {
        "config": config,
        "calibration": _calibration(run, trained.model),
        "model": trained.model,
        "results": trained.results,
    }
    if config.data.corpus:  # It keeps nothing of each series, as they are too many.
        nothing = np.zeros(0, np.int64)
        return Fitted(
            **parts, preprocessor=preprocessor, trained_until=nothing, zoned=False, from_corpus=True
        )
    instants = instants_of(panel.frame.index)
    fitted = Fitted(
        **parts,
        preprocessor=dataclasses.replace(preprocessor, keys=panel.keys, scaler=dataset.scaler),
        trained_until=instants[np.maximum(dataset.splits.ends[:, 1] - 1, panel.starts)],
        zoned=is_zoned(panel.frame.index),
    )
    if earlier and not earlier.from_corpus:
        fitted = _after(earlier, fitted, dataset)
    if not refit:
        return fitted
    until, last = (
        fitted.trained_until.copy(),
        np.maximum(dataset.splits.ends[:, 2] - 1, panel.starts),
    )
    np.maximum.at(until, fitted.preprocessor.positions(panel.keys), instants[last])
    model = _refitted(run, trained)
    return dataclasses.replace(fitted, model=model, trained_until=until, held_out=fitted)


def _has_seen(fitted: Fitted, dataset: Dataset, origins: Origins) -> bool:
    """Says whether it has learned from the first row of any of these windows."""
    panel, rows = dataset.panel, np.asarray(origins)
    seen = fitted.seen_until(panel)[panel.series_of(rows)]
    return bool((instants_of(panel.frame.index)[rows] <= seen).any())


def inheriting(data: DataConfig, earlier: Fitted) -> DataConfig:
    """Returns the settings with those that are left open taken from the starting weights'."""
    if earlier.is_pretrained:  # Its weights suit any.
        return data
    there = _meaning(earlier.config.data, tables=not (data.corpus or earlier.from_corpus))
    unset = {k: v for k, v in there.items() if getattr(data, k) == getattr(DataConfig, k)}
    return dataclasses.replace(data, **unset)


def require_same_model(earlier: Fitted, config: Config, dataset: Dataset) -> None:
    """Refuses to start from weights that were trained for other columns or sizes."""
    tables = not (config.data.corpus or earlier.from_corpus)

    def meaning(config: Config, zoned: bool) -> dict[str, Any]:
        kept = {k: v for k, v in settings(config).items() if k.startswith("model.")}
        kept.pop("model.weights", None)
        if earlier.is_pretrained:
            return kept
        kept |= {f"data.{k}": stored_value(v) for k, v in _meaning(config.data, tables).items()}
        spelt = {name: str(value).casefold() for name, value in kept.items()}
        others = (
            {"having a time zone": zoned}
            if tables
            else {"the count of targets": len(config.data.targets) or 1}
        )
        return spelt | {"model.dropout": None} | others

    there = meaning(earlier.config, earlier.zoned)
    here = meaning(config, is_zoned(dataset.table.index))
    if changes := name_differences(there, here, "there", "here"):
        raise UserError(f"start_from has other settings: {changes}. Leave them out, or match them.")


def _meaning(data: DataConfig, tables: bool) -> dict[str, Any]:
    """Returns the settings that weights depend on, between two ``tables`` or with a corpus."""
    found = {name: getattr(data, name) for name in (*_INHERITED, *(_OF_TABLES if tables else ()))}
    return found if tables else found | {"calendar_step": data.calendar_step or data.frequency}


def _refitted(run: Run, trained: Trained) -> Model:
    """Goes on from the best weights, for as many steps again, over the windows of all rows."""
    if isinstance(trained.model, Blend):
        return blending.refitted(run, trained)
    panel, steps = run.dataset.panel, trained.results["best_step"]
    origins = origins_between(panel, run.dataset.config, panel.starts, panel.ends)
    splits = dataclasses.replace(run.dataset.splits, train=origins, validation=())
    run = dataclasses.replace(run, dataset=dataclasses.replace(run.dataset, splits=splits))
    if run.is_solved:
        _log.info(f"Refitted on all rows: {len(origins):,} windows.")
        return solved(trained.model, run.dataset)
    _log.info(f"Refitting on all rows: {steps:,} more steps over {len(origins):,} windows.")
    return trained_further(run, trained.model, steps)


def _calibration(run: Run, model: Model) -> Calibration | None:
    """Measures the errors on the validation windows. A blend's own quantiles are calibrated."""
    if isinstance(model, Blend):
        return None
    origins = np.asarray(run.dataset.splits.validation)
    return Calibration.fit(run.dataset, *calibration_forecasts(run, model, origins))


def calibration_forecasts(run: Run, model: Model, origins: Indices) -> tuple[Indices, Values]:
    """Returns a sample of the origins, and the forecasts from those in original units."""
    dataset, shapes = run.dataset, run.dataset.shapes
    most = max(_MOST_CALIBRATION_VALUES // (shapes.horizon * len(shapes.targets)), 200)
    origins = at_most(origins, most)
    held_out = all_forecasts(model, dataset, origins, run.config.train.batch_size, run.mesh)
    return origins, dataset.unscale(held_out.forecast, origins)


def _after(earlier: Fitted, fitted: Fitted, dataset: Dataset) -> Fitted:
    """Remembers the series and the rows that the starting weights were trained on."""
    seen, panel = earlier.seen_until(dataset.panel), dataset.panel
    calibration, model = fitted.calibration, fitted.model
    if _has_seen(earlier, dataset, dataset.splits.validation):
        _log.warning(
            "The starting weights have seen rows that this run held out, so its scores may flatter"
            " it. The intervals stay as they were calibrated, and a backtest skips those rows."
        )
        calibration = earlier.calibration
        if isinstance(model, Blend):  # Its buffers are its shares and its calibration.
            model = with_params(model, params_of(model), buffers_of(earlier.model))
    until, every = np.maximum(fitted.trained_until, seen), np.ones(len(seen), bool)
    both = earlier.knowing(panel.keys, dataset.scaler, until, every)
    known = {name: getattr(both.preprocessor, name) for name in ("keys", "scaler")}
    return dataclasses.replace(
        fitted,
        preprocessor=dataclasses.replace(fitted.preprocessor, **known),
        trained_until=both.trained_until,
        calibration=calibration,
        model=model,
    )
