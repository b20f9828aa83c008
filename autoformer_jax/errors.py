"""The errors that users see, and the checks of settings that raise them."""

import difflib
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any


class UserError(ValueError):
    """Raised for a mistake in a setting or a file. The message names the cause and the remedy."""


class MissingCodeError(UserError):
    """A stored model needs a class or a function of the user's that this process lacks."""


class DivergenceError(ArithmeticError):
    """Raised when the loss or a weight becomes NaN or infinite in training."""


class Stopped(KeyboardInterrupt):
    """Raised when SIGTERM or Ctrl-C stops training, after a checkpoint has been saved.

    Attributes:
        signal: The signal's number.
    """

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def name_differences(
    first: Mapping[str, Any], second: Mapping[str, Any], first_place: str, second_place: str
) -> str:
    """Says in which settings two mappings differ. It is empty if they agree."""
    other_model = first.get("model.name") != second.get("model.name")
    return "; ".join(
        f"{name} is {first.get(name)!r} {first_place} and {second.get(name)!r} {second_place}"
        for name in {**first, **second}
        if first.get(name) != second.get(name)
        and not (other_model and name.startswith("model.") and name != "model.name")
    )


def require_integer(name: str, value: object, low: int, high: int = 2**31 - 1) -> None:
    """Refuses anything but a whole number in ``low..high``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < low:
        raise UserError(f"{name} is {value!r}. Give a whole number of {low} or more.")
    if int(value) > high:
        raise UserError(f"{name} is {value:,}. The limit is {high:,}.")


def require_number(
    name: str, value: object, *, allow_zero: bool = False, below: float = math.inf
) -> None:
    """Refuses anything but a finite number between 0 and ``below``."""
    if isinstance(value, numbers.Real) and (0 < float(value) < below or (allow_zero and not value)):
        return
    low = "of 0 or more" if allow_zero else "above 0"
    high = f" and below {below:g}" if math.isfinite(below) else ""
    raise UserError(f"{name} is {value!r}. Give a finite number {low}{high}.")


def require_boolean(name: str, value: object) -> None:
    """Refuses anything but True and False, since a word such as "false" would count as true."""
    if not isinstance(value, bool):
        raise UserError(f"{name} is {value!r}. Give True or False.")


def require_choice(name: str, value: object, choices: Iterable[str], remedy: str = "") -> None:
    """Refuses anything but one of ``choices``, and suggests the nearest."""
    known = list(choices)
    if value in known:
        return
    nearest = difflib.get_close_matches(str(value), known, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    shown = ", ".join(known if len(known) <= 25 else [*known[:20], "...", known[-1]])
    raise UserError(f"{name} is {value!r}.{hint} Choose from: {shown}. {remedy}".strip())
