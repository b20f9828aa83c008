"""The models by name, and the classes that a stored folder may ask for."""

import dataclasses
from collections.abc import Sequence
from typing import TypeVar

from autoformer_jax.errors import MissingCodeError, UserError, require_choice
from autoformer_jax.models.base import DEFINED, ModelConfig

C = TypeVar("C", bound=type[ModelConfig])

CONFIGS: dict[str, type[ModelConfig]] = {}


def register(config_class: C) -> C:
    """Registers a model's config class, so that ``--model.name`` and stored folders can find it.

    Use it as a decorator above ``@dataclasses.dataclass``. Registering a name again replaces the
    earlier class, so a notebook can run the same cell twice.

    Args:
        config_class: A frozen dataclass that subclasses `ModelConfig` and has its own ``name``.

    Returns:
        The same class.

    Example:
        >>> import dataclasses
        >>> import autoformer_jax as af
        >>> @af.models.register
        ... @dataclasses.dataclass(frozen=True, kw_only=True)
        ... class WideConfig(af.AutoformerConfig):
        ...     name: str = "wide"
        ...     d_model: int = 128
        >>> af.Config(model=WideConfig()).model.name
        'wide'
    """
    is_config = isinstance(config_class, type) and issubclass(config_class, ModelConfig)
    if not (is_config and "__dataclass_fields__" in vars(config_class)):
        raise UserError(
            f"{config_class!r} cannot be registered. Subclass af.models.ModelConfig, and put"
            " @af.models.register above @dataclasses.dataclass(frozen=True, kw_only=True)."
        )
    name = config_class.name
    taken = name in CONFIGS and _is_ours(CONFIGS[name]) and not _is_ours(config_class)
    if taken or not name:
        raise UserError(
            f"{config_class.__name__} has the name {name!r}, which is empty or a built-in model's."
            ' Give it a name of its own, as in name: str = "mine".'
        )
    CONFIGS[name] = config_class
    return config_class


def _is_ours(config_class: type) -> bool:
    return config_class.__module__.startswith("autoformer_jax.")


def find_class(
    name: str, class_name: str | None, given: Sequence[ModelConfig] = ()
) -> type[ModelConfig]:
    """Returns the config class of a stored model, from those that this process has defined.

    Args:
        name: The model's stored name.
        class_name: Its stored class. None: it is built in, or is from format version 1.
        given: The models of the user's config, whose classes come first if they fit.
    """
    own = [type(config) for config in given]
    for candidate in (*own, *CONFIGS.values(), *DEFINED):
        if candidate.name == name and class_name in (None, candidate.__name__):
            return candidate
    raise MissingCodeError(
        f"The model {name!r} ({class_name or 'class unknown'}) is not built in, and a folder never"
        " runs code by itself. Give the file that defines it as --config=FILE. In Python, import"
        " its class or pass config=."
    )


def as_model(name: str, like: ModelConfig) -> ModelConfig:
    """Returns the config of the model of that name, with the settings that ``like`` shares.

    One that ``like`` leaves at its default takes the other model's own default.
    """
    if name == like.name:
        return like
    require_choice("model.name", name, CONFIGS, "A model of your own needs --config=FILE.")
    shared = {field.name for field in dataclasses.fields(CONFIGS[name])} - {"name"}
    chosen = {x.name for x in dataclasses.fields(like) if getattr(like, x.name) != x.default}
    return CONFIGS[name](**{field: getattr(like, field) for field in shared & chosen})
