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
    """The id or static columns whose groups to sum. Empty: all series together."""
    over: str | None = None
    """The steps to sum: horizon, a count, or a frequency such as W or MS. None: each step."""
    levels: tuple[float, ...] = ()
    """Percentages, for prediction intervals."""
    quantiles: tuple[float, ...] = ()
    """Levels between 0 and 1, for columns such as q_0.95."""
    count: int | None = None
    """The paths to draw. None: 4,000, or for a large table as few as 200."""
    seed: int = 0
    """The same seed gives the same paths."""


def command(argv: Sequence[str], prog: str) -> None:
    arguments = parse_flags(Arguments, argv, prog)
    forecaster, options = arguments.open_ahead()
    options |= arguments.given("by", "over", "levels", "quantiles", "count", "seed")
    if arguments.over and arguments.over.isdecimal():
        options["over"] = int(arguments.over)
    write_table(forecaster.totals(arguments.table, **options), arguments.output)
