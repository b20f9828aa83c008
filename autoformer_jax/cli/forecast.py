"""`autoformer forecast`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.cli.tables import OnTable, require_not_read, write_table
from autoformer_jax.forecaster import Forecaster


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments(OnTable):
    """Forecast past the end of each series in a table, as CSV on standard output."""

    future: Path | None = None
    """A file of the future covariates. None: they are in last rows whose targets are empty."""
    levels: tuple[float, ...] = ()
    """Percentages, for prediction intervals."""
    parts: bool = False
    """Add the trend and the seasonal part."""
    origin: str | None = None
    """Forecast from this time on, as if the table's targets ended before it."""
    since: str | None = None
    """Use no target's value from before this time, such as that of a break."""
    context: int | None = None
    """Use a history of this length, if the model's options allow it."""


def command(argv: Sequence[str], prog: str) -> None:
    arguments = parse_flags(Arguments, argv, prog)
    require_not_read(arguments.output, arguments.table, arguments.future)
    forecast = Forecaster.load(arguments.forecaster, config=arguments.config).predict(
        arguments.table,
        future=arguments.future,
        levels=arguments.levels,
        parts=arguments.parts,
        origin=arguments.origin,
        since=arguments.since,
        context=arguments.context,
        plot=arguments.plot,
        **arguments.reading(),
    )
    write_table(forecast, arguments.output)
