"""`autoformer table`."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated

import tyro

from autoformer_jax import runs
from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.runs.comparison import LEVEL


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    """Print the test errors of finished runs and sweeps, as means and spreads over their seeds."""

    folders: Annotated[tuple[str, ...], tyro.conf.Positional, tyro.conf.arg(metavar="FOLDER ...")]
    """Work folders, or folders that contain them. A sweep contributes its winner."""
    output: tuple[str, ...] = ()
    """Also write the table into these .csv, .md or .tex files."""
    metrics: tuple[str, ...] = ("mse", "mae")
    """The metrics to show: any of mse, mae, mase, quantile_loss and pinball."""
    baselines: tuple[str, ...] = ()
    """The baselines to show beside the models: any of line, seasonal_naive and repeat_last."""
    original_units: bool = False
    """Give the errors in the data's own units, and not on scaled values."""
    level: float = LEVEL
    """The significance level of the paired test."""


def command(argv: Sequence[str], prog: str) -> None:
    arguments = parse_flags(Arguments, argv, prog)
    options = {
        name: getattr(arguments, name)
        for name in ("metrics", "baselines", "original_units", "level")
    }
    comparison = runs.compare(*arguments.folders, **options)
    for path in arguments.output:
        comparison.save(path)
    print(comparison)
