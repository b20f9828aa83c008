"""`autoformer backtest`."""

import dataclasses
from collections.abc import Sequence

from autoformer_jax.analysis.figures import require_picture
from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.cli.tables import OnTable, require_not_read, write_table
from autoformer_jax.errors import UserError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments(OnTable):
    """Score rolling forecasts beside naive ones, on the rows that the model was not trained on."""

    levels: tuple[float, ...] = (80,)
    """Percentages of the intervals whose coverage to measure."""
    stride: int = 1
    """Steps from one forecast to the next."""
    context: int | None = None
    """For the pretrained model: the most steps of history that a forecast sees."""


def command(argv: Sequence[str], prog: str) -> None:
    arguments = parse_flags(Arguments, argv, prog)
    require_not_read(arguments.output, arguments.table)
    if arguments.plot:
        require_picture(arguments.plot)
    if arguments.context is not None and len(arguments.paths) == 2:
        raise UserError("A forecaster is backtested with its own context. Leave out --context.")
    forecaster, reading = arguments.open(arguments.context)
    result = forecaster.backtest(
        arguments.table, levels=arguments.levels, stride=arguments.stride, **reading
    )
    print(result)
    if arguments.output:
        write_table(result.scores, arguments.output)
    if arguments.plot:
        result.plot(arguments.plot)
