"""A whole sweep: its cells, their rungs and groups in turn, its tables and its work folders."""

import functools
import logging
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from autoformer_jax.errors import DivergenceError, UserError
from autoformer_jax.forecaster.fitting import fit_forecaster
from autoformer_jax.runs.comparison import compare
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.preparation import Run, describe, prepare
from autoformer_jax.runs.results import conclude
from autoformer_jax.runs.run import OnMetrics, set_up, train
from autoformer_jax.runs.stored_config import ANY_PLACE, settings
from autoformer_jax.runs.writer import Writer
from autoformer_jax.storage.files import PathLike, exists
from autoformer_jax.sweeps.folder import SweepFolder, sweep_identity, sweep_to_json
from autoformer_jax.sweeps.group import Group
from autoformer_jax.sweeps.leaderboard import Leaderboard, member_table, summary_table
from autoformer_jax.sweeps.members import groups_of
from autoformer_jax.sweeps.plan import Cell, Plan, cells_of, plan_of
from autoformer_jax.training.hosts import Hosts
from autoformer_jax.training.sharding import Device, DeviceMesh, own_meshes
from autoformer_jax.training.snapshot import Snapshot
from autoformer_jax.training.trainer import Callback, Callbacks, checked_callbacks

_log = logging.getLogger(__name__)


@own_meshes()
def run(
    config: Config,
    workdir: PathLike,
    *,
    devices: Sequence[Device] | None = None,
    tensorboard: bool = False,
    profile: bool = False,
    on_metrics: OnMetrics | None = None,
    callbacks: Iterable[Callback] = (),
    refit: bool = True,
) -> pd.DataFrame:
    """Trains every member of ``config.sweep``, and ranks the members on the validation set.

    A member is one combination of settings with one seed. The best member's work folder is
    ``workdir/best``. Only the members that ``sweep.keep`` keeps are scored on the test set. The
    same call resumes an unfinished sweep, and a higher ``sweep.repeats`` adds seeds to a sweep.

    If the sweep varies the data set, the horizon or the model, each combination of those is a
    separate sweep in its own subfolder, and their tables are concatenated.

    Args:
        config: The settings that all members share, with those to vary in ``config.sweep``.
        workdir: The sweep's folder, local or ``gs://``.
        devices: The devices to distribute the members over. None uses all devices.
        tensorboard: Whether to write the metrics as TensorBoard events too.
        profile: Whether to record a JAX profile, as in `runs.train`.
        on_metrics: A function that is called with each line of metrics, which names its ``member``.
        callbacks: Functions that are called with a `training.Report`, as in `runs.train`.
        refit: For a sweep on a table, whether to refit on all rows, as in `Forecaster.fit`.

    Returns:
        A DataFrame with a row for each member, which is also saved as results.csv.

    Raises:
        UserError: A setting, the data or the folder is wrong.
        DivergenceError: Every combination of settings diverged.
        Stopped: SIGTERM or Ctrl-C stopped training, and a checkpoint was saved.

    Example:
        >>> import autoformer_jax as af
        >>> config = af.Config(
        ...     data=af.DataConfig(name="sines", rows=600, context=48, horizon=12),
        ...     model=af.models.DLinearConfig(),
        ...     train=af.TrainConfig(epochs=1, steps_per_epoch=96),
        ...     sweep=af.SweepConfig(over={"train.learning_rate": [1e-6, 1e-2]}),
        ... )
        >>> table = af.sweeps.run(config, "runs/rates")
        >>> table.sort_values("rank")["train.learning_rate"].tolist()
        [0.01, 1e-06]
    """
    mesh, folder = DeviceMesh.of(devices), SweepFolder(workdir)
    watching = {"tensorboard": tensorboard, "profile": profile, "on_metrics": on_metrics}
    options = watching, checked_callbacks(callbacks), refit
    if cells := cells_of(config):
        return _run_cells(cells, folder, mesh, *options)
    return _run(plan_of(config, folder, mesh), folder, mesh, *options)


def _run(
    plan: Plan,
    folder: SweepFolder,
    mesh: DeviceMesh,
    watching: dict[str, Any],
    callbacks: Callbacks,
    refit: bool,
) -> pd.DataFrame:
    config, members, hosts = plan.config, plan.members, Hosts(mesh)
    dataset = plan.data_of(groups_of(members)[-1][0])
    identity = sweep_identity(sweep_to_json(config))
    hosts.require_same(settings(config) | identity | ANY_PLACE, dataset.fingerprint())
    with Writer(folder, hosts, **watching) as writer:
        claim = functools.partial(folder.check_fit_for, config, dataset, plan.probes)
        checkpoint = writer.claim(claim)
        leaderboard = Leaderboard(members, checkpoint, keeps_all=config.sweep.keep == "all")
        if leaderboard.ended() < len(members):
            _log.info(f"Sweeping {len(members):,} members on {mesh}, in {folder.path}.")
            if checkpoint:
                _log.info("Resuming, with %d of them ended.", leaderboard.ended())
            writer.write(folder.write_record, config, members, dataset, plan.probes)
            writer.write(folder.drop_results)
            writer.start_metrics(leaderboard.covers)
            _train(plan, leaderboard, writer, mesh, callbacks)
        if not leaderboard.ranked():
            first = next(member.number for member in members if leaderboard[member.number].note)
            raise DivergenceError(
                f"Every {'member' if config.sweep.repeats == 1 else 'setting'} diverged. Member"
                f" {first}: {leaderboard[first].note} Lower train.learning_rate or set"
                " train.clip_norm, in a new work folder."
            )
        if not leaderboard.restart_dropped():
            writer.write(folder.clear_best_for, members[leaderboard.kept()[0]])
            write_kept(plan, leaderboard, folder, mesh, refit=refit)
            table = member_table(leaderboard, config.sweep)
            if not hosts.ask_leader(folder.has_results):
                writer.write(folder.write_results, table, summary_table(leaderboard), config)
            return table
        _log.info("Another setting now wins. Its earlier seeds were not kept, and train again.")
        writer.write(folder.checkpoints.save, leaderboard.next_checkpoint())
    return _run(plan, folder, mesh, watching, callbacks, refit)


