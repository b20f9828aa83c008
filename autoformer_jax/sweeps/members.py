"""The runs that a sweep stands for, and which of them can share a compiled step."""

import dataclasses
import itertools
import logging
import math
import operator
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from autoformer_jax.batch import Shapes
from autoformer_jax.errors import UserError, require_choice
from autoformer_jax.models import AutoformerConfig, ModelConfig
from autoformer_jax.models.weights import buffers_of, params_of, with_params
from autoformer_jax.runs.config import Config, with_settings
from autoformer_jax.runs.preparation import build_model
from autoformer_jax.runs.probes import random_inputs
from autoformer_jax.runs.stored_config import FREE_TO_CHANGE
from autoformer_jax.runs.stored_config import settings as all_settings
from autoformer_jax.runs.sweep_config import CELL_AXES, MOST_MEMBERS, Range

_log = logging.getLogger(__name__)

# These reach the step as traced numbers or as its starting state, or never reach it.
_SHARE_A_STEP = frozenset(
    f"train.{name}" for name in ("seed", "learning_rate", "weight_decay", "optimizer", "patience")
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Member:
    """One run of a sweep.

    Attributes:
        number: Its position among the members, from 0.
        setting: That of its setting, which its other seeds share.
        values: Its value of each setting that the sweep varies.
        config: The same run, made alone.
        group: Members with the same number here share a compiled step.
    """

    number: int
    setting: int
    values: dict[str, Any]
    config: Config
    group: int


def settings_of(config: Config) -> list[dict[str, Any]]:
    """Returns the points, the draws, or the grid with its last setting changing fastest."""
    check_names(config)
    sweep = config.sweep
    if sweep.points or not sweep.over:
        usual = {name: operator.attrgetter(name)(config) for name in sweep.names}
        picks = [usual | dict(point) for point in sweep.points or [{}]]
    else:
        picks = _grid(sweep.over) if sweep.draws is None else _draw(config, sweep.draws)
    if (size := len(picks) * sweep.repeats) > MOST_MEMBERS:
        raise UserError(f"The sweep has {size:,} members, and the limit is {MOST_MEMBERS:,}.")
    return picks


def members_of(
    config: Config,
    untraceable: Iterable[str] = (),
    settings: list[dict[str, Any]] | None = None,
    earlier_repeats: Sequence[int] = (),
) -> list[Member]:
    """Returns a member for each seed of each setting.

    Args:
        config: The sweep.
        untraceable: Settings that are declared as traced, and need a step for each value.
        settings: Those to try. None: all that `settings_of` gives.
        earlier_repeats: The lower counts of seeds that the sweep has had. Their members come
            first, and so keep their numbers.
    """
    repeats, settings = config.sweep.repeats, settings or settings_of(config)
    seeds = [{"train.seed": config.train.seed + i} for i in range(repeats)] if repeats > 1 else [{}]
    picks = [
        (setting, values | seed)
        for first, stop in itertools.pairwise([0, *earlier_repeats, repeats])
        for setting, values in enumerate(settings)
        for seed in seeds[first:stop]
    ]
    traced = _SHARE_A_STEP | {f"model.{name}" for name in config.model._sweepable()}
    traced -= set(untraceable)
    groups: dict[str, int] = {}
    members = []
    for number, (setting, values) in enumerate(picks):
        alone = with_settings(config, values)
        if "model.factor" in values and getattr(alone.model, "lags", None) is not None:
            raise UserError(
                "model.lags overrides model.factor. Sweep one, and leave the other out."
            )
        static = [value for name, value in values.items() if name not in traced]
        group = groups.setdefault(repr([static, alone.train.own_parts()]), len(groups))
        members.append(
            Member(number=number, setting=setting, values=values, config=alone, group=group)
        )
    for name, cause in members[0].config.train.unused_settings().items():
        unused = all(name in member.config.train.unused_settings() for member in members)
        if unused and f"train.{name}" in config.sweep.names:
            raise UserError(f"sweep.over has train.{name}, which has no effect, since {cause}.")
    return members


def distinct(members: Sequence[Member], shapes: Mapping[int, Shapes]) -> list[int]:
    """Returns the settings that give different runs, and names the others.

    A window is rounded to whole tokens, and a sequence has no more lags than tokens. ``shapes``
    has those of each group.
    """
    first, equal = dict[str, Member](), []
    for member in {member.setting: member for member in members}.values():
        model, values, own = member.config.model, dict(member.values), shapes[member.group]
        if type(model) is AutoformerConfig:
            values.pop("model.factor", None)
            values["model.lags"] = model.lags_for(own)
            if model.linear_start:
                values["model.window"] = model.tokens_for(own).window(model.window)
        if (other := first.setdefault(repr(sorted(values.items())), member)) is not member:
            names = [name for name in member.values if member.values[name] != other.values[name]]
            equal.append([", ".join(f"{k}={x.values[k]}" for k in names) for x in (member, other)])
    if equal:
        _log.warning(
            f"Settings that are left out: {len(equal):,}. {equal[0][0]} gives the same network as"
            f" {equal[0][1]}, since windows and lags count in tokens of model.patch steps."
        )
    return [member.setting for member in first.values()]


def groups_of(members: Iterable[Member]) -> list[list[Member]]:
    """Returns the members by the compiled step that they share."""
    groups: dict[int, list[Member]] = {}
    for member in members:
        groups.setdefault(member.group, []).append(member)
    return list(groups.values())


def check_names(config: Config) -> None:
    """Refuses a sweep over nothing, or over what cannot vary."""
    names = config.sweep.names
    if not (names or config.sweep.points or config.sweep.repeats > 1):
        raise UserError(
            "There is nothing to sweep. Give a config with a sweep, or flags such as"
            " --sweep.over model.window=13,25,49 train.learning_rate=0.001,0.003."
        )
    if not config.model.takes_steps:
        raise UserError(
            f"The {config.model.name} is solved, and cannot be swept. Use train, and then"
            " `autoformer table`."
        )
    if axes := [name for name in CELL_AXES if name in names]:
        raise UserError(f"sweep.points has {axes[0]}. Give its values in sweep.over.")
    if config.sweep.repeats > 1 and "train.seed" in names:
        raise UserError("sweep.repeats varies train.seed, which is also swept. Leave one out.")
    if config.data.corpus and "data.context" in names:
        raise UserError("On a corpus, each context has other windows. Make a sweep for each.")
    known = [name for name in all_settings(config) if name != "model.class"]
    shared = (*FREE_TO_CHANGE, "train.select_by")
    for name in names:
        if name.startswith("data.") and name in known and name != "data.context":
            raise UserError(
                f"sweep.over has {name}. Of the data's settings, data.context can vary, and so can"
                " data.name, data.path and data.horizon. Make a sweep for each value."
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
