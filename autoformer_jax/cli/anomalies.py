"""`autoformer anomalies`."""

import dataclasses
from collections.abc import Sequence

from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.cli.tables import OnTable
from autoformer_jax.evaluation.surprise import RATE
from autoformer_jax.tables.writing import require_output, write_table


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments(OnTable):
    """List the rows that the model, from the rows before them, found most unlikely, as CSV."""

    rate: float = RATE
    """The share of ordinary values that may raise a false alarm."""
    start: str | None = None
    """Judge only the rows from this time on, which is faster."""


def command(argv: Sequence[str], prog: str) -> None:
    arguments = parse_flags(Arguments, argv, prog)
    require_output(arguments.output, arguments.table)
    forecaster, options = arguments.open(None)
    options |= arguments.given("rate", "start")
    write_table(forecaster.anomalies(arguments.table, **options), arguments.output)
