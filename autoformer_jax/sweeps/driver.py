"""A whole sweep: its groups in turn, then its winner and its table."""

import functools
import logging
from collections.abc import Iterable, Sequence

import pandas as pd

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.loading import load_dataset
from autoformer_jax.errors import DivergenceError
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.preparation import Run, describe, prepare
from autoformer_jax.runs.results import conclude
from autoformer_jax.runs.run import OnMetrics
from autoformer_jax.runs.stored_config import ANY_PLACE, settings
from autoformer_jax.runs.writer import Writer
from autoformer_jax.storage.files import PathLike
from autoformer_jax.sweeps.folder import SweepFolder, sweep_identity, sweep_to_json
from autoformer_jax.sweeps.group import train_group
from autoformer_jax.sweeps.leaderboard import Leaderboard
from autoformer_jax.sweeps.members import Member, groups_of, members_of
from autoformer_jax.sweeps.tracing import untraceable_settings
from autoformer_jax.training.callbacks import Callback, checked_callbacks
from autoformer_jax.training.hosts import Hosts
from autoformer_jax.training.sharding import Device, DeviceMesh
from autoformer_jax.training.snapshot import Snapshot

_log = logging.getLogger(__name__)


def run(
    config: Config,
    workdir: PathLike,
    *,
    devices: Sequence[Device] | None = None,
    tensorboard: bool = False,
    profile: bool = False,
    on_metrics: OnMetrics | None = None,
    callbacks: Iterable[Callback] = (),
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
    callbacks = checked_callbacks(callbacks)
    hosts, load = Hosts(mesh), functools.lru_cache(maxsize=1)(load_dataset)
    config = folder.continued(config, hosts)

    def dataset_for(member: Member) -> Dataset:
        return hosts.each(lambda: load(member.config.data, marks=member.config.model.marks))

    # Every group is checked before any trains, so that no mistake waits for hours.
    probes, untraceable = [], set()
    for group in groups_of(hosts.each(members_of, config)):
        dataset = dataset_for(group[0])
        probes.append(hosts.each(prepare, group[0].config, dataset, mesh).probes)
        untraceable |= untraceable_settings(group, dataset.shapes)
    members = members_of(config, untraceable)
    identity = sweep_identity(sweep_to_json(config))
    hosts.require_same(settings(config) | identity | ANY_PLACE, dataset.fingerprint())

    writer = Writer(folder, hosts, tensorboard=tensorboard, profile=profile, on_metrics=on_metrics)
    with writer:
        checkpoint = writer.claim(functools.partial(folder.check_fit_for, config, dataset, probes))
        leaderboard = Leaderboard(members, checkpoint)
        if leaderboard.ended() < len(members):
            _log.info(f"Sweeping {len(members):,} members on {mesh}, in {folder.path}.")
            if checkpoint:
                _log.info("Resuming, with %d of them ended.", leaderboard.ended())
            writer.write(folder.write_record, config, members, dataset, probes)
            writer.write(folder.drop_results)
            writer.start_metrics(leaderboard.covers)
        for group in groups_of(members):
            if not all(leaderboard[member.number].stopped_by for member in group):
                dataset = dataset_for(group[0])
                _log.info(describe(dataset))
                chunk_size = config.sweep.chunk_size
                train_group(group, dataset, leaderboard, writer, mesh, chunk_size, callbacks)

        if not leaderboard.ranked():
            raise DivergenceError(
                f"Every member diverged. Member 0: {leaderboard[0].note} Lower train.learning_rate"
                " or set train.clip_norm, in a new work folder."
            )
        winner = members[leaderboard.ranked()[0]]
        best = prepare(winner.config, dataset_for(winner), mesh)
        _write_winner(best, winner.number, leaderboard, folder)
        table = leaderboard.table()
        if not hosts.ask_leader(folder.has_results):
            writer.write(folder.write_results, table, config)
        return table


def _write_winner(run: Run, number: int, leaderboard: Leaderboard, folder: SweepFolder) -> None:
    """Makes ``best`` the folder that the winner's own run would have left, and scores it."""
    best, hosts = folder.best, run.hosts
    with Writer(best, hosts) as writer:
        checkpoint = writer.claim(functools.partial(best.check_fit_for, run))
        if hosts.ask_leader(best.read_results):
            return
        first = Snapshot.first(run.model, run.config.train)
        last = first.restored(checkpoint) if checkpoint else leaderboard.snapshot(number, first)
        if not checkpoint:
            lines = hosts.leader(folder.read_metrics) or []
            writer.write(best.write_record, run)
            writer.start_metrics(lambda line: False)
            own = [line for line in lines if line.pop("member") == number]
            writer.log(own, functools.partial(best.save, last))
        conclude(run, last, writer)
