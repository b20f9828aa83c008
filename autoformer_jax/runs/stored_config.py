"""A config as folders store it, and the settings by which a folder knows its run."""

import dataclasses
import hashlib
import json
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from autoformer_jax.data.config import DataConfig
from autoformer_jax.errors import MissingCodeError
from autoformer_jax.models import ModelConfig
from autoformer_jax.models.registry import find_class
from autoformer_jax.runs.config import SECTIONS, Config
from autoformer_jax.runs.migrations import migrated_record
from autoformer_jax.runs.stored_values import (
    MissingCode,
    restored_value,
    stored_defaults,
    stored_fields,
)
from autoformer_jax.storage.files import exists, reading, unknown_version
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


def to_json(config: Config) -> dict[str, Any]:
    """Returns a run's settings, with a data set's standards, so that no later default moves it."""
    data, train = stored_fields(config.data.with_standards()), stored_fields(config.train)
    return {"data": data, "model": _model_to_json(config.model), "train": train}


def _model_to_json(config: ModelConfig) -> dict[str, Any]:
    stored = stored_fields(config)
    for field in dataclasses.fields(config):
        if field.metadata.get("models"):
            inner = getattr(config, field.name)
            stored[field.name] = [x if isinstance(x, str) else _model_to_json(x) for x in inner]
    is_ours = type(config).__module__.startswith("autoformer_jax.")
    return stored if is_ours else stored | {"class": type(config).__name__}


def _model_from_json(stored: Stored, given: Sequence[ModelConfig]) -> ModelConfig:
    """Undoes `_model_to_json`. The user's own code comes from the ``given`` config that fits."""
    fields = dict(stored)
    model_class = find_class(fields["name"], fields.pop("class", None), given)
    known = {field.name: field for field in dataclasses.fields(model_class)}
    for name, value in fields.items():
        if name in known and known[name].metadata.get("models"):
            fields[name] = [x if isinstance(x, str) else _model_from_json(x, given) for x in value]
            continue
        defaults = [known[name].default] if name in known else []
        fields[name] = restored_value(value, [*(getattr(x, name, None) for x in given), *defaults])
        if name not in known or isinstance(fields[name], MissingCode):
            raise MissingCodeError(
                f"The stored model has {name}={value!r}, which {model_class.__name__} lacks. Give"
                " the config file that it was trained with as --config=FILE, or pass config=."
            )
    return model_class(**{name: value for name, value in fields.items() if known[name].init})


def from_json(stored: Stored, given: Config | None = None) -> Config:
    """Undoes `to_json`. The user's own code comes from ``given``, or is defined in this process."""
    model = _model_from_json(
        stored["model"], [given.model, *given.model.inner_configs] if given else []
    )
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
            outer = path.parent.parent
            is_candidate = outer.name == "candidates" and exists(outer.parent / path.name)
            return migrated_record(stored, is_candidate=is_candidate)
    raise unknown_version(path, version, newest_version)


def settings(config: Config | Stored) -> dict[str, Any]:
    """Returns the settings of a config or of a stored one, by dotted name."""
    stored = to_json(config) if isinstance(config, Config) else config
    return {f"{section}.{name}": x for section in SECTIONS for name, x in stored[section].items()}


def identity(config: Config | Stored) -> dict[str, Any]:
    """Returns the settings that make a run the run that it is."""
    return {name: value for name, value in settings(config).items() if name not in FREE_TO_CHANGE}


def folder_name(config: Config, identity: Stored, kind: str = "") -> str:
    """Returns a name that the same settings and file always get, and others do not.

    Settings at their defaults are no part of it, so a new setting renames no folder.
    """
    usual = {
        f"{section}.{name}": value
        for section in (*SECTIONS, "sweep")
        for name, value in stored_defaults(type(getattr(config, section))).items()
    }
    source = {name: value for name, value in settings(config).items() if name in _SOURCE}
    given = {k: x for k, x in (dict(identity) | source).items() if x != usual.get(k)}
    text = json.dumps([config.model.name, given], sort_keys=True)
    digest = hashlib.sha256(text.encode()).hexdigest()
    return f"{config.data.label.partition('.')[0]}{kind}-{digest[:8]}"
