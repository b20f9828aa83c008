"""Makes a forecaster: by a run, its calibration and a refit, or from a pretrained model."""

import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from autoformer_jax import models
from autoformer_jax.batch import LONG_CONTEXTS, Shapes
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.preprocessor import Preprocessor
from autoformer_jax.data.scaling import StaticEncoding
from autoformer_jax.data.splits import Origins, at_most, least_scored, origins_between
from autoformer_jax.errors import UserError, name_differences
from autoformer_jax.evaluation.calibration import Calibration, Part
from autoformer_jax.forecaster import store
from autoformer_jax.forecaster.fitted import Fitted, is_zoned
from autoformer_jax.messages import log_validation
from autoformer_jax.models import Model
from autoformer_jax.models.weights import buffers_of, params_of
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.preparation import Run, resized
from autoformer_jax.runs.procedure import trained_further
from autoformer_jax.runs.results import Trained
from autoformer_jax.runs.run import procedure_for, set_up
from autoformer_jax.runs.stored_config import settings
from autoformer_jax.runs.stored_values import stored_value
from autoformer_jax.runs.writer import Writer
from autoformer_jax.storage.files import PathLike
from autoformer_jax.tables.panel import Indices, instants_of
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.sharding import DeviceMesh, own_meshes
from autoformer_jax.training.trainer import Callbacks

_log = logging.getLogger(__name__)

# So many errors are enough to calibrate on, and each takes a few hundred bytes meanwhile.
_MOST_CALIBRATION_VALUES = 1_000_000
# The settings of the data that give a model's weights their meaning.
_INHERITED = (
    *("context", "horizon", "past", "future", "static", "categorical"),
    *("calendar", "calendar_step", "harmonics", "transforms", "lead"),
    *("holidays", "weekend", "dated_by", "closed_on_holidays"),
)
# Between two tables these do too. A corpus has many of each.
_OF_TABLES = ("targets", "frequency", "timezone", "season", "absent")


