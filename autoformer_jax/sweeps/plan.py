"""Divides a sweep into cells, and checks each before any trains, so that no mistake waits."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.loading import load_dataset
from autoformer_jax.errors import UserError, require_choice
from autoformer_jax.models.registry import as_model
from autoformer_jax.runs.config import Config, with_settings
from autoformer_jax.runs.preparation import prepare
from autoformer_jax.runs.probes import Probes
from autoformer_jax.runs.sweep_config import CELL_AXES, Range
from autoformer_jax.sweeps.folder import SweepFolder
from autoformer_jax.sweeps.group import Rung, rungs
from autoformer_jax.sweeps.members import (
    Member,
    distinct,
    groups_of,
    members_of,
    settings_of,
    untraceable_settings,
)
from autoformer_jax.tables.panel import Indices
from autoformer_jax.training.hosts import Hosts
from autoformer_jax.training.progress import StepSchedule
from autoformer_jax.training.sharding import DeviceMesh

_MOST_CELLS = 1000


class Cell(NamedTuple):
    """The name of its folder, its value on each of `CELL_AXES` that is swept, and its own sweep."""

    name: str
    values: dict[str, Any]
    config: Config


def cells_of(config: Config) -> list[Cell]:
    """Returns the cells, or none if the sweep has no such axis."""
    axes: dict[str, Any] = {x: config.sweep.over[x] for x in CELL_AXES if x in config.sweep.over}
    if not axes:
        return []
    if ranges := [name for name, values in axes.items() if isinstance(values, Range)]:
        raise UserError(f"sweep.over has a range for {ranges[0]}. List its values.")
    if "data.name" in axes and ("data.path" in axes or config.data.is_own):
        raise UserError("sweep.over has data.name, and a table or a corpus is given too. Give one.")
    picks = list(itertools.islice(itertools.product(*axes.values()), _MOST_CELLS + 1))
    cells = [_cell(config, dict(zip(axes, values, strict=True))) for values in picks]
    if len(cells) > _MOST_CELLS:
        raise UserError(f"A sweep takes up to {_MOST_CELLS:,} combinations of {', '.join(axes)}.")
    if len({cell.name.casefold() for cell in cells}) < len(cells):  # Files may share a name.
        cells = [cell._replace(name=f"{i}-{cell.name}") for i, cell in enumerate(cells)]
    known = {name for cell in cells for name in cell.config.sweep.names} | axes.keys()
    for name in config.sweep.names:
        require_choice("A name in sweep.over that no model has", name, known)
    return cells


def _cell(config: Config, values: dict[str, Any]) -> Cell:
    """A model passes over the swept settings that it lacks."""
    model = as_model(values.get("model.name", config.model.name), config.model)
    data = {name: value for name, value in values.items() if name != "model.name"}
    single = with_settings(dataclasses.replace(config, model=model), data)

    def own(settings: Any) -> dict[str, Any]:
        return {
            name: value
            for name, value in settings.items()
            if name not in values and (not name.startswith("model.") or name[6:] in vars(model))
        }

    over = own(config.sweep.over)
    points = list({repr(own(point)): own(point) for point in config.sweep.points}.values())
    sweep = dataclasses.replace(config.sweep, over=over, points=points)
    if not (over or points[1:]):  # Only its seeds vary.
        sweep = dataclasses.replace(sweep, points=points or [{}], draws=None, prune=None)
    words = [Path(x).name if name == "data.path" else str(x) for name, x in values.items()]
    name = re.sub(r"[^\w.-]", "_", "-".join(words))
    return Cell(name, values, dataclasses.replace(single, sweep=sweep))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """A sweep that is ready to train.

    Attributes:
        config: Its settings.
        members: Its runs.
        rungs: Where they are compared.
        probes: Those of each group.
        data_of: Loads a member's data, as its own run would.
        validation: The windows that all members are ranked on, if their contexts differ.
    """

    config: Config
    members: list[Member]
    rungs: list[Rung]
    probes: list[Probes]
    data_of: Callable[[Member], Dataset]
    validation: Indices | None

    def ranking_data(self, member: Member) -> Dataset:
        """Returns a member's data, with the validation windows that all share."""
        dataset = self.data_of(member)
        if self.validation is None:
            return dataset
        splits = dataclasses.replace(dataset.splits, validation=self.validation)
        return dataclasses.replace(dataset, splits=splits)


def plan_of(config: Config, folder: SweepFolder, mesh: DeviceMesh) -> Plan:
    """Loads the data and builds the model of each group."""
    hosts, load = Hosts(mesh), functools.lru_cache(maxsize=1)(load_dataset)
    config = folder.continued(config, hosts)

    def data_of(member: Member) -> Dataset:
        return hosts.each(lambda: load(member.config.data, marks=member.config.model.marks))

    settings = hosts.each(settings_of, config)
    every = hosts.each(members_of, config, (), settings)
    probes, untraceable, shapes, schedules, spans = [], set(), {}, [], {}
    for group in groups_of(every):
        dataset = data_of(group[0])
        probes.append(hosts.each(prepare, group[0].config, dataset, mesh).probes)
        untraceable |= untraceable_settings(group, dataset.shapes)
        shapes[group[0].group] = dataset.shapes
        schedules.append(StepSchedule(group[0].config.train, dataset.training_windows))
        spans[dataset.shapes.context] = _validation_of(dataset)
    # A sweep that an earlier version began with equal members keeps them.
    if not config.sweep.points and hosts.ask_leader(folder.begun_settings) != len(settings):
        settings = [settings[number] for number in distinct(every, shapes)]
    earlier_repeats = hosts.ask_leader(lambda: folder.earlier_repeats(config.sweep.repeats))
    return Plan(
        config=config,
        members=members_of(config, untraceable, settings, earlier_repeats),
        rungs=rungs(config.sweep.prune, len(settings), schedules),
        probes=probes,
        data_of=data_of,
        validation=_shared(spans) if len(spans) > 1 else None,
    )


def _validation_of(dataset: Dataset) -> tuple[Indices, Indices, Indices]:
    """Returns its validation windows, and the first and the last that each series could have."""
    ends = dataset.splits.ends
    return np.asarray(dataset.splits.validation), ends[:, 0], ends[:, 1] - dataset.shapes.horizon


def _shared(spans: dict[int, tuple[Indices, Indices, Indices]]) -> Indices:
    """Returns the longest context's validation windows that are held out under every context."""
    origins = spans[max(spans)][0]
    for _, firsts, lasts in spans.values():
        series = np.searchsorted(firsts, origins, side="right") - 1
        origins = origins[(series >= 0) & (origins <= lasts[series])]
    if not len(origins):
        raise UserError("These contexts share no validation window. Sweep shorter ones.")
    return origins
