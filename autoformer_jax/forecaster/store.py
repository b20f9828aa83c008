"""A forecaster's folder. docs/formats.md describes it."""

import dataclasses
import hashlib
import io
import json
import re
from typing import Any

import numpy as np
from etils import epath

from autoformer_jax.data import public_holidays
from autoformer_jax.data.preprocessor import Preprocessor
from autoformer_jax.data.scaling import Scaler, StaticEncoding
from autoformer_jax.errors import UserError
from autoformer_jax.evaluation.calibration import Calibration
from autoformer_jax.forecaster.fitted import Fitted
from autoformer_jax.models import Model
from autoformer_jax.models.weights import buffers_of, params_of
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.migrations import migrated_arrays, migrated_record
from autoformer_jax.runs.preparation import build_model
from autoformer_jax.runs.probes import probe
from autoformer_jax.runs.stored_config import read_record, to_json
from autoformer_jax.runs.stored_runs import stored_model
from autoformer_jax.storage.files import (
    PathLike,
    as_path,
    entries,
    exists,
    is_remote,
    reaching,
    reading,
    write_bytes,
)
from autoformer_jax.storage.lock import sole_writer
from autoformer_jax.training.checkpoint import read_checkpoint
from autoformer_jax.training.snapshot import by_name, with_stored_weights

FORMAT_VERSION = 5

# Where a work folder keeps its forecaster.
IN_WORK_FOLDER = "forecaster"
_RECORD = "forecaster.json"
# Before format version 3, the arrays were an orbax checkpoint in this folder. In a bucket, a save
# that was killed could leave the forecaster in the second.
_OLD_ARRAYS, _OLD_SPARE = "arrays", ".saving"
# The arrays that a refit changed are also kept as they were before it, under this prefix.
_HELD_OUT = "held_out."
_CALIBRATION = ("scores", "hourly", "usual_volatility")
# The holidays of so many past days are kept, to tell whether their package has changed them.
_HOLIDAY_SPAN = np.timedelta64(10 * 366, "D")
# What a save that was killed may leave.
_OURS = rf"arrays-\w{{16}}\.npz|\.(arrays-\w{{16}}\.npz|{_RECORD})\.partial|\.lock|\.lease|\.saving"


def save(fitted: Fitted, path: PathLike, *, overwrite: bool) -> Fitted:
    """Writes a forecaster so that a kill or a full disk leaves the old one or the new.

    The arrays get a file of their own, which is read back. Then one rename replaces the record
    that names it. A single file, as safetensors has, would spare this. But the record could not
    then be read as text, and damage to the arrays would pass unnoticed.

    Returns:
        The forecaster, which remembers this copy. It will not overwrite another's change to that.
    """
    folder, content = as_path(path), io.BytesIO()
    require_room(folder, overwrite=overwrite)
    np.savez(content, allow_pickle=False, **_arrays(fitted))
    digest = hashlib.sha256(content.getvalue()).hexdigest()
    record = _record(fitted) | {"arrays_sha256": digest}
    text, arrays = json.dumps(record, indent=2) + "\n", _arrays_file(folder, digest)
    record = migrated_record(json.loads(text))  # As it will be read.
    stamp = _stamp(record)
    with sole_writer(folder), reaching(folder):
        require_room(folder, overwrite=overwrite)
        _require_unchanged(fitted, folder, stamp)
        write_bytes(arrays, content.getvalue())
        _restored(record, folder, fitted.config)
        write_bytes(folder / _RECORD, text.encode())
        for entry in entries(folder):
            if entry.name in (_OLD_ARRAYS, _OLD_SPARE):
                entry.rmtree()
            elif "arrays-" in entry.name and entry.name != arrays.name:
                entry.unlink()
    return dataclasses.replace(fitted, copies={**fitted.copies, _place(folder): stamp})


def _require_unchanged(fitted: Fitted, folder: epath.Path, stamp: str) -> None:
    known, whole = fitted.copies.get(_place(folder)), _whole(folder)
    if known is not None and whole and _stamp(_read_record(whole)) not in (known, stamp):
        raise UserError(
            f"Another update or save has changed {folder} since this forecaster was loaded from it"
            " or saved in it, and its work would be lost. Load it and update it again, or save this"
            " one elsewhere."
        )


def _place(folder: epath.Path) -> str:
    return str(folder if is_remote(folder) else folder.resolve())


def _stamp(record: dict[str, Any]) -> str:
    """Returns what tells one save from another."""
    return hashlib.sha256(json.dumps(record).encode()).hexdigest()


def _read_record(folder: epath.Path) -> dict[str, Any]:
    return read_record(folder / _RECORD, FORMAT_VERSION, "shapes")


def _record(fitted: Fitted) -> dict[str, Any]:
    config, held_out = fitted.config, fitted.held_out or fitted
    return {
        "format_version": FORMAT_VERSION,
        **to_json(config),
        "shapes": dataclasses.asdict(fitted.model.shapes),
        "series": fitted.preprocessor.keys,
        "static": (fitted.preprocessor.static or StaticEncoding()).columns,
        "zoned": fitted.zoned,
        "holidays": _holidays(fitted),
        "calibration_windows": fitted.calibration.windows,
        "held_out_windows": held_out.calibration.windows,
        "results": fitted.results,
        "probes": {}
        if config.model.is_built_in
        else probe(build_model(config.model, fitted.model.shapes, config.train.seed)),
    }


def _holidays(fitted: Fitted) -> dict[str, Any]:
    place, until = fitted.config.data.holidays, fitted.trained_until
    if place is None:
        return {}
    last = until.max().astype("M8[us]") if len(until) else np.datetime64("today")
    return public_holidays.record_of(place, last - _HOLIDAY_SPAN, last)