@own_meshes()
def fit_forecaster(
    config: Config,
    dataset: Dataset,
    workdir: PathLike | None,
    *,
    refit: bool,
    earlier: Fitted | None = None,
    start_from: Model | None = None,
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
        start_from: Without one, the model whose weights it starts from.
        callbacks: The user's.
        quiet: As in `Procedure.train`.
        mesh: The devices. None: all.
    """
    refit, folder = refit and not config.data.corpus, WorkFolder(workdir) if workdir else None
    earlier = earlier and before_the_test(earlier, dataset)
    start = earlier.model if earlier else start_from
    weights = (params_of(start), buffers_of(start)) if start else ()
    run = set_up(config, dataset, mesh or DeviceMesh.of(), folder, *weights)
    train = procedure_for(config.model).train
    if folder is None:
        return calibrated(run, train(run, callbacks), refit, earlier)
    path, hosts = folder.path / store.IN_WORK_FOLDER, run.hosts
    hosts.leader(store.require_room_in, folder.path)
    with Writer(folder, hosts, on_metrics=log_validation) as writer:
        trained = train(run, callbacks, writer, quiet=quiet)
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


def before_the_test(earlier: Fitted, dataset: Dataset) -> Fitted:
    """Returns it as it was before its refit if that saw these test rows, which leaves none."""
    if earlier.held_out and not dataset.config.corpus:
        return earlier.held_out if _has_seen(earlier, dataset, dataset.splits.test) else earlier
    return earlier


def calibrated(run: Run, trained: Trained, refit: bool, earlier: Fitted | None = None) -> Fitted:
    """Calibrates the intervals on the validation windows, and then refits if asked to."""
    config, dataset, panel = run.config, run.dataset, run.dataset.panel
    preprocessor = Preprocessor(config=config.data, needs=dataset.needs, static=dataset.static)
    origins = procedure_for(config.model).held_out_origins(run)
    parts: dict[str, Any] = {
        "config": config,
        "calibration": Calibration.fit(dataset, held_out_forecasts(run, trained.model, origins)),
        "model": trained.model,
        "results": trained.results,
    }
    if config.data.corpus:  # It keeps nothing of each series, as they are too many.
        nothing = np.zeros(0, np.int64)
        return Fitted(**parts, preprocessor=preprocessor, trained_until=nothing, zoned=False)
    instants = instants_of(panel.frame.index)
    fitted = Fitted(
        **parts,
        preprocessor=dataclasses.replace(preprocessor, keys=panel.keys, scaler=dataset.scaler),
        trained_until=instants[np.maximum(dataset.splits.ends[:, 1] - 1, panel.starts)],
        zoned=is_zoned(panel.frame.index),
    )
    if earlier and earlier.knows_series:
        fitted = _after(earlier, fitted, dataset)
    if not refit:
        return fitted
    until = fitted.trained_until.copy()
    last = np.maximum(dataset.splits.ends[:, 2] - 1, panel.starts)
    np.maximum.at(until, fitted.preprocessor.positions(panel.keys), instants[last])
    # The test windows are held out too, unless the starting weights have seen them.
    splits = origins, np.asarray(dataset.splits.test)
    unseen = [x for x in splits if not (earlier and _has_seen(earlier, dataset, x))]
    refitted = _refitted(run, fitted, np.sort(np.concatenate([origins[:0], *unseen])))
    return dataclasses.replace(refitted, trained_until=until, held_out=fitted)


def _has_seen(fitted: Fitted, dataset: Dataset, origins: Origins) -> bool:
    """Says whether it has learned from the first row of any of these windows."""
    panel, rows = dataset.panel, np.asarray(origins)
    seen = fitted.seen_until(panel)[panel.series_of(rows)]
    return bool((instants_of(panel.frame.index)[rows] <= seen).any())


def inheriting(data: DataConfig, earlier: Fitted) -> DataConfig:
    """Returns the settings with those that are left open taken from the starting weights'."""
    if earlier.is_pretrained:  # It has no data of its own.
        return data
    there = settings_behind_weights(
        earlier.config.data, tables=earlier.knows_series and not data.corpus
    )
    there |= {name: getattr(earlier.config.data, name) for name in ("monotone", "parts")}
    unset = {k: v for k, v in there.items() if getattr(data, k) == getattr(DataConfig, k)}
    return dataclasses.replace(data, **unset)


def static_from(earlier: Fitted, data: DataConfig) -> StaticEncoding | None:
    """Returns the encoding of static columns that the starting weights learned, if it applies."""
    is_alike = len(data.static) == len(earlier.config.data.static)
    return earlier.preprocessor.static if is_alike and not earlier.is_pretrained else None


def require_same_model(earlier: Fitted, config: Config, dataset: Dataset) -> None:
    """Refuses to start from weights that were trained for other columns or sizes."""
    tables = earlier.knows_series and not config.data.corpus

    def meaning(config: Config, zoned: bool) -> dict[str, Any]:
        kept = {k: v for k, v in settings(config).items() if k.startswith("model.")}
        kept.pop("model.weights", None)
        if earlier.is_pretrained:
            return kept
        kept |= {
            f"data.{k}": stored_value(v)
            for k, v in settings_behind_weights(config.data, tables).items()
        }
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


def settings_behind_weights(data: DataConfig, tables: bool) -> dict[str, Any]:
    """Returns the settings that weights depend on, between two ``tables`` or with a corpus."""
    found = {name: getattr(data, name) for name in (*_INHERITED, *(_OF_TABLES if tables else ()))}
    return found if tables else found | {"calendar_step": data.calendar_step or data.frequency}


def _refitted(run: Run, fitted: Fitted, origins: Indices) -> Fitted:
    """Weighs and calibrates on these held-out windows, and then trains on those of all rows."""
    procedure, dataset, model = procedure_for(run.config.model), run.dataset, fitted.model
    if len(origins):
        model = procedure.reweighed(run, model, origins)
        calibration = Calibration.fit(dataset, held_out_forecasts(run, model, origins))
        fitted = dataclasses.replace(fitted, calibration=calibration)
    panel, least = dataset.panel, least_scored(dataset.needs)
    every = origins_between(panel, dataset.config, panel.starts, panel.ends, least)
    splits = dataclasses.replace(dataset.splits, train=every, validation=())
    run = dataclasses.replace(run, dataset=dataclasses.replace(dataset, splits=splits))

    def further(own: Run, best_step: int) -> Model:
        name, windows = own.config.model.name, own.dataset.training_windows
        if not own.takes_steps:
            _log.info(f"Refitted {name} on all rows: {windows:,} windows.")
            return own.solved().model
        steps = max(int(procedure.refit_share * best_step), 1)
        _log.info(f"Refitting {name} on all rows: {steps:,} more steps over {windows:,} windows.")
        return trained_further(own, steps)

    model = procedure.with_each_part(run, model, fitted.results, further)
    return dataclasses.replace(fitted, model=model)


def held_out_forecasts(run: Run, model: Model, origins: Indices) -> Iterator[Part]:
    """Yields the model's forecasts from a sample of the origins, to calibrate on."""
    shapes = run.dataset.shapes
    most = max(_MOST_CALIBRATION_VALUES // (shapes.horizon * len(shapes.targets)), 200)
    origins = at_most(origins, most)
    for part in run.held_out.of(model, origins):
        yield part.origins, part.outputs


def _after(earlier: Fitted, fitted: Fitted, dataset: Dataset) -> Fitted:
    """Remembers the series and the rows that the starting weights were trained on."""
    seen, panel = earlier.seen_until(dataset.panel), dataset.panel
    calibration, model = fitted.calibration, fitted.model
    if _has_seen(earlier, dataset, dataset.splits.validation):
        _log.warning(
            "The starting weights have seen rows that this run held out, so its scores may flatter"
            " it. The intervals are not calibrated on those rows, and a backtest skips them."
        )
        calibration = earlier.calibration
        model = procedure_for(model.config).weighed_like(model, earlier.model)
    until, every = np.maximum(fitted.trained_until, seen), np.ones(len(seen), bool)
    both = earlier.with_series(panel.keys, dataset.scaler, until, every)
    known = {name: getattr(both.preprocessor, name) for name in ("keys", "scaler")}
    return dataclasses.replace(
        fitted,
        preprocessor=dataclasses.replace(fitted.preprocessor, **known),
        trained_until=both.trained_until,
        calibration=calibration,
        model=model,
    )


LONGEST_HORIZON, LONGEST_CONTEXT = 720, LONG_CONTEXTS[-1]


def in_place_of_a_fit(data: DataConfig, cause: UserError) -> Fitted:
    """Returns the pretrained forecaster for a table that is too short to hold any rows out."""
    if data.reach > LONGEST_HORIZON:
        raise cause
    _log.warning("%s Until then the pretrained model forecasts as it is, with no scores.", cause)
    return pretrained_forecaster(data, None)


def pretrained_forecaster(data: DataConfig, model: models.Model | None) -> Fitted:
    """Returns one for tables with these settings. ``model`` replaces the shipped one."""
    if data.reach > LONGEST_HORIZON or (data.context or 0) > LONGEST_CONTEXT:
        raise UserError(
            f"The pretrained model takes a horizon of up to {LONGEST_HORIZON} steps with its lead,"
            f" and a context of up to {LONGEST_CONTEXT:,}. Resample the table to longer steps, or"
            " fit a model."
        )
    if not isinstance(model, models.Model | None):
        raise UserError(
            f"model is a {type(model).__name__}. Give a trained model, such as af.runs.load_model"
            " returns."
        )
    model = model or models.pretrained(dated=True)
    config, needs = model.config.for_tables(), model.config.needs
    if data.static:
        _log.info("A pretrained model passes over data.static.")
    context = data.context or (needs.most_history if needs.any_size else model.shapes.context)
    data = dataclasses.replace(data, context=context)
    preprocessor = Preprocessor(config=data, needs=needs, static=StaticEncoding())
    # One of several targets takes as many, and others take each target alone.
    targets = 1 if needs.any_size else len(model.shapes.targets)
    shapes = Shapes(
        context=context,
        horizon=data.reach,
        channels=targets + len(data.past),
        marks=preprocessor.calendar_marks + len(data.known_ahead),
        targets=tuple(range(targets)),
    )
    return Fitted(
        config=Config(data=data, model=config, train=TrainConfig(**config.usual_training)),
        model=resized(model, shapes, config),
        preprocessor=preprocessor,
        trained_until=np.zeros(0, np.int64),
        zoned=False,
        calibration=Calibration(),
        results={},
    )
