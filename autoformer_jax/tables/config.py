"""The settings that say how a table is written, and what its columns mean."""

import codecs
import dataclasses
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from autoformer_jax.config_fields import document_inherited_fields, use_plain_values
from autoformer_jax.errors import UserError, require_boolean, require_choice, require_integer
from autoformer_jax.tables.frequency import Frequency

# The path of a table that is in memory.
IN_MEMORY = "<DataFrame>"
# The paths that stand for standard input.
STANDARD_INPUT = ("-", "/dev/stdin")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading:
    """How a table is written. Set these only where the reader cannot tell.

    Attributes:
        separator: The character between columns. By default, it is a comma, semicolon, tab or
            bar, whichever fits.
        decimal: The decimal mark, '.' or ','. By default, it is found from the numbers.
        encoding: The text encoding, such as cp1252 or utf-16.
        date_format: The format of dates, in the codes of strftime. By default, it is the format
            that fits the whole column.
        skip_rows: The number of lines above the header. By default, the header is found.
        missing: More markers of a missing value, such as -200. Empty cells and NA always count.
        sheet: The name of the sheet to read from a workbook. By default, it is the first sheet
            that holds a table.
        wide: Whether the table has a column for each period. By default, it does if the names of
            its columns are dates.
        aggregate: How to combine rows that fall in the same step: sum, as for receipts, mean or
            last. With sum, covariates are averaged. By default, such rows are refused.
    """

    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    date_format: str | None = None
    skip_rows: int | None = None
    missing: tuple[str, ...] = ()
    sheet: str | None = None
    wide: bool | None = None
    aggregate: Literal["sum", "mean", "last"] | None = None

    def __post_init__(self) -> None:
        self._store_as_texts("missing")
        use_plain_values(self)
        if self.separator in (r"\t", "tab"):
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise UserError(f"data.separator is {self.separator!r}. Give one character, or tab.")
        if self.decimal is not None:
            require_choice("data.decimal", self.decimal, (".", ","))
        require_boolean("data.wide", self.wide or False)
        if self.aggregate is not None:
            require_choice("data.aggregate", self.aggregate, ("sum", "mean", "last"))
        if self.skip_rows is not None:
            require_integer("data.skip_rows", self.skip_rows, 0, 10_000)
        try:
            codecs.lookup(self.encoding)
            if self.date_format is not None and not re.search("%[UVW]", self.date_format):
                pd.to_datetime(["0"], format=self.date_format, errors="coerce")
        except Exception as error:  # A repeated code fails in the module `re`.
            field = "encoding" if isinstance(error, LookupError) else "date_format"
            raise UserError(f"data.{field} is {getattr(self, field)!r}: {error}.") from error

    def _store_as_texts(self, *fields: str) -> None:
        """Turns one value, a list or None into a tuple of texts."""
        for field in fields:
            value = getattr(self, field)
            many = isinstance(value, Iterable) and not isinstance(value, str)
            values = value if many else [] if value is None else [value]
            object.__setattr__(self, field, tuple(str(each) for each in values))


READING = tuple(field.name for field in dataclasses.fields(Reading))
# What a forecaster that is pretrained or from a corpus finds in each table, unless it is told.
LAYOUT = ("time", "series_id", "targets", "frequency", "timezone", "absent")


@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True)
class TableConfig(Reading):
    """Where a table is, and the role of each of its columns.

    Attributes:
        path: Your own table, as a CSV file, a Parquet file or a workbook, or - for standard
            input. It takes the place of a named data set.
        targets: The columns to forecast. By default, they are all columns of numbers. In a named
            data set, the other columns are still inputs.
        time: The time column, or several columns that make up the time, such as a date and an
            hour. By default, it is found.
        series_id: The column that identifies each row's series, in a table of several series. It
            may be several columns, as in store,item.
        past: The covariates that are known only up to the start of a forecast.
        future: The covariates that are also known over the horizon, such as planned prices.
        static: The columns that describe a series and never change, such as its region.
        categorical: The static columns and covariates whose numbers are only labels. A column of
            text is always categorical.
        frequency: The step between rows, such as 15min, h, D, B, W or MS. By default, it is found.
        timezone: The time zone whose clock the data follows, such as Europe/Paris. By default, it
            is the zone of the table's times.
        since: Leave out the rows before this time, such as those before a structural break.
        absent: What a step with no row means: a missing value, or zero, as in a table of sales.
    """

    path: str | None = None
    targets: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    series_id: str | tuple[str, ...] | None = None
    past: tuple[str, ...] = ()
    future: tuple[str, ...] = ()
    static: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    frequency: str | None = None
    timezone: str | None = None
    since: str | None = None
    absent: Literal["missing", "zero"] = "missing"

    def __post_init__(self) -> None:
        self._store_as_texts("targets", "time", "past", "future", "static", "categorical")
        self._store_as_texts("series_id")
        ids = self.id_columns
        object.__setattr__(self, "series_id", ids if len(ids) > 1 else next(iter(ids), None))
        require_choice("data.absent", self.absent, ("missing", "zero"))
        for field in ("frequency", "timezone", "since"):
            if (value := getattr(self, field)) is not None:
                object.__setattr__(self, field, str(value))
        super().__post_init__()
        if self.path is not None:
            object.__setattr__(self, "path", os.fspath(self.path or "."))
        if self.categorical and not (self.static or self.past or self.future):
            raise UserError(
                "data.categorical is for columns of data.static, data.past or data.future. Name"
                " them there too."
            )
        if self.frequency is not None:
            Frequency.parse(self.frequency)
        try:
            pd.Timestamp(0, tz=self.timezone)
        except (KeyError, ValueError, OSError) as error:
            raise UserError(
                f"data.timezone is {self.timezone!r}. Give a zone's name, such as Europe/Paris."
            ) from error

    @property
    def id_columns(self) -> tuple[str, ...]:
        """The columns of ``series_id``, however many there are."""
        return (self.series_id,) if isinstance(self.series_id, str) else self.series_id or ()

    @property
    def label(self) -> str:
        """The name that messages and plots give the data."""
        unnamed = self.path is None or self.path in (IN_MEMORY, *STANDARD_INPUT)
        return "The table" if unnamed else Path(str(self.path)).name

    @property
    def target_floor(self) -> float:
        """The number that every value of a target must be above."""
        return -math.inf

    def closed_days(self, days: np.ndarray) -> tuple[int, ...]:
        """Returns the days since 1970 that are no steps, for a table with values on these."""
        return ()
