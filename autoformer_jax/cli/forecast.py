"""`autoformer forecast`."""

import dataclasses
from collections.abc import Sequence

from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.cli.tables import Ahead, Plotted
from autoformer_jax.forecaster.store import require_room
from autoformer_jax.storage.files import as_path
from autoformer_jax.tables.writing import require_distinct, require_output, write_table


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments(Plotted, Ahead):
    """Forecast past the end of each series in a table, as CSV on standard output."""

    levels: tuple[float, ...] = ()
    """The prediction intervals to add, as percentages such as 80 95."""
    quantiles: tuple[float, ...] = ()
    """Quantiles to add. For example, 0.9 adds the column q_0.9."""
    mean: bool = False
    """Add the mean. The forecast is the median."""
    parts: bool = False
    """Add the trend and the seasonal part."""
    lags: str | None = None
    """Write the periods that the pretrained model finds into this .csv, .parquet or .xlsx file."""
    save: str | None = None
    """Keep the forecaster, with its weights and these columns, in this new folder."""


def command(argv: Sequence[str], prog: str) -> None:
    arguments = parse_flags(Arguments, argv, prog)
    require_distinct(arguments.output, arguments.lags, arguments.plot, arguments.save)
    if arguments.save:
        require_room(as_path(arguments.save), overwrite=False)
    require_output(arguments.lags, arguments.table, arguments.future)
    forecaster, options = arguments.open_ahead()
    if arguments.lags:
        write_table(forecaster.lags(arguments.table, **options), arguments.lags)
    if arguments.save:
        forecaster.save(arguments.save)
    options |= arguments.given("levels", "parts")
    forecast = forecaster.predict(
        arguments.table, **options, **arguments.given("quantiles", "mean")
    )
    if arguments.plot:
        forecaster.plot(arguments.table, arguments.plot, series=arguments.choice, **options)
    write_table(forecast, arguments.output)
