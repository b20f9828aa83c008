"""A config as folders store it, and the settings by which a folder knows its run."""

import dataclasses
import hashlib
import json
import operator
from collections.abc import Mapping
from typing import Any

from etils import epath

from autoformer_jax.data.config import DataConfig
from autoformer_jax.errors import MissingCodeError, name_differences
from autoformer_jax.models import ModelConfig
from autoformer_jax.models.registry import find_class, is_built_in
from autoformer_jax.runs.config import SECTIONS, Config
from autoformer_jax.runs.migrations import migrated
from autoformer_jax.runs.stored_values import MissingCode, restored_value, stored_value
from autoformer_jax.storage.files import reading, unknown_version
from autoformer_jax.tables.config import READING
from autoformer_jax.training.config import TrainConfig

Stored = Mapping[str, Any]

# These change where a run pauses or what memory it takes, and never its weights at a given step.
_PACING = tuple(
    f"train.{name}"
    for name in ("max_steps", "steps_per_dispatch", "checkpoint_every", "remat", "reader_processes")
)
# These say where the data is and how it is written. The fingerprint of its rows stands for them.
_SOURCE = tuple(f"data.{name}" for name in ("path", "corpus", *READING))
FREE_TO_CHANGE = _PACING + _SOURCE
# Each host may have the data in a place of its own.
ANY_PLACE = dict.fromkeys(("data.path", "data.corpus"))
# The settings that format version 1 lacks, with the values that its commands stand for. At those
# values they are no part of a run's identity, so its default folder keeps its name.
_ADDED: dict[str, Any] = {
    "data.static": [],
    "data.categorical": [],
    "data.corpus_weights": [],
    "data.calendar_step": None,
    "data.common_split": True,
    "data.weekend": [],
    "data.dated_by": None,
    "data.closed_on_holidays": None,
    "data.robust": True,
    "data.lead": 0,
    "data.holidays": None,
    "data.absent": "missing",
    "data.bounds": [None, None],
    "model.paper_features": True,
    "model.weights": "shipped",
    "model.quantiles": [],
    "model.line_share": 0.0,
    "train.select_by": "mse",
    "train.average": None,
    "train.sign_flips": False,
}


def to_json(config: Config) -> dict[str, Any]:
    """Returns a run's settings, with a data set's standards, so that no later default moves it."""
    parts: tuple[Any, ...] = config.data.with_standards(), config.model, config.train
    stored = {
        section: {f.name: stored_value(getattr(part, f.name)) for f in dataclasses.fields(part)}
        for section, part in zip(SECTIONS, parts, strict=True)
    }
    if not is_built_in(type(config.model)):
        stored["model"]["class"] = type(config.model).__name__
    return stored


def model_from_json(stored: Stored, own: ModelConfig | None) -> ModelConfig:
    """Does what `from_json` does, for the model's section."""
    fields = dict(stored)
    model_class = find_class(fields["name"], fields.pop("class", None), own)
    known = {field.name: field for field in dataclasses.fields(model_class)}
    for name, value in fields.items():
        defaults = [known[name].default] if name in known else []
        fields[name] = restored_value(value, [getattr(own, name, None), *defaults])
        if name not in known or isinstance(fields[name], MissingCode):
            raise MissingCodeError(
                f"The stored model has {name}={value!r}, which {model_class.__name__} lacks. Give"
                " the config file that it was trained with as --config=FILE, or pass config=."
            )
    return model_class(**{name: value for name, value in fields.items() if known[name].init})


def from_json(stored: Stored, given: Config | None = None) -> Config:
    """Undoes `to_json`. The user's own code comes from ``given``, or is defined in this process."""
    model = model_from_json(stored["model"], given.model if given else None)
    train = {
        name: restored_value(value, [getattr(given.train, name)] if given else [])
        for name, value in stored["train"].items()
    }
    data = DataConfig(**stored["data"])
    if given and given.data.corpus and not all(isinstance(x, str) for x in given.data.corpus):
        data = dataclasses.replace(data, corpus=given.data.corpus) if data.corpus else data
    return Config(data=data, model=model, train=TrainConfig(**train))


def read_record(path: epath.Path, newest_version: int, *keys: str) -> dict[str, Any]:
    """Reads the JSON file that says what a folder is, which must have a config and these keys."""
    with reading(path):
        stored = json.loads(path.read_bytes())
        if 1 <= (version := stored["format_version"]) <= newest_version:
            operator.itemgetter(*keys)(stored), settings(stored)
            return migrated(stored, is_candidate=path.parent.parent.name == "candidates")
    raise unknown_version(path, version, newest_version)


def settings(config: Config | Stored) -> dict[str, Any]:
    """Returns the settings of a config or of a stored one, by dotted name."""
    stored = to_json(config) if isinstance(config, Config) else config
    return {f"{section}.{name}": x for section in SECTIONS for name, x in stored[section].items()}


def identity(config: Config | Stored) -> dict[str, Any]:
    """Returns the settings that make a run the run that it is."""
    return {
        name: value
        for name, value in settings(config).items()
        if name not in FREE_TO_CHANGE and not (name in _ADDED and value == _ADDED[name])
    }


def identity_differences(first: Stored, second: Stored, *where: str) -> str:
    """Says in which settings two identities differ. It is empty if they agree."""
    added = {name: value for name, value in _ADDED.items() if name in first or name in second}
    return name_differences(added | dict(first), added | dict(second), *where)


def folder_name(data: DataConfig, identity: Stored, kind: str = "") -> str:
    """Returns a name that the same settings and file always get, and others do not."""
    source = {name: getattr(data, name) for name in ("path", *READING)}
    named = [
        identity,
        # The options that format version 1 lacks count only if they are given.
        [
            x
            for name, x in source.items()
            if x is not None or name not in ("sheet", "wide", "aggregate")
        ],
        *stored_value(data.corpus),
    ]
    digest = hashlib.sha256(json.dumps(named, sort_keys=True).encode()).hexdigest()
    return f"{data.label.partition('.')[0]}{kind}-{digest[:8]}"
