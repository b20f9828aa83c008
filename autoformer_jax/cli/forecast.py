"""`autoformer forecast`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.cli.tables import OnTable
from autoformer_jax.forecaster.store import require_room
from autoformer_jax.storage.files import as_path
from autoformer_jax.tables.writing import require_distinct, require_output, write_table


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments(OnTable):
    """Forecast past the end of each series in a table, as CSV on standard output."""

    future: Path | None = None
    """A file of the future covariates. None: they are in last rows whose targets are empty."""
    levels: tuple[float, ...] = ()
    """Percentages, for prediction intervals."""
    quantiles: tuple[float, ...] = ()
    """Levels between 0 and 1, for columns such as q_0.9."""
    mean: bool = False
    """Add the mean. The forecast is the median."""
    parts: bool = False
    """Add the trend and the seasonal part."""
    origin: str | None = None
    """The time at which the forecast starts, with its lead. None: after each series' end."""
    since: str | None = None
    """Use no target's value from before this time, such as that of a break."""
    context: int | None = None
    """Use a history of this length, if the model's options allow it."""
    lags: str | None = None
    """Write the periods that the pretrained model finds into this .csv, .parquet or .xlsx file."""
    save: str | None = None
    """Keep the forecaster, with its weights and these columns, in this new folder."""


def command(argv: Sequence[str], prog: str) -> None:
    arguments = parse_flags(Arguments, argv, prog)
    require_distinct(arguments.output, arguments.lags, arguments.plot, arguments.save)
    if arguments.save:
        require_room(as_path(arguments.save), overwrite=False)
    for output in (arguments.output, arguments.lags):
        require_output(output, arguments.table, arguments.future)
    forecaster, options = arguments.open(arguments.context)
    options |= {name: getattr(arguments, name) for name in ("future", "origin", "since", "context")}
    if arguments.lags:
        write_table(forecaster.lags(arguments.table, **options), arguments.lags)
    if arguments.save:
        forecaster.save(arguments.save)
    shown = {
        name: getattr(arguments, name) for name in ("levels", "quantiles", "mean", "parts", "plot")
    }
    write_table(forecaster.predict(arguments.table, **shown, **options), arguments.output)
