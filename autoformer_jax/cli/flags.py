"""Parses flags into a dataclass, through tyro."""

import ast
import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, get_args, get_origin

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from autoformer_jax.data.sources import SeriesSource
from autoformer_jax.errors import UserError
from autoformer_jax.models import ModelConfig
from autoformer_jax.runs.stored_values import stored_value
from autoformer_jax.runs.sweep_config import Points, Range, SweepConfig
from autoformer_jax.training.config import Function


def parse_axes(words: Sequence[str]) -> dict[str, tuple[Any, ...] | Range]:
    """Returns the values or the range to sweep for each setting, by the setting's name.

    Each word is ``NAME=A,B,C``, ``NAME=LOW..HIGH`` or ``NAME=log:LOW..HIGH``.
    """
    axes: dict[str, tuple[Any, ...] | Range] = {}
    for word in words:
        name, _, text = word.partition("=")
        if not (name and all(text.split(","))):
            raise UserError(f"Write {word!r} as NAME=A,B,C with no spaces, or as NAME=LOW..HIGH.")
        if name in axes:
            raise UserError(f"{name} is given twice. Give all its values in one list.")
        low, dots, high = text.removeprefix("log:").partition("..")
        if name == "data.path":
            axes[name] = tuple(text.split(","))
        elif dots:
            axes[name] = Range(_value(low), _value(high), log=text.startswith("log:"))
        else:
            axes[name] = tuple(_value(part) for part in text.split(","))
    return axes


def _value(text: str) -> Any:
    """Parses a Python literal such as a number or None. Other text, such as ``gelu``, is kept."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


T = TypeVar("T")

_OPTIONAL_NUMBERS = {int | None: int, float | None: float}


def parse_flags(form: type[T], argv: Sequence[str], prog: str, *, default: T | None = None) -> T:
    """Fills ``form`` from dotted flags. A mistake exits with status 2."""
    registry = ConstructorRegistry()
    registry.primitive_rule(_optional_number)
    registry.primitive_rule(_axes)
    registry.primitive_rule(_points)
    registry.primitive_rule(_one_or_more_columns)
    registry.primitive_rule(_name_or_function)
    registry.primitive_rule(_text_or_object)
    return tyro.cli(
        form,
        args=argv,
        prog=prog,
        default=tyro.MISSING_NONPROP if default is None else default,
        use_underscores=True,
        registry=registry,
    )


def flag_names(argv: Sequence[str]) -> list[str]:
    """Returns the names of the flags that were given, such as ``data.path``."""
    return [word[2:].partition("=")[0].replace("-", "_") for word in argv if word[:2] == "--"]


def _optional_number(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[Any] | None:
    """Tyro's own rule for a union answers a typo with a failure for each member."""
    kinds = [kind for union, kind in _OPTIONAL_NUMBERS.items() if info.type == union]
    if not kinds:
        return None
    return PrimitiveConstructorSpec(
        nargs=1,
        metavar=f"{kinds[0].__name__.upper()}|None",
        instance_from_str=lambda words: None if words[0] == "None" else kinds[0](words[0]),
        is_instance=lambda value: isinstance(value, int | float | None),
        str_from_instance=lambda value: [str(value)],
    )


def _name_or_function(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[Any] | None:
    """A flag gives one of the names. Only a config file can give a function."""
    members = get_args(info.type)
    if Function not in members:
        return None
    names = get_args(members[0])
    return PrimitiveConstructorSpec(
        nargs=1,
        metavar="{" + ",".join(names) + "}",
        choices=names,
        instance_from_str=lambda words: words[0],
        is_instance=lambda value: True,
        str_from_instance=lambda value: [stored_value(value)],
    )


def _text_or_object(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[Any] | None:
    """A flag gives a corpus's folder or a model's name. Only a config file can give the object."""
    if info.type not in (str | SeriesSource, str | ModelConfig):
        return None
    return PrimitiveConstructorSpec(
        nargs=1,
        metavar="STR",
        instance_from_str=lambda words: words[0],
        is_instance=lambda value: True,
        str_from_instance=lambda value: [stored_value(value)],
    )


def _one_or_more_columns(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[Any] | None:
    """The flag takes one word, so that a path may follow it. Commas part several names."""
    if info.type != str | tuple[str, ...] | None:
        return None
    return PrimitiveConstructorSpec(
        nargs=1,
        metavar="{None}|STR",
        instance_from_str=lambda words: None if words[0] == "None" else words[0],
        is_instance=lambda value: True,
        str_from_instance=lambda value: [
            ",".join(value) if isinstance(value, tuple) else str(value)
        ],
    )


def _points(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[Any] | None:
    if info.type != Points:
        return None
    return PrimitiveConstructorSpec(
        nargs=1,
        metavar="JSON",
        instance_from_str=lambda words: json.loads(words[0]),
        is_instance=lambda value: True,
        str_from_instance=lambda value: [json.dumps(stored_value(value))],
    )


def _axes(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[Any] | None:
    if get_origin(info.type) is not Mapping:
        return None
    return PrimitiveConstructorSpec(
        nargs="*",
        metavar="NAME=VALUES ...",
        instance_from_str=parse_axes,
        is_instance=lambda value: isinstance(value, Mapping),
        str_from_instance=lambda value: SweepConfig(over=value).axes(),
    )
