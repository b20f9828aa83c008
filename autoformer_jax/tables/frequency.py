"""The step between rows: a fixed duration, business days, months, or a plain count."""

import dataclasses
import functools
import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from autoformer_jax.errors import UserError

DAY = 86_400_000_000  # Every duration in this module is in microseconds.
YEAR = 365.25 * DAY

_FIXED = {
    "W": 7 * DAY,
    "D": DAY,
    "h": DAY // 24,
    "min": 60_000_000,
    "s": 10**6,
    "ms": 1000,
    "us": 1,
}
# In order: the same day of each month, its last day, its first business day and its last one.
_MONTHLY = ("MS", "ME", "BMS", "BME")
_MONTHS = {"m": 1, "q": 3, "y": 12}


@dataclasses.dataclass(frozen=True)
class Frequency:
    """The step between consecutive rows of a series.

    Attributes:
        count: The number of units in one step.
        unit: ``us`` for microseconds, ``B`` for business days, one of ``MS``, ``ME``, ``BMS`` and
            ``BME`` for months, or the empty string for times that are plain integers.
        wall: Whether steps follow the local wall clock across a daylight saving change. Otherwise
            they follow elapsed time.
    """

    count: int
    unit: str
    wall: bool = True

    @classmethod
    def parse(cls, text: str) -> "Frequency":
        """Parses a pandas frequency string such as ``15min``, or a plain number of steps."""
        found = re.fullmatch(r"([1-9]\d{0,8})?([a-zA-Z]*)", text.strip())
        count, unit = (int(found[1] or 1), found[2]) if found and found[0] else (1, "?")
        fixed = {name.lower(): length for name, length in _FIXED.items()}
        if unit != "MS" and count * fixed.get(unit.lower(), 10**18) < 10**17:
            return cls(count * fixed[unit.lower()], "us")
        if monthly := re.fullmatch("(b?)([mqy])([se])", unit.lower()):
            return cls(count * _MONTHS[monthly[2]], f"{monthly[1]}m{monthly[3]}".upper())
        if unit.upper() in ("", "B"):
            return cls(count, unit.upper())
        raise UserError(
            f"data.frequency is {text!r}. Give one like 30s, 15min, h, D, B (business days), W, MS"
            " or ME (a month's start or end), QS or YS, or a number if the times are integers."
        )

    def __str__(self) -> str:
        if self.unit != "us":
            return f"{self.count}{self.unit}"
        name = next(name for name, length in _FIXED.items() if self.count % length == 0)
        return f"{self.count // _FIXED[name]}{name}"

    @functools.cached_property
    def length(self) -> float | None:
        """The mean duration of a step in microseconds, or None if the times are integers."""
        units = {"us": 1, "B": 1.4 * DAY, **dict.fromkeys(_MONTHLY, YEAR / 12)}
        return self.count * units[self.unit] if self.unit else None

    @functools.cached_property
    def season(self) -> int:
        """The number of steps in the natural seasonal cycle.

        The cycle is a day for steps shorter than a day, a week for daily steps, and otherwise a
        year. Integer times have a season of 1.
        """
        if self.length is None:
            return 1
        cycle = DAY if self.length < DAY else 7 * DAY if self.length < 2 * DAY else YEAR
        return max(round(cycle / self.length), 1)

    def on_each_clock(self) -> list["Frequency"]:
        """Returns this frequency by wall clock and by elapsed time, the likelier first.

        Steps shorter than a day usually follow elapsed time, while days begin at local midnight.
        Business days and months follow only the wall clock.
        """
        wall, elapsed = dataclasses.replace(self, wall=True), dataclasses.replace(self, wall=False)
        if self.unit != "us":
            return [wall]
        return [elapsed, wall] if self.count < DAY else [wall, elapsed]

    def ticks(self, times: pd.Index) -> NDArray[np.int64]:
        """Returns each time as a number of ``unit`` since 1970. Integer times stay as they are."""
        if not self.unit:
            return times.to_numpy(np.int64)
        clock = self._clock(times)
        if self.unit == "B":
            return np.asarray(np.busday_count(np.datetime64(0, "D"), clock.astype("M8[D]")))
        return (clock if self.unit == "us" else clock.astype("M8[M]")).view(np.int64)

    def shifted(self, times: pd.Index, steps: NDArray[np.int64]) -> pd.Index:
        """Returns each time moved forward by its entry of ``steps``."""
        ticks = self.ticks(times) + steps * self.count
        if not isinstance(times, pd.DatetimeIndex):
            counted: pd.Index = pd.Index(ticks)
            return counted
        clock = ticks.view("M8[us]")
        if self.unit != "us":
            days = self._clock(times).astype("M8[D]")
            clock = self._days(ticks, days) + (self._clock(times) - days)
        if times.tz is not None and not self.wall:
            return pd.DatetimeIndex(clock, tz="UTC").tz_convert(times.tz)
        summer = np.ones(len(clock), bool)
        return pd.DatetimeIndex(clock).tz_localize(times.tz, summer, nonexistent="shift_forward")

    def _clock(self, times: pd.Index) -> np.ndarray:
        assert isinstance(times, pd.DatetimeIndex)
        return (times.tz_localize(None) if self.wall else times).to_numpy("M8[us]")

    def _days(self, ticks: NDArray[np.int64], like: np.ndarray) -> np.ndarray:
        """Converts ticks of business days or months to dates. ``like`` gives the day for ``MS``."""
        if self.unit == "B":
            return np.asarray(np.busday_offset(np.datetime64(0, "D"), ticks))
        first, last = ticks.view("M8[M]").astype("M8[D]"), (ticks + 1).view("M8[M]").astype("M8[D]")
        last -= np.timedelta64(1, "D")
        days: dict[str, np.ndarray] = {
            "MS": np.minimum(first + (like - like.astype("M8[M]")), last),
            "ME": last,
            "BMS": np.busday_offset(first, 0, roll="forward"),
            "BME": np.busday_offset(last, 0, roll="backward"),
        }
        return days[self.unit]


def likely_frequencies(times: pd.Index, usual_gap: int) -> list[Frequency]:
    """Returns the frequencies that fit rows mostly ``usual_gap`` apart, the likeliest first."""
    if not isinstance(times, pd.DatetimeIndex):
        return [Frequency(usual_gap, "")]
    found = [Frequency(usual_gap, "us")]
    months = round(usual_gap / (YEAR / 12))
    if months and abs(usual_gap - months * YEAR / 12) < 4 * DAY:
        return [Frequency(months, unit) for unit in ("ME", "MS", "BME", "BMS")] + found
    if usual_gap == DAY and times.max() - times.min() > pd.Timedelta(days=7):
        return [Frequency(1, "B"), *found]
    return found
