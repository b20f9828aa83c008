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
    """The time column. By default, it is found."""
    series_id: str | None = None
    """The column that names each row's series, or several, as in store,item."""
    targets: tuple[str, ...] = ()
    """The columns to forecast. By default, they are all numeric columns without another role."""
    frequency: str | None = None
    """The step between rows, such as 15min, h, D, W or MS. By default, it is found."""
    timezone: str | None = None
    """The time zone whose clock the data follows, such as Europe/Paris."""
    absent: Literal["missing", "zero"] = "missing"
    """What a step with no row means: a missing value, or zero, as in a table of sales."""
    lead: int = 0
    """For the pretrained model: steps to skip before the horizon."""
    holidays: str | None = None
    """For the pretrained model: the country, region or market whose holidays count, as US-CA."""
    dated_by: Literal["first", "last"] | None = None
    """For the pretrained model with holidays: whether a weekly row is dated by its first or its
    last day. By default, it is inferred."""
    past: tuple[str, ...] = ()
    """For the pretrained model: covariates that are known up to a forecast's origin."""
    future: tuple[str, ...] = ()
    """For the pretrained model: covariates that are also known over the horizon."""
    static: tuple[str, ...] = ()
    """For the pretrained model: columns that describe a series, by which totals may group."""
    cross_series: bool = True
    """For the pretrained model: let each series' forecast learn from the table's other series."""
    calendar: tuple[str, ...] | None = None
    """With --weights: the calendar cycles that the model was trained with, such as day week."""
    calendar_step: str | None = None
    """With --weights: the frequency of the data that the model was trained on, such as 1h."""
    bounds: tuple[float | None, float | None] = (None, None)
    """For the pretrained model: the least and the greatest forecast."""
    monotone: tuple[str, ...] = ()
    """For the pretrained model: future covariates whose effect has one sign, as in price=-1."""
    robust: bool = True
    """For the pretrained model: treat an isolated, extreme outlier as a missing value."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class OnTable:
    """The arguments of a command that applies a forecaster to a table."""

    paths: Annotated[
        tuple[str, ...], tyro.conf.Positional, tyro.conf.arg(metavar="[FORECASTER] TABLE")
    ]
    """TABLE is a CSV, Parquet or Excel file, or - for standard input. FORECASTER is a saved
    forecaster or a run's work folder. Leave it out to use the pretrained model."""
    horizon: int | None = None
    """For the pretrained model: the steps to forecast."""
    weights: str | None = None
    """Use the model in this work folder in place of the pretrained model."""
    output: str | None = None
    """Write the result into this .csv, .parquet or .xlsx file."""
    config: Path | None = None
    """The config file that defines your own model, if you use one. The file is executed."""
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
    """A file with the future values of the covariates that --data.future names. Without it, put
    those values in the table's last rows, and leave the targets there empty."""
    origin: str | None = None
    """The time at which the forecast is made. By default, it follows each series' last row."""
    since: str | None = None
    """Ignore the targets' values before this time, such as those before a structural break."""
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
    """Also draw the result in this .png, .svg or .pdf file."""
    series: tuple[str, ...] = (LARGEST,)
    """The series to draw: largest, total, or ids such as north or 'north|tea'. A backtest also
    takes worst."""

    def __post_init__(self) -> None:
        if self.plot:
            require_picture(self.plot)

    @property
    def choice(self) -> Choice:
        """`series`, as the plots take it."""
        return self.series[0] if len(self.series) == 1 else list(self.series)
