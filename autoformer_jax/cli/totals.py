"""`autoformer totals`."""

import dataclasses
from collections.abc import Sequence

from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.cli.tables import Ahead
from autoformer_jax.tables.writing import write_table


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments(Ahead):
    """Forecast sums over series and steps, as CSV on standard output."""

    by: tuple[str, ...] = ()
    """The id or static columns to group by. By default, all series are summed together."""
    over: str | None = None
    """The steps to sum: horizon, a number of steps, or a frequency such as W or MS. By default,
    each step is kept separate."""
    levels: tuple[float, ...] = ()
    """The prediction intervals to add, as percentages such as 80 95."""
    quantiles: tuple[float, ...] = ()
    """Quantiles to add. For example, 0.95 adds the column q_0.95."""
    count: int | None = None
    """The number of paths to draw. The default is 4,000, or as few as 200 for a large table."""
    seed: int = 0
    """The same seed gives the same paths."""


def command(argv: Sequence[str], prog: str) -> None:
    arguments = parse_flags(Arguments, argv, prog)
    forecaster, options = arguments.open_ahead()
    options |= arguments.given("by", "over", "levels", "quantiles", "count", "seed")
    if arguments.over and arguments.over.isdecimal():
        options["over"] = int(arguments.over)
    write_table(forecaster.totals(arguments.table, **options), arguments.output)
