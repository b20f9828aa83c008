"""`autoformer explain`."""

import dataclasses
from collections.abc import Sequence

from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.cli.tables import Ahead, Plotted
from autoformer_jax.tables.writing import require_distinct, write_table


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments(Plotted, Ahead):
    """Split each forecast into its level, seasons, holidays and covariates, as CSV."""


def command(argv: Sequence[str], prog: str) -> None:
    arguments = parse_flags(Arguments, argv, prog)
    require_distinct(arguments.output, arguments.plot)
    forecaster, options = arguments.open_ahead()
    parts = forecaster.explain(arguments.table, **options)
    if arguments.plot:
        options |= {"series": arguments.choice, "parts": True}
        forecaster.plot(arguments.table, arguments.plot, **options)
    write_table(parts, arguments.output)
