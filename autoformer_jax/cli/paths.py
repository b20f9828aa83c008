"""`autoformer paths`."""

import dataclasses
from collections.abc import Sequence

from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.cli.tables import Ahead
from autoformer_jax.tables.writing import write_table


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments(Ahead):
    """Draw possible futures of all series together, as CSV on standard output."""

    count: int = 200
    """The number of paths to draw."""
    seed: int = 0
    """The same seed gives the same paths."""


def command(argv: Sequence[str], prog: str) -> None:
    arguments = parse_flags(Arguments, argv, prog)
    forecaster, options = arguments.open_ahead()
    options |= arguments.given("count", "seed")
    write_table(forecaster.paths(arguments.table, **options), arguments.output)
