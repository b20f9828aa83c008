"""`Panel`, which stores one or more time series end to end in one frame."""

import dataclasses
import functools
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from autoformer_jax.errors import UserError
from autoformer_jax.ops.observed import last_observed
from autoformer_jax.tables.frequency import MILLION, Frequency

Indices = NDArray[np.int64]

_COUNTED = Frequency(1, "")


def instants_of(times: pd.Index) -> Indices:
    """Returns microseconds since 1970, in UTC if the times have a zone.

    Integers are unchanged, and decimal numbers become millionths.
    """
    if isinstance(times, pd.DatetimeIndex):
        return times.to_numpy("M8[us]").view(np.int64)
    return np.asarray(
        (times.to_numpy() * MILLION).round() if times.dtype.kind == "f" else times, np.int64
    )


def instant_of(name: str, time: Any, times: pd.Index) -> int:
    """Parses a time that the user gave for the setting ``name``, in the units of `instants_of`.

    A time without a zone gets the zone of ``times``. A date must start with the year, because
    03/04/2024 is ambiguous.
    """
    try:
        if not isinstance(times, pd.DatetimeIndex):
            return round(float(time) * MILLION) if times.dtype.kind == "f" else int(time)
        if len(str(time)) <= 4:
            raise ValueError("A row number would be read as a year.")
        parsed = pd.to_datetime(str(time), format="ISO8601")
        parsed = parsed.tz_convert(times.tz or "") if parsed.tz else parsed.tz_localize(times.tz)
        return int(instants_of(pd.DatetimeIndex([parsed]))[0])
    except (ValueError, TypeError, LookupError) as error:
        form = ", year first" if isinstance(times, pd.DatetimeIndex) else ": the table has no dates"
        raise UserError(f"{name} is {time!r}. Give a time like {times[-1]}{form}.") from error


def time_at(instant: int, like: pd.Index) -> pd.Index:
    """Undoes `instants_of` for one instant, which becomes an index of the kind of ``like``."""
    if isinstance(like, pd.DatetimeIndex):
        return pd.DatetimeIndex(np.array([instant], "M8[us]"), tz="UTC").tz_convert(like.tz)
    return pd.Index([instant / MILLION if like.dtype.kind == "f" else instant])


def keys_of(ids: pd.Index | None) -> list[str]:
    """Returns the series ids as strings, so that 7 in one file matches "7" in another.

    The parts of an id of several columns are joined by bars.
    """
    if ids is None:
        return [""]
    if isinstance(ids, pd.MultiIndex):
        parts = [keys_of(ids.get_level_values(level)) for level in range(ids.nlevels)]
        escaped = [[x.replace("\\", "\\\\").replace("|", "\\|") for x in part] for part in parts]
        return ["|".join(key) for key in zip(*escaped, strict=True)]
    keys = list(map(str, ids.tolist()))
    return [key.removesuffix(".0") for key in keys] if ids.dtype.kind == "f" else keys


