"""Brings what an earlier format version stored to today's form. Every reader passes through here.

docs/formats.md lists the changes. A record tells its age by what it has and lacks, and a setting
that it lacks had its default, unless a function here says otherwise.
"""

import contextlib
import dataclasses
import json
import re
from typing import Any

import numpy as np

from autoformer_jax.data.config import SYNTHETIC, DataConfig
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.errors import MissingCodeError
from autoformer_jax.evaluation.calibration import MAIN_BAND, OWN_SCORES
from autoformer_jax.layers.initial import Undrawn
from autoformer_jax.models import PretrainedConfig
from autoformer_jax.models.blend.model import RecipeCandidateConfig
from autoformer_jax.models.registry import find_class
from autoformer_jax.models.weights import params_of
from autoformer_jax.models.zero_shot.network import DEPTH, ENCODER_WIDTH, Network
from autoformer_jax.runs.stored_values import stored_defaults, stored_fields
from autoformer_jax.runs.sweep_config import SweepConfig
from autoformer_jax.training.checkpoint import Checkpoint
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.snapshot import by_name

Record = dict[str, Any]
Arrays = dict[str, np.ndarray]

# The deviations of the windows that a blend's recipe read before training measured them.
_RECIPE_DEVIATIONS = (0.03, 10.0)


def migrated_record(record: Record, *, is_candidate: bool = False) -> Record:
    """Returns the record of a work folder, a sweep or a forecaster, as it would be today.

    Its ``inherited`` names each setting that was changed here, beside the value that the setting
    has in a command which does not ask for the change. `Folder.continued` lets such a command
    resume. ``is_candidate`` says that the folder is one of those in a blend's.
    """
    usual = {"data": stored_defaults(DataConfig), "train": stored_defaults(TrainConfig)}
    usual |= {"sweep": stored_defaults(SweepConfig)} if "sweep" in record else {}
    filled = {section: usual[section] | record[section] for section in usual}
    filled["model"] = _defaults_of(record["model"]) | record["model"]
    absent: Record = {"static": [], "probes": [] if "sweep" in record else {}, "holidays": {}}
    now = absent | record | filled | {"data": filled["data"] | _earlier_data(record, is_candidate)}
    now["model"] = _model(record["model"], record, is_candidate)
    if record["model"].get("class") == "ShippedConfig":
        now["probes"] = {}
    if record.get("calibration_windows", 0) is None:  # It was pretrained, or a blend.
        now["calibration_windows"] = record["results"].get("validation", {}).get("windows", 0)
    now.setdefault("held_out_windows", now.get("calibration_windows"))
    unset = {"data": usual["data"], "model": filled["model"]}
    inherited = {
        f"{section}.{name}": unset[section].get(name)
        for section in unset
        for name, value in now[section].items()
        if value != filled[section].get(name) and name != "aggregate"  # That must be asked for.
    }
    if now["model"]["name"] in ("pretrained", "blend") and "cross_series" not in record["data"]:
        inherited["data.context"] = None  # Its default was shorter.
    return now | {"inherited": inherited | record.get("inherited", {})}


def _earlier_data(record: Record, is_candidate: bool) -> Record:
    """Returns the settings of the data that were not what their defaults are now."""
    data, settings = record["data"], Record()
    if "robust" not in data and (data["path"] or data.get("corpus")):
        settings["robust"] = False
    is_learned = record["model"]["name"] in ("blend", "pretrained", "zero_shot", "tuned")
    if "parts" not in data and (data["path"] or data.get("corpus")):
        settings |= {} if is_learned or is_candidate else {"parts": "model"}
    if "aggregate" not in data:
        if data.get("common_split") is None:
            is_blend = is_candidate or record["model"]["name"] == "blend"
            settings["common_split"] = not data["path"] or is_blend
        if data.get("holidays") and record.get("series") != []:
            settings |= {
                "weekend": ["Sat", "Sun"],
                "dated_by": "first",
                "closed_on_holidays": False,
            }
        if data["path"] and "data_fingerprint" in record:  # The hash admits no other table.
            settings["aggregate"] = "mean"
    if record["format_version"] == 1:
        settings = stored_fields(DataConfig(**data | settings).with_standards())
    members = record["model"].get("members") if record["model"]["name"] == "average" else None
    first = _parsed(members[0]) if members else record["model"]
    return settings | ({"harmonics": 1} if _had_one_harmonic(first, record) else {})


def _had_one_harmonic(model: Record, record: Record) -> bool:
    """Says whether ``timeF`` took one sine and cosine of each cycle, as it first did on a table."""
    is_first = record["format_version"] == 1 and bool(record["data"]["path"])
    return model.get("embedding") == "timeF" and not model.get("paper_features", not is_first)


def _model(stored: Record, record: Record, is_candidate: bool = False) -> Record:
    model = dict(stored)
    if _had_one_harmonic(model, record):
        model["embedding"] = "cycles"
    model.pop("paper_features", None)
    if model["name"] == "blend" and "recipe_context" in model:
        model = _blend(model)
    if is_candidate and model["name"] == "autoformer" and "paper_features" in stored:
        model["name"] = RecipeCandidateConfig.name
    if model["name"] == "tuned" and "class" not in model:
        model.pop("adapts", None)
    if model["name"] == "average" and "class" not in model:
        model["members"] = [_model(_parsed(x), record) for x in model["members"]]
    if "fixed_lags" in model and "sampled_steps" in model and "weights" not in model:
        model["weights"] = "shipped" if _began_as_shipped(model, record) else "random"
        if model.get("class") == "ShippedConfig":  # That of pretrained_start.py is now built in.
            del model["class"]
            model["weights"] = "shipped"
    if "fixed_lags" in model and "recent" not in model:  # It read its whole context by lag.
        model["recent"] = max(record["data"]["context"] or 0, PretrainedConfig.recent)
    return _defaults_of(model) | model


