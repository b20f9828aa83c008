"""Gives members the work folders that their own runs would have left."""

import functools

from autoformer_jax.forecaster.fitting import fit_forecaster
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.preparation import Run, prepare
from autoformer_jax.runs.results import conclude
from autoformer_jax.runs.writer import Writer
from autoformer_jax.sweeps.folder import SweepFolder
from autoformer_jax.sweeps.leaderboard import Leaderboard
from autoformer_jax.sweeps.plan import Plan
from autoformer_jax.training.sharding import DeviceMesh
from autoformer_jax.training.snapshot import Snapshot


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
