"""`autoformer sweep`, which is also `python -m experiments.sweep`."""

import dataclasses
import logging
import operator
from collections.abc import Sequence

from autoformer_jax import sweeps
from autoformer_jax.cli.flags import flag_names
from autoformer_jax.cli.launch import Launch, join_processes, load_for, parse_launch
from autoformer_jax.cli.report import print_ranking, print_results
from autoformer_jax.cli.terminal import progress_bar
from autoformer_jax.errors import UserError
from autoformer_jax.forecaster.fitting import fit_forecaster
from autoformer_jax.runs.stored_config import folder_name
from autoformer_jax.sweeps.folder import SweepFolder, sweep_identity, sweep_to_json
from autoformer_jax.sweeps.members import check_names, members_of

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments(Launch):
    """Train many settings at once, rank them on validation, and score the winner."""


def command(argv: Sequence[str], prog: str) -> None:
    launch = parse_launch(Arguments, argv, prog)
    speaks = join_processes(launch)
    launch = _pinned(launch, argv)
    name = folder_name(launch.data, sweep_identity(sweep_to_json(launch)), "-sweep")
    folder = SweepFolder(launch.workdir or f"runs/{name}")
    with progress_bar(shown=speaks) as advance:
        table = sweeps.run(
            launch,
            folder.path,
            tensorboard=launch.tensorboard,
            profile=launch.profile,
            on_metrics=advance,
        )
    if launch.data.is_own:
        winner = members_of(launch)[table["member"].iloc[0]].config
        fit_forecaster(winner, load_for(winner), folder.best.path, refit=launch.refit, quiet=True)
    if speaks:
        print_ranking(table)
        print_results(folder.best.read_results())
    _log.info(
        "results.csv and sweep.png are in %s, and the winner in %s.", folder.path, folder.best.path
    )


def _pinned(launch: Arguments, argv: Sequence[str]) -> Arguments:
    """A flag overrides the config, so one for a swept setting leaves it that one value."""
    flags = flag_names(argv)
    if flags.count("sweep.over") > 1:
        raise UserError("Give --sweep.over once, with all settings after it, parted by spaces.")
    check_names(launch)
    pins = {
        name: [operator.attrgetter(name)(launch)] for name in launch.sweep.over if name in flags
    }
    for name, (value,) in pins.items():
        if "sweep.over" in flags:
            raise UserError(f"--{name} sets what --sweep.over varies. Leave one of them out.")
        _log.info("%s is not swept, since a flag sets it to %s.", name, value)
    sweep = dataclasses.replace(launch.sweep, over={**launch.sweep.over, **pins})
    return dataclasses.replace(launch, sweep=sweep)
