"""Checks that a user's model takes its traced settings from its options, and nowhere else."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from autoformer_jax.batch import Shapes
from autoformer_jax.models import ModelConfig
from autoformer_jax.models.weights import buffers_of, params_of, with_params
from autoformer_jax.runs.preparation import build_model
from autoformer_jax.runs.probes import random_inputs
from autoformer_jax.sweeps.members import Member

_log = logging.getLogger(__name__)

_MOST_VALUES = 6


def untraceable_settings(group: Sequence[Member], shapes: Shapes) -> set[str]:
    """Returns the swept settings whose values give the group's model different programs.

    A model that reads one from its config, or makes a shape of it, would otherwise silently give
    every member the first member's value.
    """
    first, found = group[0].config.model, set()
    for name in () if first.is_built_in else first.traced_settings():
        values = list(dict.fromkeys(getattr(member.config.model, name) for member in group))
        if len(values) > 1 and not _is_traceable(first, name, values, shapes):
            found.add(f"model.{name}")
            _log.info(
                f"Each value of model.{name} gets a step of its own, since the model does not use"
                f" it only as a traced number from options.settings[{name!r}]."
            )
    return found


def _is_traceable(config: ModelConfig, name: str, values: list[Any], shapes: Shapes) -> bool:
    if not all(isinstance(value, int | float) for value in values):
        return False
    configs = [dataclasses.replace(config, **{name: value}) for value in sorted(values)]
    settings = config._shared_by(configs, shapes)[1][0]
    spread = np.unique(np.linspace(0, len(configs) - 1, _MOST_VALUES).astype(int))
    try:
        return len({_program(configs[i], shapes, settings) for i in spread}) == 1
    except (TypeError, ValueError, IndexError):  # JAX's errors for a tracer where a number belongs.
        return False


def _program(config: ModelConfig, shapes: Shapes, settings: dict[str, Any]) -> str:
    """Returns the text of the model's programs for training and for evaluation."""
    model = build_model(config, shapes)

    def both(weights: Any, inputs: Any, settings: dict[str, Any]) -> Any:
        own, key = with_params(model, *weights), jax.random.key(0)
        trained = own(inputs, training=True, key=key, settings=settings)
        return trained, own(inputs, settings=settings), buffers_of(own)

    arguments = (params_of(model), buffers_of(model)), random_inputs(shapes), settings
    return jax.jit(both, keep_unused=True).lower(*arguments).as_text()
