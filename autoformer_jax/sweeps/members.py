"""The runs that a sweep stands for, and which of them can share a compiled step."""

import dataclasses
import functools
import itertools
import logging
import math
import random
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from autoformer_jax.data.windows import Shapes
from autoformer_jax.errors import UserError, require_choice
from autoformer_jax.models import AutoformerConfig, LineConfig, ModelConfig
from autoformer_jax.models.registry import CONFIGS
from autoformer_jax.runs.config import Config, identity, settings, with_settings
from autoformer_jax.runs.sweep_config import MOST_MEMBERS, Range
from autoformer_jax.training.state import Hyperparams

_log = logging.getLogger(__name__)

# These reach the step as traced numbers or as its starting state, or never reach it.
_SHARE_A_STEP = frozenset(
    {"model.window", "model.factor", "model.lags", "model.dropout"}
    | {"train.seed", "train.learning_rate", "train.weight_decay", "train.optimizer"}
    | {"train.patience"}
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Member:
    """One run of a sweep.

    Attributes:
        number: Its place in the grid or among the draws, from 0.
        values: Its value of each setting that the sweep varies.
        config: The same run, made alone.
        group: Members with the same number here share a compiled step.
    """

    number: int
    values: dict[str, Any]
    config: Config
    group: int


def members_of(config: Config) -> list[Member]:
    """The grid, with its last setting changing fastest, or the draws."""
    over, draws = config.sweep.over, config.sweep.draws
    check_names(config)
    picks = _grid(over) if draws is None else _draw(over, draws, config.sweep.seed)
    groups: dict[tuple[Any, ...], int] = {}
    members = []
    for number, values in enumerate(picks):
        alone = with_settings(config, values)
        if "model.factor" in values and getattr(alone.model, "lags", None) is not None:
            raise UserError(
                "model.lags overrides model.factor. Sweep one, and leave the other out."
            )
        static = tuple(value for name, value in values.items() if name not in _SHARE_A_STEP)
        group = groups.setdefault(static, len(groups))
        members.append(Member(number=number, values=values, config=alone, group=group))
    return members


def shared_model(
    group: Sequence[Member], shapes: Shapes
) -> tuple[ModelConfig, dict[int, Hyperparams]]:
    """The model to compile for a group, and by number what makes it each member's own.

    The window and the lags are traced only where they differ, as they then cost more.
    """
    models = [member.config.model for member in group]
    windows = [getattr(model, "window", None) for model in models]
    lags = [m.lags_for(shapes) if isinstance(m, AutoformerConfig) else (0, 0) for m in models]
    hyperparams = {
        member.number: dataclasses.replace(
            Hyperparams.from_configs(member.config.model, member.config.train),
            window=window if len(set(windows)) > 1 else None,
            lags=np.array(counts) if len(set(lags)) > 1 else None,
        )
        for member, window, counts in zip(group, windows, lags, strict=True)
    }
    if isinstance(models[0], AutoformerConfig) and len(set(lags)) > 1:
        return dataclasses.replace(models[0], lags=max(map(max, lags))), hyperparams
    return models[0], hyperparams


def check_names(config: Config) -> None:
    """Refuses a sweep over nothing, or over what cannot vary."""
    if not config.sweep.over:
        raise UserError(
            "There is nothing to sweep. Give a config with a sweep, or flags such as"
            " --sweep.over model.window=13,25,49 train.learning_rate=0.001,0.003."
        )
    if isinstance(config.model, LineConfig):
        raise UserError("The line is solved, and has nothing to sweep. Use train.")
    if "model.name" in config.sweep.over:
        raise UserError("sweep.over has model.name. Make a sweep for each model.")
    for name in config.sweep.over:
        if name.startswith("data.") and name in settings(config) and name != "data.context":
            raise UserError(
                f"sweep.over has {name}. Members are ranked on the same forecasts, so of the"
                " data's settings only data.context can vary. Make a sweep for each value."
            )
        if name in settings(config) and name not in identity(config):
            raise UserError(
                f"sweep.over has {name}, which all members share. Set it with --{name}."
            )
        free = [n for n in identity(config) if not n.startswith("data.") or n == "data.context"]
        require_choice("A name in sweep.over", name, free)


def _grid(over: Mapping[str, Iterable[Any] | Range]) -> list[dict[str, Any]]:
    lists = []
    for name, values in over.items():
        if isinstance(values, Range):
            raise UserError(f"{name} has the range {values}. Set sweep.draws, or list its values.")
        lists.append(list(values))
    if (size := math.prod(map(len, lists))) > MOST_MEMBERS:
        raise UserError(
            f"The grid has {size:,} members, and the limit is {MOST_MEMBERS:,}. Give fewer values,"
            " or set sweep.draws."
        )
    return [dict(zip(over, values, strict=True)) for values in itertools.product(*lists)]


def _draw(over: Mapping[str, Iterable[Any] | Range], draws: int, seed: int) -> list[dict[str, Any]]:
    """Distinct draws. Only `random.random` is used, whose stream Python promises to keep."""
    uniform = random.Random(seed).random
    distinct: dict[str, dict[str, Any]] = {}
    for _ in range(20 * draws):
        values = {name: _pick(name, axis, uniform()) for name, axis in over.items()}
        distinct[repr(values)] = values
        if len(distinct) == draws:
            break
    else:
        _log.warning("The draws gave only %d distinct members.", len(distinct))
    return list(distinct.values())


def _pick(name: str, axis: Iterable[Any] | Range, share: float) -> Any:
    if not isinstance(axis, Range):
        values = tuple(axis)
        return values[int(share * len(values))]
    whole = _takes_whole_numbers(name)
    # Each whole number gets the stretch up to the next, the last one too.
    low, high = (math.ceil(axis.low), math.floor(axis.high) + 1) if whole else (axis.low, axis.high)
    if low >= high:
        raise UserError(f"{name} takes whole numbers, and the range {axis} has none.")
    value = low * (high / low) ** share if axis.log else low + (high - low) * share
    # Four figures, so that a row of the table can be typed as flags.
    return math.floor(value) if whole else min(max(float(f"{value:.4g}"), low), high)


@functools.cache
def _takes_whole_numbers(name: str) -> bool:
    section, field = name.split(".")
    forms = CONFIGS.values() if section == "model" else [typing.get_type_hints(Config)[section]]
    return any(typing.get_type_hints(form).get(field) in (int, int | None) for form in forms)
