"""A forecaster's folder. docs/formats.md describes it."""

import dataclasses
import secrets
from typing import Any

import numpy as np
from etils import epath

from autoformer_jax.data.preprocessor import Preprocessor
from autoformer_jax.data.scaling import Scaler
from autoformer_jax.data.static import StaticEncoding
from autoformer_jax.errors import UserError
from autoformer_jax.forecaster.fitted import Fitted
from autoformer_jax.forecaster.intervals import Calibration
from autoformer_jax.models.weights import buffers_of, params_of
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.preparation import build_model
from autoformer_jax.runs.probes import probe
from autoformer_jax.runs.stored_config import read_record, to_json
from autoformer_jax.runs.stored_runs import stored_model
from autoformer_jax.storage.files import PathLike, as_path, exists, reading, write_json
from autoformer_jax.training.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from autoformer_jax.training.snapshot import by_name, with_stored_weights

FORMAT_VERSION = 2

# Where a work folder keeps its forecaster.
IN_WORK_FOLDER = "forecaster"
_RECORD, _ARRAYS = "forecaster.json", "arrays"


def save(fitted: Fitted, path: PathLike, *, overwrite: bool) -> None:
    """Writes beside ``path``, and renames the whole into place."""
    folder = as_path(path)
    folder = folder if folder.is_absolute() else folder.resolve()
    entries, config = require_room(folder, overwrite=overwrite), fitted.config
    record = {
        "format_version": FORMAT_VERSION,
        **to_json(config),
        "shapes": dataclasses.asdict(fitted.model.shapes),
        "series": fitted.preprocessor.keys,
        "static": (fitted.preprocessor.static or StaticEncoding()).columns,
        "zoned": fitted.zoned,
        "refitted": fitted.refitted,
        "calibration_windows": fitted.calibration.windows,
        "results": fitted.results,
        "probes": probe(build_model(config.model, fitted.model.shapes, config.train.seed)),
    }
    weights: dict[str, Any] = {
        "params": params_of(fitted.model),
        "buffers": buffers_of(fitted.model),
    }
    if scaler := fitted.preprocessor.scaler:  # One from a corpus knows no series.
        weights |= {"scaler": vars(scaler), "trained_until": fitted.trained_until}
    arrays = by_name(weights) | {
        "calibration.quantiles": fitted.calibration.quantiles,
        "calibration.usual_unrest": fitted.calibration.usual_volatility,
    }
    partial, old = (
        folder.with_name(f".{folder.name}.{state}-{secrets.token_hex(3)}")
        for state in ("partial", "old")
    )
    partial.mkdir(parents=True)
    try:
        write_checkpoint(partial / _ARRAYS, Checkpoint(number=0, arrays=arrays, metadata={}))
        write_json(partial / _RECORD, record)
        if entries is not None:
            folder.rename(old)
        partial.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        for leftover in (partial, old):
            if leftover.exists():
                leftover.rmtree()


def require_room(folder: epath.Path, *, overwrite: bool) -> set[str] | None:
    """Refuses a path that holds what is not ours to replace. Returns the names in it, if any."""
    if not exists(folder):
        return None
    names = {entry.name for entry in folder.iterdir()} if folder.is_dir() else {folder.name}
    if names and not (_RECORD in names and names <= {_RECORD, _ARRAYS}):
        raise UserError(f"{folder} holds other files than a forecaster's. Give another path.")
    if names and not overwrite:
        raise UserError(f"{folder} holds a forecaster. Give another path, or overwrite=True.")
    return names


def locate(path: PathLike) -> epath.Path | None:
    """Finds the forecaster at ``path``, or that of the run or the sweep whose folder it is."""
    folder = as_path(path)
    candidates = (folder, folder / IN_WORK_FOLDER, folder / "best" / IN_WORK_FOLDER)
    return next((each for each in candidates if exists(each / _RECORD)), None)


def load(path: PathLike, given: Config | None = None) -> Fitted:
    """Opens the forecaster that `locate` finds. A user's own code comes from ``given``."""
    if (folder := locate(path)) is None:
        raise UserError(
            f"{path} holds no forecaster. Give the folder of a saved one, or the work folder of a"
            " finished run on a table or a corpus."
        )
    record = read_record(folder / _RECORD, FORMAT_VERSION, "shapes")
    config, model = stored_model(record, folder / _RECORD, given)
    arrays = read_checkpoint(folder / _ARRAYS).arrays
    model = with_stored_weights(model, arrays)
    with reading(folder / _RECORD):
        trained_until = arrays.get("trained_until", np.zeros(0, np.int64))
        if len(record["series"]) != len(trained_until):
            raise ValueError("its series are not those of the arrays")
        scaler = (
            None
            if config.data.corpus
            else Scaler(arrays["scaler.mean"], arrays["scaler.deviation"])
        )
        return Fitted(
            config=config,
            model=model,
            preprocessor=Preprocessor(
                config=config.data,
                marks=config.model.marks,
                keys=record["series"],
                scaler=scaler,
                static=StaticEncoding(record.get("static", [])),
            ),
            trained_until=trained_until,
            zoned=record["zoned"],
            calibration=Calibration(
                quantiles=arrays["calibration.quantiles"],
                usual_volatility=arrays["calibration.usual_unrest"],
                windows=record["calibration_windows"],
            ),
            results=record["results"],
            refitted=record["refitted"],
            from_corpus=bool(config.data.corpus),
        )
