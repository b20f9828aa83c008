"""The settings of the data."""

import codecs
import dataclasses
import os
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from autoformer_jax.data.catalog import SOURCES, Benchmark
from autoformer_jax.data.frequency import Frequency
from autoformer_jax.data.marks import CYCLES
from autoformer_jax.data.transforms import Transform
from autoformer_jax.errors import UserError, require_choice, require_integer, require_number

# The path of a run that was trained on a table in memory.
IN_MEMORY = "<DataFrame>"

_MAX_ROWS = 1_000_000
_FOR_TABLES = (
    *("time", "series_id", "past", "future"),
    *("frequency", "timezone", "transforms", "since"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading:
    """How a table is written, for where that cannot be told."""

    separator: str | None = None
    """The character between columns. None: a comma, semicolon, tab or bar, whichever fits."""
    decimal: str | None = None
    """The decimal mark, '.' or ','. None: the one that the numbers show."""
    encoding: str = "utf-8"
    """The text encoding, such as cp1252 or utf-16."""
    date_format: str | None = None
    """The spelling of dates, in the codes of strftime. None: the one that fits the whole column."""
    skip_rows: int | None = None
    """Lines above the header. None: those that are narrower than the table."""
    missing: tuple[str, ...] = ()
    """What marks a missing value, such as -200, besides an empty cell and NA."""

    def __post_init__(self) -> None:
        _as_texts(self, "missing")
        if self.separator in (r"\t", "tab"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise UserError(f"data.separator is {self.separator!r}. Give one character, or tab.")
        if self.decimal is not None:
            require_choice("data.decimal", self.decimal, (".", ","))
        if self.skip_rows is not None:
            require_integer("data.skip_rows", self.skip_rows, 0, 10_000)
        try:
            codecs.lookup(self.encoding)
            if self.date_format is not None:
                pd.to_datetime(["0"], format=self.date_format, errors="coerce")
        except Exception as error:  # A repeated code fails in the module `re`.
            field = "encoding" if isinstance(error, LookupError) else "date_format"
            raise UserError(f"data.{field} is {getattr(self, field)!r}: {error}.") from error


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig(Reading):
    """Which data to use, and how to cut it."""

    name: str = "sines"
    """ETTh1, ETTh2, ETTm1, ETTm2, weather, national_illness, exchange_rate, electricity or
    traffic; or sines, jump, slope_change or random_walk, which are synthetic."""
    path: str | None = None
    """A CSV or Parquet file of your own, in place of the named data set."""
    context: int | None = None
    """Steps of history in a window. None: the data set's standard, or one that suits the table."""
    horizon: int | None = None
    """Steps to forecast. None: the data set's standard. A table needs one."""
    targets: tuple[str, ...] = ()
    """Columns to forecast. Empty: all that hold numbers. In a named data set, every column is an
    input either way."""
    time: tuple[str, ...] = ()
    """A table's time column, or its date's and its time of day's. Empty: it is found."""
    series_id: str | None = None
    """The column that names each row's series, in a table of several."""
    past: tuple[str, ...] = ()
    """A table's columns that are inputs up to a forecast's origin."""
    future: tuple[str, ...] = ()
    """A table's columns that are also known over the horizon, such as holidays."""
    frequency: str | None = None
    """The step between a table's rows, such as 15min, h, D, B, W or MS. None: it is found."""
    timezone: str | None = None
    """The zone whose clock the calendar marks follow, such as Europe/Paris. None: the table's."""
    calendar: tuple[str, ...] | None = None
    """The cycles that the marks show: hour, day, week, year. None: those that suit it."""
    transforms: tuple[str, ...] = ()
    """For a table's targets: log or log1p, and difference. They are undone in forecasts."""
    since: str | None = None
    """Leave out a table's rows before this time, such as those before a break."""
    validation_fraction: float | None = None
    """Share of the rows for validation. None: the standard split."""
    test_fraction: float | None = None
    """Share of the rows, at the end, for the test. None: the standard split."""
    season: int | None = None
    """Period of the seasonal naive forecast, in steps. None: the standard for the data."""
    rows: int | None = None
    """Length of a synthetic series. None: its standard."""
    seed: int = 0
    """Seed of a synthetic series."""

    def __post_init__(self) -> None:
        super().__post_init__()
        spellings = {name.casefold(): name for name in SOURCES}
        object.__setattr__(self, "name", spellings.get(str(self.name).casefold(), self.name))
        require_choice("data.name", self.name, SOURCES)
        for field in ("targets", "time", "past", "future", "transforms"):
            _as_texts(self, field)
        for field in ("context", "horizon", "season", "rows"):
            if (value := getattr(self, field)) is not None:
                require_integer(f"data.{field}", value, 1, _MAX_ROWS)
        for field in ("validation_fraction", "test_fraction"):
            if (value := getattr(self, field)) is not None:
                require_number(f"data.{field}", value, below=1)
        require_integer("data.seed", self.seed, 0)
        if (self.path or isinstance(SOURCES[self.name], Benchmark)) and (self.rows or self.seed):
            raise UserError(
                f"data.rows and data.seed are for synthetic series, and {self.label} is a file."
                " Leave them out. The seed of a run is train.seed."
            )
        if self.calendar is not None:
            _as_texts(self, "calendar")
            for cycle in self.calendar:
                require_choice("A cycle in data.calendar", cycle, CYCLES)
        if self.path is not None:
            self._check_table()
        for field in (*_FOR_TABLES, *READING):
            if self.path is None and getattr(self, field) != getattr(DataConfig, field):
                raise UserError(f"data.{field} is for a table of your own. Give data.path too.")

    def _check_table(self) -> None:
        object.__setattr__(self, "path", os.fspath(self.path or "."))
        for field in ("series_id", "frequency", "timezone", "since"):
            if (value := getattr(self, field)) is not None:
                object.__setattr__(self, field, str(value))
        if self.horizon is None:
            raise UserError("A table needs data.horizon, the number of steps to forecast.")
        if self.frequency is not None:
            Frequency.parse(self.frequency)
        Transform(self.transforms)
        try:
            pd.Timestamp(0, tz=self.timezone)
        except (KeyError, ValueError, OSError) as error:
            raise UserError(
                f"data.timezone is {self.timezone!r}. Give a zone's name, such as Europe/Paris."
            ) from error

    @property
    def label(self) -> str:
        """What messages and plots call the data."""
        return "The table" if self.path == IN_MEMORY else Path(self.path or self.name).name

    def with_standards(self) -> "DataConfig":
        """Returns this config with a named data set's standard sizes in place of None."""
        if self.path:
            return self
        source = SOURCES[self.name]
        return dataclasses.replace(
            self,
            context=self.context or source.context,
            horizon=self.horizon or source.horizon,
            season=self.season or source.season,
            calendar=source.calendar if self.calendar is None else self.calendar,
            rows=None if isinstance(source, Benchmark) else self.rows or source.rows,
        )


READING = tuple(field.name for field in dataclasses.fields(Reading))


def _as_texts(config: Reading, field: str) -> None:
    """One value, a list or None, all become a tuple of texts."""
    value = getattr(config, field)
    many = isinstance(value, Iterable) and not isinstance(value, str)
    values = value if many else [] if value is None else [value]
    object.__setattr__(config, field, tuple(str(each) for each in values))
