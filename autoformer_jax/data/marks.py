"""Calendar marks: what a model knows of each step's time."""

import bisect
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from autoformer_jax.batch import Marks
from autoformer_jax.errors import require_choice
from autoformer_jax.ops.cycles import CYCLES_IN_DAYS
from autoformer_jax.tables.frequency import DAY, MILLION
from autoformer_jax.tables.panel import Indices, instants_of

Resolution = Literal["second", "minute", "hour", "day", "week", "month"]

# Each feature counts from 0 and is divided by its maximum.
_FEATURES: dict[str, Callable[[pd.DatetimeIndex], Any]] = {
    "second": lambda times: times.second / 59,
    "minute": lambda times: times.minute / 59,
    "hour": lambda times: times.hour / 23,
    "weekday": lambda times: times.day_of_week / 6,
    "day": lambda times: (times.day - 1) / 30,
    "day_of_year": lambda times: (times.day_of_year - 1) / 365,
    "week": lambda times: (times.isocalendar().week - 1) / 52,
    "month": lambda times: (times.month - 1) / 11,
}
_DAILY = ("weekday", "day", "day_of_year")
_CHOSEN = {
    "second": ("second", "minute", "hour", *_DAILY),
    "minute": ("minute", "hour", *_DAILY),
    "hour": ("hour", *_DAILY),
    "day": _DAILY,
    "week": ("day", "week"),
    "month": ("month",),
}

# The length of each cycle that a table's marks can show.
CYCLES = {name: round(days * DAY) for name, days in CYCLES_IN_DAYS.items()}
# The clock of a row that has no date.
UNDATED = np.iinfo(np.int64).min
# Cycles are counted from a Monday that is 1 January.
_CYCLES_START = np.datetime64("2001-01-01", "us").astype(np.int64)


class Lookup(NamedTuple):
    """Some marks of every row. A row keeps only its position in a small table of them.

    Attributes:
        table: ``[positions, marks]``, such as the marks of each hour of the day.
        positions: ``[rows]``.
    """

    table: Any
    positions: Any


