"""Checks all of a sweep before any of it trains, so that no mistake waits for hours."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.loading import load_dataset
from autoformer_jax.errors import UserError
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.preparation import prepare
from autoformer_jax.runs.probes import Probes
from autoformer_jax.sweeps.folder import SweepFolder
from autoformer_jax.sweeps.halving import Rung, rungs
from autoformer_jax.sweeps.members import Member, distinct, groups_of, members_of, settings_of
from autoformer_jax.sweeps.tracing import untraceable_settings
from autoformer_jax.tables.panel import Indices
from autoformer_jax.training.hosts import Hosts
from autoformer_jax.training.schedule import StepSchedule
from autoformer_jax.training.sharding import DeviceMesh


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
    # A sweep that was begun with equal members keeps them.
    if not config.sweep.points and hosts.ask_leader(folder.begun_members) != len(every):
        settings = [settings[number] for number in distinct(every, shapes)]
    return Plan(
        config=config,
        members=members_of(config, untraceable, settings),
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
