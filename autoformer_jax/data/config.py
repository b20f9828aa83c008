"""The settings of the data."""

import dataclasses
import math
import os
import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any, Literal

import numpy as np

from autoformer_jax.config_fields import document_inherited_fields, plain_value
from autoformer_jax.data import public_holidays
from autoformer_jax.data.benchmarks import SOURCES, Benchmark
from autoformer_jax.data.marks import CYCLES
from autoformer_jax.data.scaling import Transform
from autoformer_jax.data.sources import SeriesSource
from autoformer_jax.errors import (
    UserError,
    require_boolean,
    require_choice,
    require_integer,
    require_number,
)
from autoformer_jax.tables.cells import find_columns
from autoformer_jax.tables.config import READING, TableConfig
from autoformer_jax.tables.frequency import WEEKDAYS, Frequency

# The entry of ``corpus`` that stands for the generator of synthetic series.
SYNTHETIC = "synthetic"
_MAX_ROWS, _MOST_HARMONICS = 1_000_000, 512
# Closed days are known for so long after a table's end.
_CLOSED_AHEAD = np.timedelta64(20 * 366, "D")
# The settings that a corpus has too, and those that only a table has.
_COLUMNS = ("time", "past", "future", "static", "categorical", "calendar_step", "lead")
_FOR_TABLES = (
    *("series_id", "frequency", "timezone", "transforms", "since", "absent", "holidays"),
    *("weekend", "dated_by", "closed_on_holidays", *READING),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sizes:
    """The steps of a window, once none is left open.

    Attributes:
        context: Steps that the model sees.
        history: Rows that a forecast needs: one more than the context, if targets are differenced.
        horizon: Steps that the model forecasts, those of the lead among them.
        season: Period of the seasonal naive forecast.
    """

    context: int
    history: int
    horizon: int
    season: int


@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig(TableConfig):
    """Says which data to use, how to read it, and how to cut it into windows.

    The data is a named data set (``name``), a table of your own (``path``), or a corpus that is
    streamed from storage (``corpus``).

    Attributes:
        name: A named data set. The benchmarks are ETTh1, ETTh2, ETTm1, ETTm2, weather,
            national_illness, exchange_rate, electricity and traffic. The synthetic series are
            sines, jump, slope_change and random_walk.
        corpus: The corpora to stream from, in place of a named data set or a table. Each is a local
            or gs:// folder that `autoformer corpus` made, or the word synthetic for the series that
            the pretrained model was trained on. In Python it may also be a `SeriesSource` or a
            `GeneratedSource`.
        corpus_weights: The share of each corpus in a batch. Empty means equal shares.
        context: The number of past steps that the model reads. None means the standard of a named
            data set, or a length chosen from the table.
        horizon: The number of steps to forecast. None means the standard of a named data set. A
            table or a corpus needs a value.
        lead: The number of steps to skip between the start of a forecast and its horizon.
        holidays: The place whose public holidays are added to a table as future covariates. Give a
            country such as DE, a region such as US-CA, or a market such as NYSE.
        weekend: The days of the weekend, such as Fri and Sat. A holiday on such a day takes away no
            working day. Empty means the usual weekend of the place.
        dated_by: Whether a weekly row is dated by its first day or its last day. This decides which
            holidays fall in the week. None detects it.
        closed_on_holidays: Whether forecasts skip the holidays, as they skip weekends in a table of
            business days. None skips a market's holidays if the table has no values on them.
        calendar: The cycles that the calendar features describe, out of hour, day, week and year.
            None chooses those that suit the data.
        calendar_step: The frequency that sets the resolution of the calendar features. None means
            the table's frequency, or the finest frequency in a corpus.
        harmonics: The largest number of harmonics for each calendar cycle. Each harmonic is a sine
            and a cosine.
        transforms: The transforms to apply to a table's targets: log or log1p, and difference.
            Forecasts are transformed back.
        validation_fraction: The share of the rows in the validation set. None means the standard
            split.
        test_fraction: The share of the rows in the test set, which comes last. None means the
            standard split.
        common_split: Whether to split all series of a table at the same times, if most series allow
            it. No series is then trained on times at which another is scored.
        cross_series: Whether a model may use the table's other series, up to the start of each
            forecast. If false, a forecast depends only on its own series.
        robust: Whether to guard against bad values in your own data. An extreme outlier is treated
            as missing, a covariate that is far outside its training range is ignored, and a history
            that was never negative gets no negative forecast.
        bounds: The lower and the upper limit of forecasts and prediction intervals. None means no
            limit on that side.
        monotone: The future covariates whose effect must have one sign. With price=-1, or {"price":
            -1} in Python, a higher price never raises a forecast. With 1, a higher price never
            lowers a forecast.
        parts: Where a forecast's trend and seasonal columns come from. With explained, they are
            sums of the parts from `explain`. With model, they are the model's own, such as the two
            branches of Autoformer.
        season: The period of the seasonal naive baseline, in steps. None means the standard for the
            data.
        rows: The length of a synthetic series. None means its standard length.
        seed: The random seed of a synthetic series.

    Example:
        >>> import autoformer_jax as af
        >>> benchmark = af.DataConfig(name="ETTh1", context=96, horizon=192)
        >>> table = af.DataConfig(path="sales.csv", series_id="store", targets="units", horizon=14)
        >>> table.targets
        ('units',)
    """

    name: str = "sines"
    corpus: tuple[str | SeriesSource, ...] = ()
    corpus_weights: tuple[float, ...] = ()
    context: int | None = None
    horizon: int | None = None
    lead: int = 0
    holidays: str | None = None
    weekend: tuple[str, ...] = ()
    dated_by: Literal["first", "last"] | None = None
    closed_on_holidays: bool | None = None
    calendar: tuple[str, ...] | None = None
    calendar_step: str | None = None
    harmonics: int = 12
    transforms: tuple[str, ...] = ()
    validation_fraction: float | None = None
    test_fraction: float | None = None
    common_split: bool = True
    cross_series: bool = True
    robust: bool = True
    bounds: tuple[float | None, float | None] = (None, None)
    monotone: tuple[str, ...] = ()
    parts: Literal["explained", "model"] = "explained"
    season: int | None = None
    rows: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        self._check_corpus()
        super().__post_init__()
        spellings = {name.casefold(): name for name in SOURCES}
        object.__setattr__(self, "name", spellings.get(str(self.name).casefold(), self.name))
        require_choice("data.name", self.name, SOURCES)
        self._store_as_texts("transforms")
        Transform(self.transforms)
        for field in ("context", "horizon", "season", "rows"):
            if (value := getattr(self, field)) is not None:
                require_integer(f"data.{field}", value, 1, _MAX_ROWS)
        for field in ("validation_fraction", "test_fraction"):
            if (value := getattr(self, field)) is not None:
                require_number(f"data.{field}", value, below=1)
        require_integer("data.harmonics", self.harmonics, 1, _MOST_HARMONICS)
        require_integer("data.seed", self.seed, 0)
        require_integer("data.lead", self.lead, 0, _MAX_ROWS)
        self._check_holidays()
        require_boolean("data.common_split", self.common_split)
        require_boolean("data.robust", self.robust)
        self._check_bounds()
        self._check_monotone()
        require_choice("data.parts", self.parts, ("explained", "model"))
        if (self.is_own or isinstance(SOURCES[self.name], Benchmark)) and (self.rows or self.seed):
            raise UserError(
                f"data.rows and data.seed are for synthetic series, and {self.label} is a file."
                " Leave them out. The seed of a run is train.seed."
            )
        if self.calendar is not None:
            self._store_as_texts("calendar")
            for cycle in self.calendar:
                require_choice("A cycle in data.calendar", cycle, CYCLES)
        if self.calendar_step is not None:
            Frequency.parse(self.calendar_step)
        if self.is_own and self.horizon is None:
            kind = "table" if self.path else "corpus"
            raise UserError(f"A {kind} needs data.horizon, the number of steps to forecast.")
        for field in () if self.path else (*_FOR_TABLES, *(() if self.corpus else _COLUMNS)):
            if getattr(self, field) != getattr(DataConfig, field):
                remedy = (
                    "A corpus takes none: it is read already."
                    if self.corpus
                    else "Give data.path too."
                )
                raise UserError(f"data.{field} is for a table of your own. {remedy}")

    def _check_holidays(self) -> None:
        if self.holidays is not None:
            object.__setattr__(self, "holidays", str(self.holidays))
            public_holidays.calendar_of(str(self.holidays))
        self._store_as_texts("weekend")
        for day in self.weekend:
            require_choice("A day in data.weekend", day, WEEKDAYS)
        require_choice("data.dated_by", self.dated_by or "first", ("first", "last"))
        require_boolean("data.closed_on_holidays", self.closed_on_holidays or False)

    def closed_days(self, days: np.ndarray) -> tuple[int, ...]:
        """Returns the days since 1970 that are no steps, for a table with values on these."""
        place, is_closed = self.holidays, self.closed_on_holidays
        if place is None or not (
            public_holidays.is_market(place) if is_closed is None else is_closed
        ):
            return ()
        closed = public_holidays.days_between(place, days.min(), days.max() + _CLOSED_AHEAD)
        is_open = is_closed is None and np.isin(days, closed).any()
        return () if is_open else tuple(closed.view(np.int64).tolist())

    def _check_bounds(self) -> None:
        bounds = plain_value((None, None) if self.bounds is None else self.bounds)
        is_pair = isinstance(bounds, tuple) and len(bounds) == 2
        if not (is_pair and all(isinstance(x, int | float | None) for x in bounds)):
            raise UserError(
                f"data.bounds is {bounds!r}. Give two numbers or Nones, as in (0, None)."
            )
        finite = tuple(None if x is None or math.isinf(x) else float(x) for x in bounds)
        object.__setattr__(self, "bounds", finite)
        if not self.limits[0] < self.limits[1]:
            raise UserError(f"data.bounds is {bounds!r}. Give the lower bound first.")
        if finite != (None, None) and not self.is_own:
            raise UserError("data.bounds is for a table or a corpus of your own.")

    def _check_monotone(self) -> None:
        given: object = self.monotone
        if isinstance(given, Mapping):
            object.__setattr__(self, "monotone", [f"{name}={x}" for name, x in given.items()])
        self._store_as_texts("monotone")
        if not all(re.fullmatch(r".+=[+-]?1(\.0)?", x) for x in self.monotone):
            raise UserError(
                f"data.monotone is {given!r}. Give each covariate -1 or 1, as in"
                " monotone={'price': -1} or --data.monotone price=-1."
            )
        self.signs  # noqa: B018  It refuses a name that is no future covariate's.

    @property
    def signs(self) -> dict[str, int]:
        """The sign of each covariate in ``monotone``, under its name in ``future``."""
        pairs = [x.rsplit("=", 1) for x in self.monotone]
        future = [part for name in self.future for part in dict.fromkeys([name, *name.split(",")])]
        try:
            names = find_columns("data.monotone", [name for name, _ in pairs], future)
        except UserError as error:
            raise UserError(f"{error} It takes columns of numbers from data.future.") from None
        return {name: int(float(sign)) for name, (_, sign) in zip(names, pairs, strict=False)}

    @property
    def limits(self) -> tuple[float, float]:
        """The bounds, with infinities in place of None."""
        low, high = self.bounds
        return -math.inf if low is None else low, math.inf if high is None else high

    def _check_corpus(self) -> None:
        """Makes a tuple of the sources, and refuses what is none and weights that do not fit."""
        given: object = () if self.corpus is None else self.corpus
        sources: Any = given if isinstance(given, list | tuple) else [given]
        for source in sources:
            if not isinstance(source, str | os.PathLike | SeriesSource):
                raise UserError(
                    f"data.corpus has a {type(source).__name__}. Give a corpus's folder, or wrap"
                    " your arrays or your grain data set in af.data.SeriesSource."
                )
        paths = tuple(x if isinstance(x, SeriesSource) else os.fspath(x) for x in sources)
        object.__setattr__(self, "corpus", paths)
        if paths and self.path:
            raise UserError("data.corpus and data.path both say which data to use. Give one.")
        weights = plain_value(self.corpus_weights)
        if not isinstance(weights, tuple) or len(weights) not in (0, len(paths)):
            raise UserError(
                f"data.corpus_weights is {weights}. Give one for each of the {len(paths)} sources"
                " in data.corpus, or none."
            )
        for weight in weights:
            require_number("A weight in data.corpus_weights", weight)

    @property
    def is_own(self) -> bool:
        """Whether the data is a table or a corpus of the user's, and not a named data set."""
        return bool(self.path or self.corpus)

    @property
    def label(self) -> str:
        """The name that messages and plots give the data."""
        return "+".join(self.corpus_names)[:80] or (super().label if self.path else self.name)

    @property
    def corpus_names(self) -> list[str]:
        """The short name of each corpus."""
        return [PurePosixPath(x).name if isinstance(x, str) else "series" for x in self.corpus]

    @property
    def target_floor(self) -> float:
        """The number that every value of a target must be above, for its logarithm."""
        return Transform(self.transforms).floor

    @property
    def reach(self) -> int:
        """The steps from a forecast's origin to its end: the lead and the horizon."""
        return self.lead + (self.horizon or 0)

    @property
    def known_ahead(self) -> tuple[str, ...]:
        """The future covariates: the table's own, and then those of the holidays."""
        return self.future + (public_holidays.COLUMNS if self.holidays else ())

    @property
    def sizes(self) -> Sizes:
        """The sizes of a config that leaves none open, as that of a `Dataset` does."""
        season = self.season or (1 if self.corpus else None)  # There, each series has its own.
        if not (self.context and self.horizon and season):
            raise UserError("The sizes are chosen when the data is loaded. Use dataset.config.")
        history = self.context + Transform(self.transforms).differences
        return Sizes(context=self.context, history=history, horizon=self.reach, season=season)

    def with_standards(self) -> "DataConfig":
        """Returns this config with a named data set's standard sizes in place of None."""
        if self.is_own:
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
