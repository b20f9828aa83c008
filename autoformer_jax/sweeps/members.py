"""The runs that a sweep stands for, and which of them can share a compiled step."""

import dataclasses
import itertools
import logging
import math
import random
from collections.abc import Iterable, Mapping
from typing import Any

from autoformer_jax.errors import UserError, require_choice
from autoformer_jax.models import LineConfig
from autoformer_jax.runs.config import Config, with_settings
from autoformer_jax.runs.stored_config import FREE_TO_CHANGE, settings
from autoformer_jax.runs.sweep_config import MOST_MEMBERS, Range

_log = logging.getLogger(__name__)

# These reach the step as traced numbers or as its starting state, or never reach it.
_SHARE_A_STEP = frozenset(
    f"train.{name}" for name in ("seed", "learning_rate", "weight_decay", "optimizer", "patience")
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Member:
    """One run of a sweep.

    Attributes:
        number: Its position in the grid or among the draws, from 0.
        values: Its value of each setting that the sweep varies.
        config: The same run, made alone.
        group: Members with the same number here share a compiled step.
    """

    number: int
    values: dict[str, Any]
    config: Config
    group: int


def members_of(config: Config, untraceable: Iterable[str] = ()) -> list[Member]:
    """Returns the grid, with its last setting changing fastest, or the draws.

    Args:
        config: The sweep.
        untraceable: Settings that are declared as traced, and need a step for each value.
    """
    check_names(config)
    picks = (
        _grid(config.sweep.over)
        if config.sweep.draws is None
        else _draw(config, config.sweep.draws)
    )
    traced = _SHARE_A_STEP | {f"model.{name}" for name in config.model._sweepable()}
    traced -= set(untraceable)
    groups: dict[str, int] = {}
    members = []
    for number, values in enumerate(picks):
        alone = with_settings(config, values)
        if "model.factor" in values and getattr(alone.model, "lags", None) is not None:
            raise UserError(
                "model.lags overrides model.factor. Sweep one, and leave the other out."
            )
        static = [value for name, value in values.items() if name not in traced]
        group = groups.setdefault(repr([static, alone.train.own_parts()]), len(groups))
        members.append(Member(number=number, values=values, config=alone, group=group))
    for name, cause in members[0].config.train.unused_settings().items():
        unused = all(name in member.config.train.unused_settings() for member in members)
        if unused and f"train.{name}" in config.sweep.over:
            raise UserError(f"sweep.over has train.{name}, which has no effect, since {cause}.")
    return members


def groups_of(members: Iterable[Member]) -> list[list[Member]]:
    """Returns the members by the compiled step that they share."""
    groups: dict[int, list[Member]] = {}
    for member in members:
        groups.setdefault(member.group, []).append(member)
    return list(groups.values())


def check_names(config: Config) -> None:
    """Refuses a sweep over nothing, or over what cannot vary."""
    if not config.sweep.over:
        raise UserError(
            "There is nothing to sweep. Give a config with a sweep, or flags such as"
            " --sweep.over model.window=13,25,49 train.learning_rate=0.001,0.003."
        )
    if type(config.model) is LineConfig:
        raise UserError("The line is solved, and has nothing to sweep. Use train.")
    if "model.name" in config.sweep.over:
        raise UserError("sweep.over has model.name. Make a sweep for each model.")
    known = [name for name in settings(config) if name != "model.class"]
    shared = (*FREE_TO_CHANGE, "train.select_by")
    for name in config.sweep.over:
        if name.startswith("data.") and name in known and name != "data.context":
            raise UserError(
                f"sweep.over has {name}. Members are ranked on the same forecasts, so of the"
                " data's settings only data.context can vary. Make a sweep for each value."
            )
        if name in shared:
            raise UserError(
                f"sweep.over has {name}, which all members share. Set it with --{name}."
            )
        free = [n for n in known if not n.startswith("data.") or n == "data.context"]
        require_choice("A name in sweep.over", name, [n for n in free if n not in shared])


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


def _draw(config: Config, draws: int) -> list[dict[str, Any]]:
    """Returns distinct draws, from `random.random`, whose stream Python promises to keep."""
    over, uniform = config.sweep.over, random.Random(config.sweep.seed).random
    distinct: dict[str, dict[str, Any]] = {}
    for _ in range(20 * draws):
        values = {name: _pick(config, name, axis, uniform()) for name, axis in over.items()}
        distinct[repr(values)] = values
        if len(distinct) == draws:
            break
    else:
        _log.warning("The draws gave only %d distinct members.", len(distinct))
    return list(distinct.values())


def _pick(config: Config, name: str, axis: Iterable[Any] | Range, share: float) -> Any:
    if not isinstance(axis, Range):
        values = tuple(axis)
        return values[int(share * len(values))]
    section, field = name.split(".")
    kind = getattr(config, section).__dataclass_fields__[field].type
    whole = kind in (int, int | None, "int", "int | None")
    # Each whole number gets the stretch up to the next, the last one too.
    low, high = (math.ceil(axis.low), math.floor(axis.high) + 1) if whole else (axis.low, axis.high)
    if low >= high:
        raise UserError(f"{name} takes whole numbers, and the range {axis} has none.")
    value = low * (high / low) ** share if axis.log else low + (high - low) * share
    # Four figures, so that a row of the table can be typed as flags.
    return math.floor(value) if whole else min(max(float(f"{value:.4g}"), low), high)