def _parsed(member: str | Record) -> Record:
    """An average's members were JSON within the JSON."""
    return dict(json.loads(member) if isinstance(member, str) else member)


def _defaults_of(model: Record) -> Record:
    """Returns those of a model's class. One of the user's is compared only if it is defined."""
    with contextlib.suppress(MissingCodeError):
        return stored_defaults(find_class(model["name"], model.get("class")))
    return {}


def _blend(model: Record) -> Record:
    """A blend had its recipe's settings among its own."""
    usual = stored_defaults(RecipeCandidateConfig)
    recipe = usual | {
        name: model[name] for name in usual.keys() & model.keys() - {"name", "quantiles"}
    }
    candidates = [recipe if x == "recipe" and recipe != usual else x for x in model["candidates"]]
    kept = {name: model[name] for name in ("name", "step", "season", "future")}
    return kept | {"candidates": candidates, "whole_context": model["recipe_context"]}


def _began_as_shipped(model: Record, record: Record) -> bool:
    """Says whether a pretrained architecture had not been given random weights to start from."""
    if "class" in model or model["width"] != PretrainedConfig.width:
        return False
    is_run = "data_fingerprint" in record
    return model["name"] != "pretrained" or not is_run or bool(record.get("starting_weights"))


def migrated_arrays(arrays: Arrays, record: Record) -> Arrays:
    """Returns a forecaster's arrays, or a checkpoint's, as they would be today."""
    renamed = {"calibration.quantiles": "scores", "calibration.usual_unrest": "usual_volatility"}
    arrays = {f"calibration.{renamed[x]}" if x in renamed else x: arrays[x] for x in arrays}
    if record["model"]["name"] == "blend" and "buffers.stretch" in arrays:
        arrays = _blend_arrays(arrays, record)
    return _with_grown_networks(arrays)


def _with_grown_networks(arrays: Arrays) -> Arrays:
    """Pads a pretrained network from before the calendar with zeros, which turn all new parts off.

    An optimiser's state has such networks too, and may hold their matrices apart from the rest.
    """
    arrays = dict(arrays)
    for name in list(arrays):
        prefix, own, _ = name.partition("network.local_in.")
        if not own or name.replace("local_in", "recalled_in") in arrays:
            continue
        stored, is_matrix = arrays[name], name.endswith("kernel")
        members = stored.shape[: -1 - is_matrix]  # A sweep has an axis for them.
        network = Network(stored.shape[-1], ENCODER_WIDTH, DEPTH, bfloat16=False, rngs=Undrawn())
        for key, like in by_name({f"{prefix}network": params_of(network)}).items():
            if (like.ndim == 2) == is_matrix:
                grown, old = np.zeros(members + like.shape, stored.dtype), arrays.get(key)
                if old is not None:
                    grown[tuple(map(slice, old.shape))] = old
                arrays[key] = grown
    return arrays


def _blend_arrays(arrays: Arrays, record: Record) -> Arrays:
    names = [x if isinstance(x, str) else x["name"] for x in record["model"]["candidates"]]
    within = rf"^(params|buffers)\.({'|'.join(names)})\."
    arrays = {re.sub(within, r"\1.candidates.\2.", name): x for name, x in arrays.items()}
    ranges = [_RECIPE_DEVIATIONS if name == "recipe" else (0, np.inf) for name in names]
    arrays["buffers.deviations"] = np.array(ranges, np.float32)
    # The blend calibrated itself, by one factor on its 80% band and another on the tails.
    inner, outer = arrays.pop("buffers.stretch").T[:, None, :, None]
    scores, end = OWN_SCORES[:, None, None], OWN_SCORES[MAIN_BAND]
    stretched = inner * scores.clip(max=end) + outer * (scores - end).clip(0)
    arrays["calibration.scores"] = stretched.repeat(len(record["shapes"]["targets"]), axis=2)
    if "buffers.hourly" in arrays:
        arrays["calibration.hourly"] = arrays.pop("buffers.hourly")
    return arrays


def migrated_checkpoint(checkpoint: Checkpoint, record: Record) -> Checkpoint:
    """Does the same for the checkpoint of a run or a sweep."""

    def scored(progress: Record) -> Record:
        """In format version 1 the score was always the MSE."""
        scores = {
            "validation_score": progress["validation_mse"],
            "best_score": progress["best_mse"],
        }
        return scores | progress

    facts = checkpoint.metadata
    if "members" in facts:
        members = [x | {"progress": scored(x["progress"])} for x in facts["members"]]
    facts = facts | {"members": members} if "members" in facts else scored(facts)
    arrays = migrated_arrays(checkpoint.arrays, record)
    return dataclasses.replace(checkpoint, arrays=arrays, metadata=facts)


def comparable(settings: Record, record: Record) -> Record:
    """Returns a run's settings without the model's class, if the record is too old to name it."""
    is_named = record["format_version"] > 1
    return {name: x for name, x in settings.items() if is_named or name != "model.class"}


def is_same_data(dataset: Dataset, record: Record) -> bool:
    """Compares the fingerprints. Before format version 3, it was of the rows without faults."""
    if "cross_series" not in record["data"] and dataset.config.corpus == (SYNTHETIC,):
        return True  # It goes on with today's generator.
    forms = (dataset, dataclasses.replace(dataset, given=None)) if dataset.given else (dataset,)
    return any(each.fingerprint() == record["data_fingerprint"] for each in forms)
