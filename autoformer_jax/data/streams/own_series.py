"""Reads the arrays, dicts and frames of a `SeriesSource` as series."""

import collections
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.marks import UNDATED, clock_of
from autoformer_jax.data.scaling import StaticEncoding, mean_and_deviation
from autoformer_jax.data.sources import ENDLESS, SeriesSource
from autoformer_jax.data.streams.source import Chunk, Contents, row_dtype, value_columns
from autoformer_jax.errors import UserError
from autoformer_jax.tables.frequency import Frequency, likely_frequencies
from autoformer_jax.tables.panel import instants_of
from autoformer_jax.tables.values import category_of

# So many series, evenly spread, stand for a longer source when it is described and hashed.
MOST_SURVEYED = 2048
_MOST_REMEMBERED = 100_000
_COUNTED = Frequency(1, "")


class OwnSeries:
    """A user's series as a source with one group.

    Attributes:
        contents: What it holds.
    """

    def __init__(self, source: SeriesSource, config: DataConfig) -> None:
        self._source, self._config, self._remembered = source, config, dict[Any, Any]()
        count, digest = len(source), hashlib.sha256(str(len(source)).encode())
        lengths, static = collections.defaultdict(list), []
        for position in np.unique(np.linspace(0, count - 1, MOST_SURVEYED).astype(int)).tolist():
            series = self.series(0, position)
            lengths[series.frequency].append(series.length)
            chunk = series.chunk(0, series.length, series.length)
            static.append(chunk.static)
            digest.update(chunk.rows + repr(chunk.static).encode())
        again = _Item(source[position], position, config, {})
        if again.length != series.length or again.chunk(0, again.length, 1).rows != chunk.rows:
            raise UserError(
                "Your source gave two different series for one position, so no run on it could be"
                " repeated or resumed. Draw only from the generator that the function is given."
            )
        frame = pd.DataFrame(static, columns=list(config.static)) if config.static else None
        size = f"{count:,}" if count < ENDLESS else "endless"
        self.contents = Contents(
            summary=f"Series: {size}, at steps of {', '.join(map(str, lengths))}.",
            fingerprint=digest.hexdigest(),
            typical_lengths={step: int(np.median(own)) for step, own in lengths.items()},
            static=StaticEncoding.fit(frame, config.categorical),
            counts=np.array([count]),
        )

    def series(self, group: int, position: int) -> "_Item":
        """Returns the series at a position."""
        if len(self._remembered) > _MOST_REMEMBERED:
            self._remembered = {}
        remembered = self._remembered.setdefault(position, {})
        return _Item(self._source[position], position, self._config, remembered)


