"""Gives the record of an earlier format version the settings that it stood for.

docs/formats.md lists them. A record tells its age by the settings that it lacks.
"""

from typing import Any

from autoformer_jax.data.config import DataConfig
from autoformer_jax.models import BlendConfig, PretrainedConfig
from autoformer_jax.runs.stored_values import stored_value

Record = dict[str, Any]


def migrated(record: Record, *, is_candidate: bool = False) -> Record:
    """Returns the record of a work folder, a sweep or a forecaster, as it would be today.

    ``is_candidate`` says that the folder is one of those in a blend's.
    """
    data, model = dict(record["data"]), dict(record["model"])
    if data["path"] or data.get("corpus"):
        data.setdefault("robust", False)
    if "aggregate" not in data:
        data |= _earlier_reading(record, is_blend=is_candidate or model["name"] == BlendConfig.name)
    if record["format_version"] == 1:
        data = stored_value(vars(DataConfig(**data).with_standards()))
        if data["path"] and {"embedding", "d_model", "precision"} <= model.keys():
            model["paper_features"] = False
    if "fixed_lags" in model and "sampled_steps" in model and "weights" not in model:
        model["weights"] = "shipped" if _began_as_shipped(record) else "random"
        if model.get("class") == "ShippedConfig":  # That of pretrained_start.py is now built in.
            del model["class"]
            record, model["weights"] = record | {"probes": {}}, "shipped"
    return record | {"data": data, "model": model}


def _earlier_reading(record: Record, *, is_blend: bool) -> Record:
    """Returns how a table was read and split before there was ``data.aggregate``."""
    data, has_learned = record["data"], record.get("series") != []
    settings: Record = {}
    if data.get("common_split") is None:
        settings["common_split"] = not data["path"] or is_blend
    if data.get("holidays") and has_learned:
        settings |= {"weekend": ["Sat", "Sun"], "dated_by": "first", "closed_on_holidays": False}
    if data["path"] and "data_fingerprint" in record:  # The hash admits no other table.
        settings["aggregate"] = "mean"
    return settings


def _began_as_shipped(record: Record) -> bool:
    """Says whether a pretrained architecture had not been given random weights to start from."""
    model = record["model"]
    if "class" in model or model["width"] != PretrainedConfig.width:
        return False
    is_run = "data_fingerprint" in record
    return (
        model["name"] != PretrainedConfig.name or not is_run or bool(record.get("starting_weights"))
    )