def folded(keys: list[str]) -> list[str]:
    """Normalises letter case, Unicode form and trailing dots, so that near-identical ids match."""
    return [unicodedata.normalize("NFKC", key).casefold().rstrip(".\0") for key in keys]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Panel:
    """One or more evenly spaced series, stored end to end.

    Each series has a row for every step from its first time to its last.

    Attributes:
        frame: The values in original units, indexed by time. A value that was not observed is NaN.
        borders: ``[series + 1]``, the first row of each series, followed by the total number of
            rows.
        ids: The id of each series, with a level for each of its columns. None: there is a single
            unnamed series.
        static: A row for each series, or None if there are no static columns. Its categories are in
            lower case, and a table's own spellings are its index.
        frequency: The step between the rows of a table.
        zone: The time zone that the table's times had, if any. Its own are in the calendar's.
        least_gap: The fewest steps between two rows of a series in the table.

    Example:
        >>> import numpy as np
        >>> import pandas as pd
        >>> from autoformer_jax.tables.panel import Panel
        >>> frame = pd.DataFrame({"load": [1, np.nan, 3, 10, 20]}, index=[0, 1, 2, 0, 1])
        >>> panel = Panel(frame=frame, borders=np.array([0, 3, 5]), ids=pd.Index(["a", "b"]))
        >>> panel.series_of([2, 3]).tolist()
        [0, 1]
        >>> panel.filled.ravel().tolist()
        [1.0, 1.0, 3.0, 10.0, 20.0]
    """

    frame: pd.DataFrame
    borders: Indices
    ids: pd.Index | None = None
    static: pd.DataFrame | None = None
    frequency: Frequency = _COUNTED
    zone: object = None
    least_gap: int = 1

    @property
    def starts(self) -> Indices:
        """The first row of each series."""
        return self.borders[:-1]

    @property
    def ends(self) -> Indices:
        """The row after the last one of each series."""
        return self.borders[1:]

    @functools.cached_property
    def keys(self) -> list[str]:
        """The id of each series as a string. An unnamed series has the key ``""``."""
        return [""] * len(self.starts) if self.ids is None else keys_of(self.ids)

    def count_by_series(self, marked: np.ndarray) -> Indices:
        """Counts the true entries of a ``[rows, ...]`` mask by series, as ``[series, ...]``."""
        return np.add.reduceat(marked, self.starts, dtype=np.int64)

    def series_of(self, rows: ArrayLike) -> Indices:
        """Returns the position of the series that each of the given rows belongs to."""
        return np.searchsorted(self.borders, np.asarray(rows), side="right") - 1

    def by_row(self, by_series: ArrayLike) -> np.ndarray:
        """Repeats ``[series, ...]`` values for every row of their series, as ``[rows, ...]``."""
        return np.repeat(by_series, np.diff(self.borders), axis=0)

    def take(self, first: int, stop: int) -> "Panel":
        """Returns the series at the positions from ``first`` to before ``stop``."""
        borders = self.borders[first : stop + 1]
        frame = self.frame.iloc[borders[0] : borders[-1]]
        return self.of_series(slice(first, stop), frame, borders - borders[0])

    def since(self, name: str, time: Any) -> "Panel":
        """Drops the rows before a time.

        Args:
            name: The setting that gave the time, for error messages.
            time: The first time to keep: a date that starts with the year, or an integer step.

        Returns:
            A panel of the remaining rows, without the series that have none left.

        Raises:
            UserError: If the time cannot be parsed, or no row remains.
        """
        kept = instants_of(self.frame.index) >= instant_of(name, time, self.frame.index)
        if not kept.any():
            raise UserError(f"{name} is {time}, and the rows end at {self.frame.index.max()}.")
        return self.where(kept)

    def where(self, kept: np.ndarray) -> "Panel":
        """Returns the marked rows, which are one stretch of each series that has any."""
        counts = self.count_by_series(kept)
        borders = np.append(0, counts[counts > 0].cumsum())
        return self.of_series(counts > 0, self.frame[kept], borders)

    def with_values(self, values: np.ndarray) -> "Panel":
        """Returns the same series and times with other ``[rows, columns]`` values."""
        frame = pd.DataFrame(values, self.frame.index, self.frame.columns, copy=False)
        return dataclasses.replace(self, frame=frame)

    def id_columns(self, series: Any) -> dict[str, pd.Index]:
        """Returns the table's id columns for the series at these positions."""
        if self.ids is None:
            return {}
        return {str(name): self.ids.get_level_values(name)[series] for name in self.ids.names}  # type: ignore[arg-type]

    def of_series(self, series: Any, frame: pd.DataFrame, borders: Indices) -> "Panel":
        """Returns a panel of other rows, with the ids and static columns of these series."""
        ids = None if self.ids is None else self.ids[series]
        static = None if self.static is None else self.static.iloc[series]
        return dataclasses.replace(self, frame=frame, borders=borders, ids=ids, static=static)

    def stretches(self, series: Indices, firsts: Indices, counts: Indices) -> "Panel":
        """Returns so many steps of these series from these on. Those beyond an end are gaps."""
        borders, owners = np.append(0, counts.cumsum()), np.repeat(series, counts)
        steps = np.arange(borders[-1]) + np.repeat(firsts - borders[:-1], counts)
        sources = self.starts[owners] + steps
        values = self.frame.to_numpy()[sources.clip(0, len(self.frame) - 1)]
        values[(steps < 0) | (sources >= self.ends[owners])] = np.nan
        times = self.frequency.shifted(self.frame.index[self.starts[owners]], steps)
        frame = pd.DataFrame(values, times, self.frame.columns, copy=False)
        return self.of_series(series, frame, borders)

    def in_table_zone(self, times: pd.Index) -> pd.Index:
        """Returns some of its times in the zone that the table's were in."""
        return pd.DatetimeIndex(times).tz_convert(self.zone) if self.zone else times  # type: ignore[arg-type]

    def describe(self, series: int) -> str:
        """Returns the name that messages use for the series at this position."""
        return "the series" if self.ids is None else f"series {self.keys[series]!r}"

    @functools.cached_property
    def filled(self) -> NDArray[np.float64]:
        """The ``[rows, columns]`` values, with gaps filled forward within each series.

        The rows before a series' first observed value stay NaN.
        """
        if not self.frame.isna().any(axis=None):
            return np.ascontiguousarray(self.frame.to_numpy(float))
        values, sources = self.frame.to_numpy(float), self.last_known
        return np.where(sources < 0, np.nan, np.take_along_axis(values, sources, axis=0))

    @functools.cached_property
    def last_known(self) -> Indices:
        """``[rows, columns]``, the latest row of the same series that has a value, or else -1."""
        last = last_observed(~np.isnan(self.frame.to_numpy()), axis=0)
        last[last < self.by_row(self.starts)[:, None]] = -1
        return np.asarray(last)

    def repeated(self, origins: Indices, steps: Indices, season: Any, columns: Any) -> np.ndarray:
        """Returns forecasts that repeat the ``season`` rows before each origin, or else the last.

        Args:
            origins: Rows.
            steps: Those after an origin to forecast, from 0.
            season: One for all origins, or one for each.
            columns: The positions of those to forecast.
        """
        periods, before = np.reshape(season, (-1, 1)), origins[:, None] - 1
        rows = origins[:, None] + steps % periods - periods
        rows = np.where(rows < self.starts[self.series_of(origins)][:, None], before, rows)
        is_all = np.array_equal(columns, np.arange(self.frame.shape[1]))
        values = self.filled[rows] if is_all else self.filled[rows[..., None], columns]
        if not np.isnan(self.filled[rows.min(axis=1)]).any():
            return values
        return np.where(np.isnan(values), self.filled[before[..., None], columns], values)
