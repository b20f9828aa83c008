"""A forecaster's folder. docs/formats.md describes it."""

import dataclasses
import functools
import secrets
from typing import Any

from etils import epath
from flax import nnx

from autoformer_jax.data.scaling import Scaler
from autoformer_jax.data.windows import Shapes
from autoformer_jax.errors import UserError
from autoformer_jax.forecaster.fitted import Fitted
from autoformer_jax.forecaster.intervals import Calibration
from autoformer_jax.runs.config import from_json, to_json
from autoformer_jax.runs.files import PathLike, as_path, exists, read_versioned, write_json
from autoformer_jax.training.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from autoformer_jax.training.snapshot import by_name, from_names
from autoformer_jax.training.state import params_of, with_params

FORMAT_VERSION = 1

# Where a work folder keeps its forecaster.
IN_WORK_FOLDER = "forecaster"
_RECORD, _ARRAYS = "forecaster.json", "arrays"


def save(fitted: Fitted, path: PathLike, *, overwrite: bool) -> None:
    """Writes beside ``path``, and renames the whole into place."""
    folder = as_path(path)
    folder = folder if folder.is_absolute() else folder.resolve()
    entries = require_room(folder, overwrite=overwrite)
    record = {
        "format_version": FORMAT_VERSION,
        **to_json(fitted.config),
        "shapes": dataclasses.asdict(fitted.model.shapes),
        "series": fitted.keys,
        "zoned": fitted.zoned,
        "refitted": fitted.refitted,
        "calibration_windows": fitted.calibration.windows,
        "results": fitted.results,
    }
    arrays = by_name({"params": params_of(fitted.model)}) | {
        "scaler.mean": fitted.scaler.mean,
        "scaler.deviation": fitted.scaler.deviation,
        "trained_until": fitted.trained_until,
        "calibration.quantiles": fitted.calibration.quantiles,
        "calibration.usual_unrest": fitted.calibration.usual_unrest,
    }
    partial, old = (
        folder.with_name(f".{folder.name}.{state}-{secrets.token_hex(3)}")
        for state in ("partial", "old")
    )
    partial.mkdir(parents=True)
    try:
        write_checkpoint(partial / _ARRAYS, Checkpoint(number=0, arrays=arrays, facts={}))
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
    """The forecaster at ``path``, or that of the run or the sweep whose folder it is."""
    folder = as_path(path)
    places = (folder, folder / IN_WORK_FOLDER, folder / "best" / IN_WORK_FOLDER)
    return next((place for place in places if exists(place / _RECORD)), None)


def load(path: PathLike) -> Fitted:
    if (folder := locate(path)) is None:
        raise UserError(
            f"{path} holds no forecaster. Give the folder of a saved one, or the work folder of a"
            " finished run on a table (--data.path)."
        )
    read_versioned(folder / _RECORD, FORMAT_VERSION, dict)  # A later format may store otherwise.
    parse = functools.partial(_parse, read_checkpoint(folder / _ARRAYS).arrays)
    return read_versioned(folder / _RECORD, FORMAT_VERSION, parse)


def _parse(arrays: dict[str, Any], stored: dict[str, Any]) -> Fitted:
    config = from_json(stored)
    model = config.model.build(Shapes(**stored["shapes"]), rngs=nnx.Rngs(0))
    weights = {name: array for name, array in arrays.items() if name.startswith("params.")}
    if len(stored["series"]) != len(arrays["trained_until"]):
        raise ValueError("its series are not those of the arrays")
    return Fitted(
        config=config,
        model=with_params(model, from_names({"params": params_of(model)}, weights)["params"]),
        keys=stored["series"],
        scaler=Scaler(arrays["scaler.mean"], arrays["scaler.deviation"]),
        trained_until=arrays["trained_until"],
        zoned=stored["zoned"],
        calibration=Calibration(
            quantiles=arrays["calibration.quantiles"],
            usual_unrest=arrays["calibration.usual_unrest"],
            windows=stored["calibration_windows"],
        ),
        results=stored["results"],
        refitted=stored["refitted"],
    )