def _arrays(fitted: Fitted) -> dict[str, Any]:
    tree: dict[str, Any] = {"params": params_of(fitted.model), "buffers": buffers_of(fitted.model)}
    if scaler := fitted.preprocessor.scaler:  # One from a corpus knows no series.
        tree |= {"scaler": vars(scaler), "trained_until": fitted.trained_until}
    tree["calibration"] = {name: getattr(fitted.calibration, name) for name in _CALIBRATION}
    # NumPy's files know no bfloat16.
    own = {name: x.astype("f4") if x.dtype.kind == "V" else x for name, x in by_name(tree).items()}
    before = _arrays(fitted.held_out) if fitted.held_out else {}
    return own | {
        _HELD_OUT + name: x for name, x in before.items() if not np.array_equal(x, own[name])
    }


def _arrays_file(folder: epath.Path, digest: str) -> epath.Path:
    return folder / f"arrays-{int(digest, 16) >> 192:016x}.npz"


def require_room(folder: epath.Path, *, overwrite: bool) -> None:
    """Refuses a path that holds what is not ours to replace."""
    with reaching(folder):
        is_file = folder.exists() and not folder.is_dir()
    names = set() if is_file else {entry.name for entry in entries(folder)}
    names -= {_RECORD, _OLD_ARRAYS} if names & {_RECORD, _OLD_SPARE} else set()
    others = [folder.name] if is_file else sorted(x for x in names if not re.fullmatch(_OURS, x))
    if others:
        raise UserError(
            f"{folder} holds other files than a forecaster's, such as {others[0]}. Move them, or"
            " give another path."
        )
    if _whole(folder) and not overwrite:
        raise UserError(f"{folder} holds a forecaster. Give another path, or overwrite=True.")


def require_room_in(workdir: PathLike) -> None:
    """Refuses a work folder whose forecaster could not be saved, before any training."""
    if exists(folder := as_path(workdir) / IN_WORK_FOLDER):
        require_room(folder, overwrite=True)


def locate(path: PathLike) -> epath.Path | None:
    """Finds the forecaster at ``path``, or that of the run or the sweep whose folder it is."""
    folder = as_path(path)
    candidates = (folder, folder / IN_WORK_FOLDER, folder / "best" / IN_WORK_FOLDER)
    return next(filter(_whole, candidates), None)


def _whole(folder: epath.Path) -> epath.Path | None:
    return next((each for each in (folder, folder / _OLD_SPARE) if exists(each / _RECORD)), None)


def load(path: PathLike, given: Config | None = None) -> Fitted:
    """Opens the forecaster that `locate` finds. A user's own code comes from ``given``."""
    if not ((located := locate(path)) and (folder := _whole(located))):
        raise UserError(
            f"{path} holds no forecaster. Give the folder of a saved one, or a work folder that"
            " `autoformer train` or Forecaster.fit has finished on a table or a corpus."
        )
    while True:
        record = _read_record(folder)
        try:
            fitted = _restored(record, folder, given)
            break
        except UserError:  # Another process may have replaced it meanwhile.
            if _stamp(_read_record(folder)) == _stamp(record):
                raise
    public_holidays.warn_of_changes(fitted.config.data.holidays, record["holidays"])
    return dataclasses.replace(fitted, copies={_place(located): _stamp(record)})


def _read_arrays(record: dict[str, Any], folder: epath.Path) -> dict[str, np.ndarray]:
    if record["format_version"] < 3:
        return read_checkpoint(folder / _OLD_ARRAYS).arrays
    with reading(folder / _RECORD):
        path = _arrays_file(folder, record["arrays_sha256"])
    with reaching(path):
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            content = b""
    if hashlib.sha256(content).hexdigest() != record["arrays_sha256"]:
        raise UserError(f"{path} is damaged or missing. Restore it from a copy.")
    return dict(np.load(io.BytesIO(content)))


def _restored(record: dict[str, Any], folder: epath.Path, given: Config | None) -> Fitted:
    arrays = _read_arrays(record, folder)
    built = stored_model(record, folder / _RECORD, given)
    before = {
        name.removeprefix(_HELD_OUT): x for name, x in arrays.items() if name.startswith(_HELD_OUT)
    }
    earlier = record | {"calibration_windows": record["held_out_windows"]}
    held_out = _from_arrays(earlier, folder, *built, arrays | before) if before else None
    return dataclasses.replace(_from_arrays(record, folder, *built, arrays), held_out=held_out)


def _from_arrays(
    record: dict[str, Any],
    folder: epath.Path,
    config: Config,
    model: Model,
    arrays: dict[str, np.ndarray],
) -> Fitted:
    arrays = migrated_arrays(arrays, record)
    model = with_stored_weights(model, arrays)
    with reading(folder / _RECORD):
        trained_until = arrays.get("trained_until", np.zeros(0, np.int64))
        if len(record["series"]) != len(trained_until):
            raise ValueError("its series are not those of the arrays")
        calibration = {name: arrays.get(f"calibration.{name}") for name in _CALIBRATION}
        is_of_table = "scaler.mean" in arrays or (record["results"] and not config.data.corpus)
        scaler = Scaler(arrays["scaler.mean"], arrays["scaler.deviation"]) if is_of_table else None
        return Fitted(
            config=config,
            model=model,
            preprocessor=Preprocessor(
                config=config.data,
                needs=config.model.needs,
                keys=record["series"],
                scaler=scaler,
                static=StaticEncoding(record["static"]),
            ),
            trained_until=trained_until,
            zoned=record["zoned"],
            calibration=Calibration(**calibration, windows=record["calibration_windows"]),
            results=record["results"],
        )
