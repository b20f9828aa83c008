"""A forecaster's folder. docs/formats.md describes it."""

import dataclasses
import secrets
from collections.abc import Callable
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
from autoformer_jax.storage.files import (
    PathLike,
    absolute,
    as_path,
    entries,
    exists,
    is_remote,
    reaching,
    reading,
    write_bytes,
    write_json,
)
from autoformer_jax.training.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from autoformer_jax.training.snapshot import by_name, with_stored_weights

FORMAT_VERSION = 2

# Where a work folder keeps its forecaster.
IN_WORK_FOLDER = "forecaster"
_RECORD, _ARRAYS = "forecaster.json", "arrays"
# In a bucket, this folder marks a save that is under way, and may hold a spare copy.
_SAVING = ".saving"


def save(fitted: Fitted, path: PathLike, *, overwrite: bool) -> None:
    """Writes a forecaster so that a kill leaves the old one or the new."""
    folder, config, calibration = absolute(as_path(path)), fitted.config, fitted.calibration
    require_room(folder, overwrite=overwrite)
    record = {
        "format_version": FORMAT_VERSION,
        **to_json(config),
        "shapes": dataclasses.asdict(fitted.model.shapes),
        "series": fitted.preprocessor.keys,
        "static": (fitted.preprocessor.static or StaticEncoding()).columns,
        "zoned": fitted.zoned,
        "refitted": fitted.refitted,
        "calibration_windows": calibration.windows if calibration else None,
        "results": fitted.results,
        "probes": probe(build_model(config.model, fitted.model.shapes, config.train.seed)),
    }
    weights: dict[str, Any] = {
        "params": params_of(fitted.model),
        "buffers": buffers_of(fitted.model),
    }
    if scaler := fitted.preprocessor.scaler:  # One from a corpus knows no series.
        weights |= {"scaler": vars(scaler), "trained_until": fitted.trained_until}
    arrays = by_name(weights)
    if calibration:
        arrays["calibration.quantiles"] = calibration.quantiles
        arrays["calibration.usual_unrest"] = calibration.usual_volatility

    def write(target: epath.Path) -> None:
        write_checkpoint(target / _ARRAYS, Checkpoint(number=0, arrays=arrays, metadata={}))
        write_json(target / _RECORD, record)  # Last, since it says that the forecaster is whole.

    with reaching(folder):
        (_replace_in_bucket if is_remote(folder) else _replace_on_disk)(folder, write)


def _replace_in_bucket(folder: epath.Path, write: Callable[[epath.Path], None]) -> None:
    """A bucket renames object by object, so a spare copy stands in while the folder is written."""
    spare = folder / _SAVING
    write_bytes(spare / "begun", b"")
    for target in (spare, folder) if exists(folder / _RECORD) else (folder,):
        (target / _RECORD).unlink(missing_ok=True)
        (target / _ARRAYS).rmtree(missing_ok=True)
        write(target)
    (spare / _RECORD).unlink(missing_ok=True)
    spare.rmtree()


def _replace_on_disk(folder: epath.Path, write: Callable[[epath.Path], None]) -> None:
    """Writes beside the folder, and renames the whole into place."""
    partial, old = (
        folder.with_name(f".{folder.name}.{state}-{secrets.token_hex(3)}")
        for state in ("partial", "old")
    )
    partial.mkdir(parents=True)
    try:
        write(partial)
        if folder.exists():
            folder.rename(old)
        partial.rename(folder)
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        for leftover in (partial, old):
            if leftover.exists():
                leftover.rmtree()


def require_room(folder: epath.Path, *, overwrite: bool) -> None:
    """Refuses a path that holds what is not ours to replace."""
    with reaching(folder):
        is_file = folder.exists() and not folder.is_dir()
    names = set() if is_file else {entry.name for entry in entries(folder)}
    ours = names & {_RECORD, _SAVING} and names <= {_RECORD, _ARRAYS, _SAVING}
    if is_file or (names and not ours):
        raise UserError(f"{folder} holds other files than a forecaster's. Give another path.")
    if _whole(folder) and not overwrite:
        raise UserError(f"{folder} holds a forecaster. Give another path, or overwrite=True.")


def locate(path: PathLike) -> epath.Path | None:
    """Finds the forecaster at ``path``, or that of the run or the sweep whose folder it is."""
    folder = as_path(path)
    candidates = (folder, folder / IN_WORK_FOLDER, folder / "best" / IN_WORK_FOLDER)
    return next(filter(None, map(_whole, candidates)), None)


def _whole(folder: epath.Path) -> epath.Path | None:
    """Returns the folder if it has a record, or else the spare copy of a save that was killed."""
    return next((each for each in (folder, folder / _SAVING) if exists(each / _RECORD)), None)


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
        scaler = calibration = None
        if (windows := record["calibration_windows"]) is not None:
            calibration = Calibration(
                quantiles=arrays["calibration.quantiles"],
                usual_volatility=arrays["calibration.usual_unrest"],
                windows=windows,
            )
        if "scaler.mean" in arrays or (calibration and not config.data.corpus):
            scaler = Scaler(arrays["scaler.mean"], arrays["scaler.deviation"])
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
            calibration=calibration,
            results=record["results"],
            refitted=record["refitted"],
            from_corpus=scaler is None,
        )