@dataclasses.dataclass(frozen=True)
class Calendar:
    """The marks of one kind, for rows that are ``step`` microseconds apart."""

    kind: Marks
    cycles: Sequence[str]
    step: float
    resolution: Resolution
    harmonics: int

    def lookups(self, clock: Indices) -> tuple[Lookup, ...]:
        """Returns the marks at these times of `clock_of`. Those of an undated row are 0."""
        undated = clock == UNDATED
        lookups = []
        for phases, make in self._parts(np.where(undated, 0, clock)):
            positions, distinct = pd.factorize(phases)
            table = np.pad(make(distinct).astype(np.float32), [(0, 1), (0, 0)])
            positions[undated] = len(distinct)
            lookups.append(Lookup(table, positions.astype(np.min_scalar_type(len(distinct)))))
        return tuple(lookup for lookup in lookups if lookup.table.shape[1])

    def _parts(self, clock: Indices) -> Iterator[tuple[Indices, Callable[[Indices], np.ndarray]]]:
        """Yields what each group of marks depends on, and the function from that to the marks."""
        if self.kind not in ("features", "indices"):
            counts = harmonics_of(self.cycles, self.step, self.harmonics)
            for name, count in zip(self.cycles, counts, strict=True):
                phases = (clock - _CYCLES_START) % int(CYCLES[name])
                yield phases, functools.partial(_cycle_marks, name, count)
            return
        make = time_features if self.kind == "features" else time_indices

        def columns(chosen: slice, times: Indices) -> np.ndarray:
            return make(pd.DatetimeIndex(times.view("M8[us]")), self.resolution)[:, chosen]

        time_of_day = clock % DAY
        parts = [time_of_day // 10**6 * 10**6, clock - time_of_day]
        cut = len({"second", "minute", "hour"} & set(_CHOSEN[self.resolution]))
        if self.kind == "indices":  # These have the date first.
            parts, cut = parts[::-1], 3
        yield parts[0], functools.partial(columns, slice(cut))
        yield parts[1], functools.partial(columns, slice(cut, None))


def step_marks(clock: Indices, ends: Indices) -> tuple[Lookup, ...]:
    """Returns the one mark of the kind ``step``: the days to the next row, or 0 without dates.

    ``ends`` are those of the series, whose last rows repeat the mark before them.
    """
    steps = np.diff(clock, append=clock[-1:])
    steps[ends - 1] = steps[ends - 2]
    positions, distinct = pd.factorize(steps)
    table = (distinct[:, None] / DAY).astype(np.float32)
    return (Lookup(table, positions.astype(np.min_scalar_type(len(distinct)))),)


def calendar_rows(times: pd.Index) -> NDArray[np.int32]:
    """Returns ``[rows, 4]``, as in `Inputs.calendar`, with no holidays."""
    clock = clock_of(times)
    is_dated = clock != UNDATED
    days, time = np.divmod(clock * is_dated, DAY)
    offsets = (clock - instants_of(times)) * is_dated
    return np.stack([days, time // MILLION, offsets // MILLION, 0 * days], axis=1).astype(np.int32)


def clock_of(times: pd.Index) -> Indices:
    """Returns microseconds since 1970 on the times' own wall clock, or else `UNDATED`."""
    if isinstance(times, pd.DatetimeIndex):
        return instants_of(times.tz_localize(None))
    return np.full(len(times), UNDATED)


def resolution_of(step: float) -> Resolution:
    """Returns the resolution that the original picks for a step of so many microseconds."""
    below = DAY / 1440, DAY / 24, DAY, 7 * DAY, 28 * DAY
    resolution: Resolution = get_args(Resolution)[bisect.bisect_right(below, step)]
    return resolution


def harmonics_of(cycles: Sequence[str], step: float, most: int) -> list[int]:
    """Returns how many harmonics each cycle gets at a step of this length.

    The day and the shortest cycle get all that the step resolves, up to ``most``. The others get
    one: a longer cycle is seen fewer times, and more would learn its noise.
    """
    detailed = ("day", min(cycles, key=CYCLES.__getitem__, default=None))
    return [
        min(max(round(CYCLES[name] / step) // 2, 1), most) if name in detailed else 1
        for name in cycles
    ]


def _cycle_marks(name: str, harmonics: int, phases: Indices) -> np.ndarray:
    """Returns a sine and a cosine for each harmonic. The week also marks Saturday and Sunday."""
    angles = 2 * np.pi * np.outer(phases / CYCLES[name], np.arange(1, harmonics + 1))
    waves = np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(len(phases), -1)
    return np.column_stack([waves, phases >= 5 * DAY]) if name == "week" else waves


def time_features(times: pd.DatetimeIndex, resolution: Resolution) -> NDArray[np.float32]:
    """Returns the paper's calendar features, for the ``timeF`` embedding.

    Args:
        times: The time of each row.
        resolution: The resolution of the data: ``second``, ``minute``, ``hour``, ``day``, ``week``
            or ``month``. It decides the features. For example, ``hour`` gives the hour, the
            weekday, the day of the month and the day of the year.

    Returns:
        An array of shape ``[rows, features]``, with values from -0.5 to 0.5.

    Example:
        >>> import pandas as pd
        >>> import autoformer_jax as af
        >>> af.data.time_features(pd.DatetimeIndex(["2024-01-01 23:00"]), "hour").tolist()
        [[0.5, -0.5, -0.5, -0.5]]
    """
    require_choice("resolution", resolution, _CHOSEN)
    columns = [np.asarray(_FEATURES[name](times), float) - 0.5 for name in _CHOSEN[resolution]]
    return np.stack(columns, axis=1).astype(np.float32)


def time_indices(times: pd.DatetimeIndex, resolution: Resolution) -> NDArray[np.float32]:
    """Returns the calendar indices that the ``learned`` and ``fixed`` embeddings look up.

    Args:
        times: The time of each row.
        resolution: The resolution of the data, such as ``hour``.

    Returns:
        An array with a row for each time. Its columns are the month, the day of the month, the
        weekday and the hour. Data that is finer than hourly also gets the quarter of the hour.
    """
    require_choice("resolution", resolution, _CHOSEN)
    columns = [times.month, times.day, times.day_of_week, times.hour]
    if resolution in ("second", "minute"):
        columns.append(times.minute // 15)
    return np.stack(columns, axis=1).astype(np.float32)
