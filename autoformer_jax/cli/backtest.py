"""`autoformer backtest`."""

import dataclasses
from collections.abc import Sequence

from autoformer_jax.analysis.page import is_page
from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.cli.tables import OnTable, Plotted
from autoformer_jax.errors import UserError
from autoformer_jax.tables.writing import require_distinct, require_output, write_table


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments(Plotted, OnTable):
    """Score rolling forecasts beside naive ones, on the rows that the model was not trained on.

    --output gets the scores or, if it ends in .html, a whole report.
    """

    levels: tuple[float, ...] = (80,)
    """The prediction intervals whose coverage to measure, as percentages such as 80 95."""
    quantiles: tuple[float, ...] = ()
    """Quantiles to add to the forecasts. For example, 0.9 adds the column q_0.9."""
    mean: bool = False
    """Add the mean to the forecasts."""
    stride: int = 1
    """The number of steps from one forecast's origin to the next."""
    at: str | None = None
    """Take only origins at this local time of day, such as 10:00."""
    start: str | None = None
    """Take only origins from this time on."""
    update_every: int | None = None
    """Update a copy of the forecaster with the rows so far, each time after this many origins."""
    forecasts: str | None = None
    """Write every forecast, beside what happened, into this file."""
    by_series: str | None = None
    """Write the scores of each series into this file."""
    by_step: str | None = None
    """Write the scores of each step into this file."""
    by_origin: str | None = None
    """Write the scores of each origin into this file."""
    totals: str | None = None
    """Write the scores of totals, over the horizon and over groups of series, into this file."""
    anomalies: str | None = None
    """Write the values that the model found most unlikely into this file."""
    context: int | None = None
    """For the pretrained model: the most steps of history that a forecast sees."""


def command(argv: Sequence[str], prog: str) -> None:
    arguments = parse_flags(Arguments, argv, prog)
    paths = arguments.given("by_series", "by_step", "by_origin", "totals", "anomalies", "forecasts")
    paths = {name: path for name, path in ({"scores": arguments.output} | paths).items() if path}
    require_distinct(*paths.values(), arguments.plot)
    report = paths.pop("scores") if is_page(arguments.output) else None
    for path in paths.values():
        require_output(path, arguments.table)
    if arguments.context is not None and len(arguments.paths) == 2:
        raise UserError("A forecaster is backtested with its own context. Leave out --context.")
    forecaster, reading = arguments.open(arguments.context)
    names = "levels", "quantiles", "mean", "stride", "at", "start", "update_every"
    result = forecaster.backtest(arguments.table, **arguments.given(*names), **reading)
    print(result)
    for name, path in paths.items():
        write_table(getattr(result, name), path)
    if report:
        result.save(report)
    if arguments.plot:
        result.plot(arguments.plot, series=arguments.choice)
