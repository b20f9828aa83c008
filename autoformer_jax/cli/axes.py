"""Parses the arguments of --sweep.over."""

import ast
from collections.abc import Sequence
from typing import Any

from autoformer_jax.errors import UserError
from autoformer_jax.runs.sweep_config import Range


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
