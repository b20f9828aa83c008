"""The arguments of the commands that apply a forecaster to a table."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from autoformer_jax import runs
from autoformer_jax.analysis.plots import require_picture
from autoformer_jax.errors import UserError
from autoformer_jax.forecaster import Forecaster
from autoformer_jax.forecaster.drawing import LARGEST, Choice
from autoformer_jax.forecaster.store import locate
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.tables.config import LAYOUT, READING, Reading
from autoformer_jax.tables.writing import require_output


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Layout(Reading):
    __doc__ = Reading.__doc__
    time: tuple[str, ...] = ()
    """The time column. Empty: it is found."""
    series_id: str | None = None
    """The column that names each row's series, or several, as in store,item."""
    targets: tuple[str, ...] = ()
    """The columns to forecast. Empty: all that hold numbers and have no other role."""
    frequency: str | None = None
    """The step between rows. None: it is found."""
    timezone: str | None = None
    """The zone whose clock the calendar follows."""
    absent: Literal["missing", "zero"] = "missing"
    """What a step with no row means."""
    lead: int = 0
    """For the pretrained model: steps to skip before the horizon."""
    holidays: str | None = None
    """For the pretrained model: the country, region or market whose holidays count, as US-CA."""
    dated_by: Literal["first", "last"] | None = None
    """For the pretrained model, with holidays: which day of a week its date is. None: found."""
    past: tuple[str, ...] = ()
    """For the pretrained model: covariates that are known up to a forecast's origin."""
    future: tuple[str, ...] = ()
    """For the pretrained model: covariates that are also known over the horizon."""
    static: tuple[str, ...] = ()
    """For the pretrained model: columns that describe a series, by which totals may group."""
    cross_series: bool = True
    """For the pretrained model: let each series' forecast learn from the table's other series."""
    calendar: tuple[str, ...] | None = None
    """With --weights: the cycles of the marks that they were trained with, such as day week."""
    calendar_step: str | None = None
    """With --weights: the frequency that those marks were made for, such as 1h."""
    bounds: tuple[float | None, float | None] = (None, None)
    """For the pretrained model: the least and the greatest forecast."""
    monotone: tuple[str, ...] = ()
    """For the pretrained model: future covariates whose effect has one sign, as in price=-1."""
    robust: bool = True
    """For the pretrained model: count a value that is like no other as a gap."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnTable:
    """The arguments of a command that applies a forecaster to a table."""

    paths: Annotated[
        tuple[str, ...], tyro.conf.Positional, tyro.conf.arg(metavar="[FORECASTER] TABLE")
    ]
    """A CSV, Parquet or Excel file, or - for standard input. Before it may stand a saved
    forecaster, or the work folder of a run. Without one, the pretrained model forecasts."""
    horizon: int | None = None
    """For the pretrained model: the steps to forecast."""
    weights: str | None = None
    """In place of the pretrained model: the work folder of any run, whose model to use."""
    output: str | None = None
    """Write the result into this .csv, .parquet or .xlsx file."""
    config: Path | None = None
    """For a model of your own: the config file that defines it, which is run."""
    data: _Layout = dataclasses.field(default_factory=_Layout)
    """The table's format and columns. A forecaster that was fitted to a table knows its columns."""

    @property
    def table(self) -> Path:
        """The last of the paths."""
        if len(self.paths) not in (1, 2):
            raise UserError(
                f"{len(self.paths)} paths were given. Give TABLE --horizon=N, or FORECASTER TABLE."
            )
        return Path(self.paths[-1])

    def given(self, *names: str) -> dict[str, Any]:
        """Returns these arguments by name."""
        return {name: getattr(self, name) for name in names}

    def open(self, context: int | None) -> tuple[Forecaster, dict[str, Any]]:
        """Returns the forecaster, and the options in ``data`` that its methods must be given.

        ``context`` is for the pretrained one.
        """
        data = {k: v for k, v in vars(self.data).items() if v != getattr(_Layout, k)}
        if len(self.paths) == 2:
            flags = [name for name in ("horizon", "weights") if getattr(self, name) is not None]
            if flags := flags + [f"data.{name}" for name in data if name not in READING + LAYOUT]:
                raise UserError(
                    f"--{flags[0]} is for the pretrained model, which takes one table. Of two"
                    " paths, the first is read as a forecaster. Leave out the flag or that path."
                )
            return Forecaster.load(self.paths[0], config=self.config), data
        if self.table.is_dir():
            raise UserError(f"{self.table} is a folder. Give a table after it.")
        if self.horizon is None:
            raise UserError(
                "Give --horizon=N, the steps to forecast, or a forecaster before the table."
            )
        if self.weights and not WorkFolder(self.weights).record.exists() and locate(self.weights):
            raise UserError(f"{self.weights} is a saved forecaster. Give it before the table.")
        model = None if self.weights is None else runs.load_model(self.weights, config=self.config)
        return Forecaster.pretrained(self.horizon, context=context, model=model, **data), {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Ahead(OnTable):
    """Those of a command that looks past the end of each series."""

    future: Path | None = None
    """A file of the future covariates. None: they are in last rows whose targets are empty."""
    origin: str | None = None
    """The time at which the forecast starts, with its lead. None: after each series' end."""
    since: str | None = None
    """Use no target's value from before this time, such as that of a break."""
    context: int | None = None
    """Use a history of this length, if the model's options allow it."""

    def open_ahead(self) -> tuple[Forecaster, dict[str, Any]]:
        """Does what `open` does, with these arguments among the options."""
        require_output(self.output, self.table, self.future)
        forecaster, options = self.open(self.context)
        return forecaster, options | self.given("future", "origin", "since", "context")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plotted:
    """Those of a command that can draw its result."""

    plot: str | None = None
    """Also draw it into this .png, .svg or .pdf file."""
    series: tuple[str, ...] = (LARGEST,)
    """Those to draw: largest, total, for a backtest worst, or ids such as north or 'north|tea'."""

    def __post_init__(self) -> None:
        if self.plot:
            require_picture(self.plot)

    @property
    def choice(self) -> Choice:
        """`series`, as the plots take it."""
        return self.series[0] if len(self.series) == 1 else list(self.series)