class _Item:
    """One series. What takes a pass over all its rows is kept in ``remembered``."""

    def __init__(
        self, item: Any, position: int, config: DataConfig, remembered: dict[Any, Any]
    ) -> None:
        self._name, self._remembered = f"series {position}", remembered
        names = value_columns(config)
        try:
            self._columns = _columns_of(item, names, config)
            self._times = _times_of(item, config)
            self.length = len(self._columns[0])
            if "frequency" not in remembered:
                self._check(names)
                remembered["static"] = [_static_value(item[x], x, config) for x in config.static]
                remembered["frequency"] = self._find_frequency()
        except (KeyError, TypeError, ValueError) as error:
            cause = f"it has no column {error}" if isinstance(error, KeyError) else error
            raise UserError(
                f"In your source, {self._name} cannot be read: {cause}. A series is an array of"
                " numbers with time as its first axis, or a dict of such arrays whose roles the"
                " DataConfig names."
            ) from error
        self.frequency: Frequency = remembered["frequency"]

    def chunk(self, first: int, stop: int, training_rows: int) -> Chunk:
        rows = np.empty(stop - first, row_dtype(len(self._columns)))
        dated = self.frequency.unit
        rows["clock"] = clock_of(self._index(slice(first, stop))) if dated else UNDATED
        for i, column in enumerate(self._columns):
            values = column[first:stop].astype(float)
            rows["observed"][:, i] = observed = ~np.isnan(values)
            if not observed.all():
                earlier = column[:first][~np.isnan(column[:first])][-1:]
                held = np.concatenate([earlier if len(earlier) else [np.nan], values[observed]])
                values = held[observed.cumsum()]
            rows["values"][:, i] = values
        if training_rows not in self._remembered:
            scales = [mean_and_deviation(column[:training_rows]) for column in self._columns]
            self._remembered[training_rows] = np.array(scales, "<f8").T.tobytes()
        return Chunk(
            rows.tobytes(), self._remembered[training_rows], self._name, self._remembered["static"]
        )

    def _check(self, names: list[str]) -> None:
        for name, column in zip(names, self._columns, strict=True):
            if column.shape != (self.length,) or column.dtype.kind not in "biuf" or not self.length:
                raise ValueError(f"{name!r} is {column.dtype} of shape {column.shape}")
            if np.isinf(column).any():
                raise ValueError(f"{name!r} is infinite at step {np.isinf(column).argmax()}")

    def _index(self, rows: slice) -> pd.Index:
        times: pd.Index = pd.Index(getattr(self._times, "iloc", self._times)[rows])
        return times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times

    def _find_frequency(self) -> Frequency:
        if self._times is None or self.length < 2:
            return _COUNTED
        times = self._index(slice(None))
        if len(times) != self.length or not (
            isinstance(times, pd.DatetimeIndex) or times.dtype.kind in "iu"
        ):
            raise ValueError("its times are not a datetime or a whole number for each row")
        gap, steps = int(np.median(np.diff(instants_of(times)))), np.arange(self.length)
        for likely in likely_frequencies(times, gap) if gap > 0 else ():
            for frequency in likely.on_each_clock():
                if (frequency.shifted(times[:1].repeat(self.length), steps) == times).all():
                    return frequency
        raise ValueError(
            "its times do not rise in even steps (write a gap as NaN, and give each series apart)"
        )


def _columns_of(item: Any, names: list[str], config: DataConfig) -> list[np.ndarray]:
    if isinstance(item, Mapping | pd.DataFrame):
        if not config.targets:
            raise ValueError("it has columns, and data.targets names none of them")
        return [_numbers(item[name]) for name in names]
    array = _numbers(item)
    columns = list(array.T) if array.ndim == 2 else [array]
    if config.static or len(columns) != len(names):
        wanted = [*names, *config.static]
        raise ValueError(f"an array of shape {array.shape} is not the columns {wanted}")
    return columns


def _numbers(values: Any) -> np.ndarray:
    if np.ma.isMaskedArray(values):
        return np.asarray(np.ma.filled(values.astype(float), np.nan))
    if not (array := np.asarray(values)).ndim:
        raise ValueError(f"it has one {type(values).__name__}, where a value for each step belongs")
    return array


def _times_of(item: Any, config: DataConfig) -> Any:
    """Returns the column that is named, or else the index or the one column of dates, if any."""
    has_columns = isinstance(item, Mapping | pd.DataFrame)
    if config.time and has_columns:
        return item[config.time[0]]
    if isinstance(item, pd.Series | pd.DataFrame) and not is_numeric_dtype(item.index):
        return item.index
    dates = [name for name in (item if has_columns else ()) if _holds_dates(item[name])]
    if len(dates) > 1:
        raise ValueError(f"{dates} all hold dates, and data.time names none of them")
    return item[dates[0]] if dates else None


def _holds_dates(column: Any) -> bool:
    dtype: Any = getattr(column, "dtype", None)
    return np.ndim(column) == 1 and (
        isinstance(dtype, pd.PeriodDtype) or is_datetime64_any_dtype(dtype)
    )


def _static_value(value: Any, name: str, config: DataConfig) -> Any:
    values = pd.Index(np.ravel(value)).dropna().unique()
    if len(values) > 1:
        raise ValueError(f"the static column {name!r} has more than one value")
    if not len(values):
        return None
    if name in config.categorical:
        return category_of(values[0])
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name!r} holds text, and is not in data.categorical")
    return float(values[0])