def _train(
    plan: Plan, leaderboard: Leaderboard, writer: Writer, mesh: DeviceMesh, callbacks: Callbacks
) -> None:
    """A resumed sweep passes the earlier rungs again, and they come out as they did."""
    groups = [Group(own, plan.config.sweep, mesh) for own in groups_of(plan.members)]
    for rung in plan.rungs:
        for group in groups:
            if not all(leaderboard[member.number].stopped_by for member in group.members):
                dataset = plan.ranking_data(group.members[0])
                if rung is plan.rungs[0]:
                    _log.info(describe(dataset))
                group.train(dataset, rung, leaderboard, writer, callbacks)
        if leaderboard.prune(rung.kept):
            _log.info(f"The best {rung.kept:,} settings go on.")
            writer.write(writer.folder.checkpoints.save, leaderboard.next_checkpoint())


def _run_cells(
    cells: list[Cell],
    folder: SweepFolder,
    mesh: DeviceMesh,
    watching: dict[str, Any],
    callbacks: Callbacks,
    refit: bool,
) -> pd.DataFrame:
    """A model that takes no steps has nothing to sweep, so its cell is a single run."""
    hosts, tables = Hosts(mesh), []
    if hosts.ask_leader(lambda: exists(folder.metrics)):
        raise UserError(f"{folder.path} holds another run or sweep. Give another --workdir.")
    places = [SweepFolder(folder.path / cell.name) for cell in cells]
    for cell, place in zip(cells, places, strict=True):  # All are checked before any trains.
        if not cell.config.model.takes_steps:
            set_up(cell.config, None, mesh, None)
        else:
            plan_of(cell.config, place, mesh)
    for cell, place in zip(cells, places, strict=True):
        if not cell.config.model.takes_steps:
            mse = train(cell.config, place.path, devices=mesh.devices)["validation"]["mse"]
            table = pd.DataFrame({"rank": [1], "validation_mse": mse, "stopped_by": "solved"})
        else:
            plan = plan_of(cell.config, place, mesh)
            table = _run(plan, place, mesh, watching, callbacks, refit)
        tables.append(pd.DataFrame(cell.values, table.index).join(table))

    def write_tables() -> None:
        comparison = compare(*(place.path for place in places))
        for ending in ("csv", "md", "tex"):
            comparison.save(folder.path / f"table.{ending}")

    hosts.leader(write_tables)
    return pd.concat(tables, ignore_index=True)


def write_kept(
    plan: Plan, leaderboard: Leaderboard, folder: SweepFolder, mesh: DeviceMesh, *, refit: bool
) -> None:
    """Writes ``best``, and ``members`` if more are kept. On a table each gets a forecaster."""
    sweep, kept = plan.config.sweep, leaderboard.kept()
    places = [(kept[0], folder.best)]
    if sweep.keep == "all" or sweep.repeats > 1:
        places += [(number, folder.member(number)) for number in sorted(kept)]
    for number, place in places:
        member = plan.members[number]
        run = prepare(member.config, plan.data_of(member), mesh)
        _write_run(run, number, leaderboard, folder, place)
        if run.config.data.is_own:
            fit_forecaster(run.config, run.dataset, place.path, refit=refit, quiet=True, mesh=mesh)


def _write_run(
    run: Run, number: int, leaderboard: Leaderboard, folder: SweepFolder, place: WorkFolder
) -> None:
    with Writer(place, run.hosts) as writer:
        checkpoint = writer.claim(functools.partial(place.check_fit_for, run))
        if run.hosts.ask_leader(place.read_results):
            return
        first = Snapshot.first(run.model, run.config.train)
        last = first.restored(checkpoint) if checkpoint else leaderboard.snapshot(number, first)
        if not checkpoint:
            lines = run.hosts.leader(folder.read_metrics) or []
            writer.write(place.write_record, run)
            writer.start_metrics(lambda line: False)
            own = [line for line in lines if line.pop("member") == number]
            writer.log(own, functools.partial(place.save, last))
        is_pruned = leaderboard[number].stopped_by == "pruned"
        conclude(run, last, writer, stopped_by="pruned" if is_pruned else None)
