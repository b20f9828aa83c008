"""What the frozen configs share: how their fields are declared, tidied and documented."""

import dataclasses
import inspect
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

_ATTRIBUTES = "\n\nAttributes:\n"


def traced(default: T) -> T:
    """Declares a numeric field of a model's config that a sweep can vary without recompiling.

    The model must read the value from ``options.settings[name]`` in its `forward`. The value is a
    plain number in a single run, and a JAX tracer in a sweep. It therefore cannot determine a shape
    or a Python branch.

    Args:
        default: The field's default value.

    Returns:
        A dataclass field.

    Example:
        >>> import dataclasses
        >>> import autoformer_jax as af
        >>> @dataclasses.dataclass(frozen=True, kw_only=True)
        ... class GainConfig(af.models.ModelConfig):
        ...     name: str = "gain"
        ...     gain: float = af.traced(1.0)
        >>> GainConfig(gain=2.0).traced_settings()
        {'gain': 2.0}
    """
    return dataclasses.field(default=default, metadata={"traced": True})


def models() -> Any:
    """Declares a tuple of other models' configs, or their names, which folders then store whole."""
    return dataclasses.field(default=(), metadata={"models": True})


def plain_value(value: Any) -> Any:
    """Returns a NumPy or JAX scalar as Python's, and a list or a 1-D array as a tuple."""
    dimensions = getattr(value, "ndim", None)
    if type(value) in (list, tuple) or dimensions == 1:
        return tuple(map(plain_value, value))
    if dimensions != 0:
        return value
    scalar = np.asarray(value)[()]
    # By way of text, a float32 0.003 becomes 0.003 and not 0.003000000026.
    return float(str(scalar)) if scalar.dtype.kind == "f" else scalar.item()


def use_plain_values(config: Any) -> None:
    """Applies `plain_value` to each field, so that the config can be hashed and stored."""
    for field in dataclasses.fields(config):
        object.__setattr__(config, field.name, plain_value(getattr(config, field.name)))


def document_inherited_fields(cls: type[T]) -> type[T]:
    """Adds the parent's ``Attributes`` to the class's, so that `help` shows every field."""
    summary, _, own = inspect.cleandoc(cls.__doc__ or "").partition(_ATTRIBUTES)
    inherited = inspect.cleandoc(cls.__mro__[1].__doc__ or "").partition(_ATTRIBUTES)[2]
    cls.__doc__ = summary + _ATTRIBUTES + "\n".join(filter(None, [inherited, own]))
    return cls
