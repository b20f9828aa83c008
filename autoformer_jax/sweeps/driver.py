"""A whole sweep: its groups in turn, then its winner and its table."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.errors import DivergenceError
from autoformer_jax.models.network import NetworkConfig
from autoformer_jax.runs.config import Config, settings
from autoformer_jax.runs.files import PathLike
from autoformer_jax.runs.parts import dataset_of, describe, start_of
from autoformer_jax.runs.results import conclude
from autoformer_jax.runs.writer import Writer
from autoformer_jax.sweeps.folder import SweepFolder, sweep_identity
from autoformer_jax.sweeps.group import train_group
from autoformer_jax.sweeps.leaderboard import Leaderboard
from autoformer_jax.sweeps.members import Member, members_of
from autoformer_jax.training.hosts import Hosts
from autoformer_jax.training.sharding import Device, DeviceMesh

_log = logging.getLogger(__name__)


def run(
    config: Config,
    workdir: PathLike,
    *,
    devices: Sequence[Device] | None = None,
    tensorboard: bool = False,
    profile: bool = False,
    on_metrics: Callable[[dict[str, Any]], None] | None = None,
) -> pd.DataFrame:
    """Trains each member of ``config.sweep``, and returns the table that results.csv holds.

    The winner's work folder is ``workdir/best``, and the test split is scored for it alone. An
    unfinished sweep is resumed. The arguments are those of `runs.train`, but ``devices`` share
    out the members, and each line of metrics names its ``member``.

    Raises:
        UserError: A setting, the data or the folder is wrong.
        DivergenceError: Every member diverged.
        Stopped: SIGTERM or Ctrl-C came during training, and a checkpoint was saved.
    """
    mesh, folder = DeviceMesh.of(devices), SweepFolder(workdir)
    hosts = Hosts(mesh)
    members = hosts.each(members_of, config)
    groups: dict[int, list[Member]] = {}
    for member in members:
        groups.setdefault(member.group, []).append(member)
    load = functools.lru_cache(maxsize=1)(dataset_of)

    def dataset_for(member: Member) -> Dataset:
        return hosts.each(load, member.config.data, member.config.model.marks)

    for first, *_ in groups.values():  # All before any, so that no mistake waits for hours.
        _check_fit(first.config, dataset := dataset_for(first))
    hosts.require_same(settings(config) | sweep_identity(config), dataset.fingerprint())

    writer = Writer(folder, hosts, tensorboard=tensorboard, profile=profile, on_metrics=on_metrics)
    with writer:
        checkpoint = writer.claim(functools.partial(folder.check_fit_for, config, dataset))
        leaderboard = Leaderboard(members, checkpoint)
        if leaderboard.ended() < len(members):
            _log.info(f"Sweeping {len(members):,} members on {mesh}, in {folder.path}.")
            if checkpoint:
                _log.info("Resuming, with %d of them ended.", leaderboard.ended())
            writer.write(folder.write_record, config, members, dataset)
            writer.write(folder.drop_results)
            writer.start_metrics(leaderboard.covers)
        for group in groups.values():
            if not all(leaderboard[member.number].stopped_by for member in group):
                dataset = dataset_for(group[0])
                _log.info(describe(dataset))
                train_group(
                    group, dataset, leaderboard, folder, writer, mesh, config.sweep.chunk_size
                )

        if not leaderboard.ranked():
            raise DivergenceError(
                f"Every member diverged. Member 0: {leaderboard[0].note} Lower train.learning_rate"
                " or set train.clip_norm, in a new work folder."
            )
        winner = members[leaderboard.ranked()[0]]
        _hand_over(winner, dataset_for(winner), leaderboard, folder, hosts, mesh)
        table = leaderboard.table()
        if not hosts.ask_leader(folder.has_results):
            writer.write(folder.write_results, table, config)
        return table


def _check_fit(config: Config, dataset: Dataset) -> None:
    if isinstance(config.model, NetworkConfig):
        config.model.overlap_for(dataset.shapes)
    config.train.epoch_length(len(dataset.splits.train))


def _hand_over(
    winner: Member,
    dataset: Dataset,
    leaderboard: Leaderboard,
    folder: SweepFolder,
    hosts: Hosts,
    mesh: DeviceMesh,
) -> None:
    """Makes ``best`` the folder that the winner's own run would have left, and scores it."""
    best, config = folder.best, dataclasses.replace(winner.config, data=dataset.config)
    with Writer(best, hosts) as writer:
        checkpoint = writer.claim(functools.partial(best.check_fit_for, config, dataset))
        if hosts.ask_leader(best.read_results):
            return
        model, start = start_of(config, dataset.shapes)
        last = (
            start.resumed(checkpoint) if checkpoint else leaderboard.snapshot(winner.number, start)
        )
        if not checkpoint:
            rows = hosts.leader(folder.read_metrics) or []
            own = [row for row in rows if row.pop("member") == winner.number]
            writer.write(best.write_record, config, dataset)
            writer.start_metrics(lambda row: False)
            writer.log(own, functools.partial(best.save, last))
        conclude(config, model, dataset, last, writer, devices=mesh.devices)
