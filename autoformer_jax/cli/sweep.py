"""`autoformer sweep`, which is also `python -m experiments.sweep`."""

import dataclasses
import logging
import operator
from collections.abc import Sequence

import pandas as pd

from autoformer_jax import runs, sweeps
from autoformer_jax.cli.flags import flag_names
from autoformer_jax.cli.launch import Launch, join_processes, parse_launch
from autoformer_jax.cli.report import print_ranking, print_results
from autoformer_jax.cli.terminal import progress_bar
from autoformer_jax.errors import UserError
from autoformer_jax.runs.stored_config import folder_name
from autoformer_jax.sweeps.folder import SweepFolder, sweep_identity, sweep_to_json
from autoformer_jax.sweeps.members import check_names
from autoformer_jax.sweeps.plan import cells_of

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments(Launch):
    """Train many settings at once, rank them on validation, and score the winner."""


def command(argv: Sequence[str], prog: str) -> None:
    launch = parse_launch(Arguments, argv, prog)
    speaks = join_processes(launch)
    launch = _pinned(launch, argv)
    cells = cells_of(launch)
    identity = sweep_identity(sweep_to_json(launch))
    if not launch.sweep.prune:  # More seeds go into the same folder.
        del identity["sweep.repeats"]
    name = folder_name(launch, identity, "-sweep")
    folder = SweepFolder(launch.workdir or f"runs/{name}")
    with progress_bar(shown=speaks) as advance:
        table = sweeps.run(
            launch,
            folder.path,
            tensorboard=launch.tensorboard,
            profile=launch.profile,
            on_metrics=advance,
            refit=launch.refit,
        )
    if not speaks:
        return
    if cells:
        print(runs.compare(*(folder.path / cell.name for cell in cells)))
        _log.info("table.csv, table.md, table.tex and each cell's sweep are in %s.", folder.path)
        return
    if launch.sweep.repeats > 1:
        with (folder.path / "summary.csv").open("rb") as file:
            print_ranking(pd.read_csv(file).convert_dtypes(), "summary.csv")
        print(f"\nThe best setting's test errors, over its seeds:\n\n{runs.compare(folder.path)}")
        print(f"\nIts first seed is member {table['member'].iloc[0]}, whose scores are:\n")
    else:
        print_ranking(table, "results.csv")
        print(f"\nMember {table['member'].iloc[0]} wins on validation. Its scores:\n")
    print_results(folder.best.read_results())
    _log.info(
        "results.csv and sweep.png are in %s, and the winner in %s.", folder.path, folder.best.path
    )


def _pinned(launch: Arguments, argv: Sequence[str]) -> Arguments:
    """A flag overrides the config, so one for a swept setting leaves it that one value."""
    flags = [name.replace(".no_", ".") for name in flag_names(argv)]
    if flags.count("sweep.over") > 1:
        raise UserError("Give --sweep.over once, with all settings after it, parted by spaces.")
    if not cells_of(launch):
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
