"""Settings as JSON holds them. Code is stored by its name alone, so a folder never runs any."""

import dataclasses
import enum
import functools
import json
from collections.abc import Iterable
from typing import Any, NoReturn

from autoformer_jax.errors import UserError

_CODE = "python:"


@dataclasses.dataclass(frozen=True)
class MissingCode:
    """Stands for a user's function that a folder names. Only training would call it."""

    name: str

    def __call__(self, *arguments: object) -> NoReturn:
        raise UserError(
            f"Training needs {self.name}, a function in the stored train settings, and a folder"
            " never runs code by itself. Give a config whose TrainConfig has it, as --config=FILE"
            " or in Python as config=."
        )


def stored_value(value: Any) -> Any:
    """Returns a setting as JSON holds it. A function becomes text such as ``python:huber``."""
    if value is None or isinstance(value, str | int | float):
        return value
    if type(value) in (tuple, list):
        return [stored_value(each) for each in value]
    if isinstance(value, dict):
        return {str(key): stored_value(each) for key, each in value.items()}
    if isinstance(value, MissingCode):
        return value.name
    value = value.func if isinstance(value, functools.partial) else value
    if hasattr(value, "__name__"):
        return f"{_CODE}{value.__name__}"
    if dataclasses.is_dataclass(value):
        return f"{_CODE}{type(value).__name__}{json.dumps(stored_value(vars(value)))}"
    return f"{_CODE}{value if isinstance(value, enum.Enum) else type(value).__name__}"


def stored_fields(config: Any) -> dict[str, Any]:
    """Returns each field of a config as `stored_value` gives it."""
    return {x.name: stored_value(getattr(config, x.name)) for x in dataclasses.fields(config)}


def stored_defaults(config_class: Any) -> dict[str, Any]:
    """Does the same for the defaults of a config's class."""
    fields = (x for x in dataclasses.fields(config_class) if x.default is not dataclasses.MISSING)
    return {field.name: stored_value(field.default) for field in fields}


def restored_value(stored: Any, candidates: Iterable[Any]) -> Any:
    """Undoes `stored_value`. Code is the first candidate of its name, or else `MissingCode`."""
    if f'"{_CODE}' not in json.dumps(stored):
        return stored
    return next((x for x in candidates if stored_value(x) == stored), MissingCode(str(stored)))
