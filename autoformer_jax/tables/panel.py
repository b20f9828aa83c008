"""One series or many, laid end to end."""

import dataclasses
import functools
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from autoformer_jax.errors import UserError

Indices = NDArray[np.int64]


def instants_of(times: pd.Index) -> Indices:
    """Microseconds since 1970, in UTC if the times have a zone. Steps stay as they are."""
    dated = isinstance(times, pd.DatetimeIndex)
    return times.to_numpy("M8[us]").view(np.int64) if dated else times.to_numpy(np.int64)


def instant_of(name: str, time: Any, times: pd.Index) -> int:
    """A user's time, among ``times``. Only year first: 03/04/2024 has two readings."""
    try:
        if not isinstance(times, pd.DatetimeIndex):
            return int(time)
        if len(str(time)) <= 4:
            raise ValueError("A row's number would be read as a year.")
        read = pd.to_datetime(str(time), format="ISO8601")
        read = read.tz_convert(times.tz or "") if read.tz else read.tz_localize(times.tz)
        return int(instants_of(pd.DatetimeIndex([read]))[0])
    except (ValueError, TypeError, LookupError) as error:
        form = ", year first" if isinstance(times, pd.DatetimeIndex) else ": the table has no dates"
        raise UserError(f"{name} is {time!r}. Give a time like {times[-1]}{form}.") from error


def keys_of(ids: pd.Index | None) -> list[str]:
    """The ids as text, so that 7 in one file is "7" in another."""
    if ids is None:
        return [""]
    return [str(name).removesuffix(".0") if ids.dtype.kind == "f" else str(name) for name in ids]


def folded(keys: list[str]) -> list[str]:
    """Without what differs between two typings of one name."""
    return [unicodedata.normalize("NFKC", key).casefold().rstrip(".\0") for key in keys]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Panel:
    """Each series has a row for every step from its first to its last.

    Attributes:
        frame: The values in original units, indexed by time. NaN: not observed.
        borders: ``[series + 1]``, the row at which each starts, and the count of rows.
        ids: The name of each. None: there is one, with no name.
    """

    frame: pd.DataFrame
    borders: Indices
    ids: pd.Index | None = None

    @property
    def starts(self) -> Indices:
        return self.borders[:-1]

    @property
    def ends(self) -> Indices:
        return self.borders[1:]

    @functools.cached_property
    def keys(self) -> list[str]:
        return keys_of(self.ids)

    def count_by_series(self, marked: np.ndarray) -> Indices:
        """``[rows, ...] -> [series, ...]``."""
        return np.add.reduceat(marked.astype(np.int64), self.starts)

    def series_of(self, rows: ArrayLike) -> Indices:
        return np.searchsorted(self.borders, np.asarray(rows), side="right") - 1

    def by_row(self, by_series: ArrayLike) -> np.ndarray:
        """``[series, ...] -> [rows, ...]``."""
        return np.repeat(by_series, np.diff(self.borders), axis=0)

    def since(self, name: str, time: Any) -> "Panel":
        """The rows from ``time`` on, of the series that have any."""
        kept = instants_of(self.frame.index) >= instant_of(name, time, self.frame.index)
        if not kept.any():
            raise UserError(f"{name} is {time}, and the rows end at {self.frame.index.max()}.")
        counts = self.count_by_series(kept)
        ids = None if self.ids is None else self.ids[counts > 0]
        return Panel(
            frame=self.frame[kept], borders=np.append(0, counts[counts > 0].cumsum()), ids=ids
        )

    def describe(self, series: int) -> str:
        """For a message."""
        return "the series" if self.ids is None else f"series {self.keys[series]!r}"

    @functools.cached_property
    def filled(self) -> NDArray[np.float64]:
        """The values, with each gap holding the last one before it. NaN before the first."""
        if not self.frame.isna().any(axis=None):
            return self.frame.to_numpy(float)
        series = self.by_row(np.arange(len(self.starts)))
        return self.frame.groupby(series).ffill().to_numpy(float)
