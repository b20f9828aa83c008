"""The step between rows: a fixed duration, opening hours, business days, months, or a number.

For opening hours, the week is cut into slots of one step each, counted from Monday at midnight on
the wall clock.
"""

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from autoformer_jax.errors import UserError

DAY = 86_400_000_000  # In microseconds, as is every duration here.
WEEK, _MINUTE = 7 * DAY, 60_000_000
MONDAY = 4 * DAY  # The first after 1 January 1970.
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")

# A slot counts as closed if chance would leave any so empty less often than this.
_CHANCE = 0.01
# In a table with few gaps, so does one with rows in at most this share of its turns, and none in
# the last two weeks.
RARE = 0.1


def open_slots(clock: np.ndarray, step: int) -> tuple[int, ...]:
    """Returns the slots that these sorted wall-clock times fill, or nothing if none is closed.

    Whole days are judged first, then times of day, and then what remains, since a short table has
    many nights and few Saturdays.
    """
    if step < _MINUTE or DAY % step or (clock[-1] - clock[0]) // step > 100 * len(clock):
        return ()
    per_day, filled = DAY // step, np.unique((clock - MONDAY) // step)
    every, days = np.arange(filled[0], filled[-1] + 1), np.unique(filled // per_day)
    all_days, slots = np.arange(days[0], days[-1] + 1), np.arange(7 * per_day)
    closed_days = _closed(days, all_days, 7, per_day=1)
    if len(days) > 5 and per_day > 1 and (days % 7 < 5).all():
        closed_days[5:] = True
    closed = closed_days[slots // per_day]
    every = every[np.isin(every // per_day, days)]
    for period in (per_day, 7 * per_day) if per_day > 1 else ():
        filled, every = (x[~closed[x % len(slots)]] for x in (filled, every))
        closed |= _closed(filled, every, period, per_day)[slots % period]
    return tuple(np.flatnonzero(~closed).tolist()) if closed.any() else ()


def _closed(filled: np.ndarray, every: np.ndarray, period: int, per_day: int) -> np.ndarray:
    """Marks the phases of a period at which hardly any of ``every`` is among ``filled``."""
    latest = filled[filled > every[-1] - 14 * per_day]
    rows, turns, lately = (
        np.bincount(x % period, minlength=period) for x in (filled, every, latest)
    )
    is_rare = (rows <= RARE * turns) & (lately == 0)
    if is_rare.all():
        return ~is_rare
    gap_share = ((turns - rows)[~is_rare].sum() + 0.5) / (turns[~is_rare].sum() + 1)
    is_sure = period * gap_share ** (turns - 3 * rows).clip(0) < _CHANCE
    return np.asarray(is_rare & is_sure & (turns > 1) & ((rows == 0) | (gap_share < RARE)))


def describe_slots(slots: Iterable[int], step: int) -> str:
    """Returns a text such as ``Mon-Fri 09:00-16:00; Sat 09:00-12:00``, which names rows' times."""
    days_by_hours: dict[str, list[int]] = {}
    for day, own in itertools.groupby(slots, lambda slot: slot * step // DAY):
        minutes = [(slot * step % DAY) // _MINUTE for slot in own]
        clock = {minute: f"{minute // 60:02}:{minute % 60:02}" for minute in minutes}
        days_by_hours.setdefault(_ranges(clock, step // _MINUTE) if step < DAY else "", []).append(
            day
        )
    return "; ".join(
        f"{_ranges({day: WEEKDAYS[day] for day in days}, 1)} {hours}".strip()
        for hours, days in days_by_hours.items()
    )


def _ranges(names: dict[int, str], step: int) -> str:
    firsts = [name for number, name in names.items() if number - step not in names]
    lasts = [name for number, name in names.items() if number + step not in names]
    return ",".join(a if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True))


def parse_slots(text: str, step: int) -> tuple[int, ...]:
    """Undoes `describe_slots`. Days without hours are open all day.

    Raises:
        ValueError: The text has another form, or the step does not divide a day into minutes.
    """
    if step % _MINUTE or DAY % step:
        raise ValueError(step)

    def slot_of(clock: str) -> int:
        if not (found := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", clock)):
            raise ValueError(clock)
        return (60 * int(found[1]) + int(found[2])) * _MINUTE // step

    slots: set[int] = set()
    for group in re.sub(r"\s*([-,])\s*", r"\1", text).title().split(";"):
        days, _, hours = group.strip().partition(" ")
        for some_days, some_hours in itertools.product(
            days.split(","), (hours.strip() or "00:00-23:59").split(",")
        ):
            first, last = (WEEKDAYS.index(some_days.split("-")[i]) for i in (0, -1))
            opens, closes = (slot_of(some_hours.split("-")[i]) for i in (0, -1))
            if closes < opens:
                raise ValueError(some_hours)
            for day in range(first, first + (last - first) % 7 + 1):
                slots |= {day % 7 * DAY // step + slot for slot in range(opens, closes + 1)}
    return tuple(sorted(slots))


YEAR = 365.25 * DAY
# Times that are decimal numbers are counted in millionths.
MILLION = 10**6

_FIXED = {
    "W": WEEK,
    "D": DAY,
    "h": DAY // 24,
    "min": 60 * MILLION,
    "s": MILLION,
    "ms": 1000,
    "us": 1,
}
# In order: the same day of each month, its last day, its first business day and its last one.
_MONTHLY = ("MS", "ME", "BMS", "BME")
_MONTHS = {"m": 1, "q": 3, "y": 12}
_TWICE_A_MONTH = {"SMS": "MS on 1,15", "SME": "MS on 15,31"}


@dataclasses.dataclass(frozen=True)
class Frequency:
    """The step between consecutive rows of a series.

    Attributes:
        count: The number of units in one step.
        unit: ``us`` for microseconds, ``B`` for business days, one of ``MS``, ``ME``, ``BMS`` and
            ``BME`` for months, or the empty string for times that are plain numbers.
        wall: Whether steps follow the local wall clock across a daylight saving change. Otherwise
            they follow elapsed time.
        slots: For ``us``, the steps of the week that are open. For ``MS``, the days of the month,
            of which one past its end stands for its last. Empty: there is no such pattern.
        decimal: Whether the plain numbers have fractions. The unit is then a millionth.
        closed: For business days and opening hours, the days since 1970 that have no steps, such as
            a market's holidays. Its text leaves them out.
    """

    count: int
    unit: str
    wall: bool = True
    slots: tuple[int, ...] = ()
    decimal: bool = False
    closed: tuple[int, ...] = dataclasses.field(default=(), repr=False)

    @classmethod
    def parse(cls, text: str) -> "Frequency":
        """Parses a pandas frequency such as ``15min``, one with its days and hours, or a number."""
        step, _, pattern = _TWICE_A_MONTH.get(text.strip().upper(), text).partition(" on ")
        with contextlib.suppress(ValueError):
            plain = cls._plain(step.strip())
            if not pattern:
                return plain
            if plain.unit == "us":
                return dataclasses.replace(plain, slots=parse_slots(pattern, plain.count))
            days = tuple(sorted(set(map(int, pattern.split(",")))))
            fits = days[0] > 0 and days[-1] < 32 and max(days[:-1], default=0) < 28
            if plain.unit == "MS" and fits and 1 in (plain.count, len(days)):
                return dataclasses.replace(plain, slots=days)
        raise UserError(
            f"data.frequency is {text!r}. Give one like 30s, 15min, h, D, B (business days), W, MS"
            " or ME (a month's start or end), QS, YS, 'h on Mon-Fri 09:00-16:00' or 'MS on 1,15';"
            " or a number if the times are numbers."
        )

    @classmethod
    def _plain(cls, text: str) -> "Frequency":
        if re.fullmatch(r"\d{0,9}\.\d{1,6}", text) and float(text):
            return cls(round(float(text) * MILLION), "", decimal=True)
        found = re.fullmatch(r"([1-9]\d{0,8})?([a-zA-Z]*)", text)
        count, unit = (int(found[1] or 1), found[2]) if found and found[0] else (1, "?")
        fixed = {name.lower(): length for name, length in _FIXED.items()}
        if unit != "MS" and count * fixed.get(unit.lower(), 10**18) < 10**17:
            return cls(count * fixed[unit.lower()], "us")
        if monthly := re.fullmatch("(b?)([mqy])([se])", unit.lower()):
            return cls(count * _MONTHS[monthly[2]], f"{monthly[1]}m{monthly[3]}".upper())
        if unit.upper() in ("", "B"):
            return cls(count, unit.upper())
        raise ValueError(text)

    def __str__(self) -> str:
        if self.decimal:
            return np.format_float_positional(self.count / MILLION, trim="0")
        if self.unit != "us":
            days = f" on {','.join(map(str, self.slots))}" if self.slots else ""
            return f"{self.count}{self.unit}{days}"
        name = next(name for name, length in _FIXED.items() if self.count % length == 0)
        hours = f" on {describe_slots(self.slots, self.count)}" if self.slots else ""
        return f"{self.count // _FIXED[name]}{name}{hours}"

    @property
    def has_opening_hours(self) -> bool:
        """Whether some steps of the week are closed."""
        return self.unit == "us" and bool(self.slots)

    @functools.cached_property
    def length(self) -> float | None:
        """The mean duration of a step in microseconds, or None if the times are numbers."""
        if self.has_opening_hours:
            return WEEK / len(self.slots)
        units = {"us": 1, "B": 1.4 * DAY, **dict.fromkeys(_MONTHLY, YEAR / 12)}
        return self.count * units[self.unit] / (len(self.slots) or 1) if self.unit else None

    @property
    def resolution(self) -> float | None:
        """The same, but for the time that is closed."""
        return self.count if self.has_opening_hours else self.length

    @functools.cached_property
    def season(self) -> int:
        """The number of steps in the natural seasonal cycle.

        The cycle is a day for steps shorter than a day, a week for daily steps or if the days'
        hours differ, and otherwise a year. Times that are numbers have a season of 1.
        """
        if self.length is None:
            return 1
        if self.has_opening_hours:
            by_day = np.unique(np.array(self.slots) * self.count // DAY, return_counts=True)[1]
            return int(by_day[0]) if by_day.min() == by_day.max() > 1 else len(self.slots)
        cycle = DAY if self.length < DAY else WEEK if self.length < 2 * DAY else YEAR
        return max(round(cycle / self.length), 1)

    def on_each_clock(self) -> list["Frequency"]:
        """Returns this frequency by wall clock and by elapsed time, the likelier first.

        Steps shorter than a day usually follow elapsed time, while days begin at local midnight.
        Opening hours, business days and months follow only the wall clock.
        """
        wall, elapsed = dataclasses.replace(self, wall=True), dataclasses.replace(self, wall=False)
        if self.unit != "us" or self.slots:
            return [wall]
        return [elapsed, wall] if self.count < DAY else [wall, elapsed]

    def is_open(self, times: pd.Index) -> NDArray[np.bool_]:
        """Marks the times that lie within the opening hours."""
        return np.isin(
            (self._clock(times).view(np.int64) - MONDAY) % WEEK // self.count, self.slots
        )

    def ticks(self, times: pd.Index) -> NDArray[np.int64]:
        """Returns each time as a number that grows by ``count`` with each step."""
        ticks = self._ticks(times)
        if not self.closed:
            return ticks
        return ticks - self.count * np.searchsorted(self._closed_steps, ticks // self.count)

    @functools.cached_property
    def _closed_steps(self) -> NDArray[np.int64]:
        """The numbers that the steps of the closed days would have had, in order."""
        days = np.array(self.closed, np.int64)
        borders = (pd.DatetimeIndex(x.view("M8[D]")) for x in (days, days + 1))
        firsts, ends = (self._ticks(x) // self.count for x in borders)
        return np.concatenate(list(map(np.arange, firsts, ends)))

    def _ticks(self, times: pd.Index) -> NDArray[np.int64]:
        """Returns `ticks` as if no day were closed."""
        if not self.unit:
            numbers = (times.to_numpy(float) * MILLION).round() if self.decimal else times
            return np.asarray(numbers, np.int64)
        clock = self._clock(times)
        if self.unit == "B":
            return np.asarray(np.busday_count(np.datetime64(0, "D"), clock.astype("M8[D]")))
        if self.has_opening_hours:
            weeks, within = np.divmod(clock.view(np.int64) - MONDAY, WEEK)
            opened = weeks * len(self.slots) + np.searchsorted(self.slots, within // self.count)
            return np.asarray(opened * self.count + within % self.count)
        if self.unit == "us":
            return clock.view(np.int64)
        months = clock.astype("M8[M]")
        if not self.slots:
            return months.view(np.int64)
        days = (clock.astype("M8[D]") - months).view(np.int64) + 1
        nearest = np.searchsorted(np.convolve(self.slots, [0.5, 0.5])[1:-1], days)
        return np.asarray(months.view(np.int64) * len(self.slots) + nearest)

    def shifted(self, times: pd.Index, steps: NDArray[np.int64]) -> pd.Index:
        """Returns each time moved forward by its entry of ``steps``."""
        ticks = self.ticks(times) + steps * self.count
        if self.closed:
            next_open = self._closed_steps - np.arange(len(self._closed_steps))
            ticks += self.count * np.searchsorted(next_open, ticks // self.count, side="right")
        if not isinstance(times, pd.DatetimeIndex):
            counted: pd.Index = pd.Index(ticks / MILLION if self.decimal else ticks)
            return counted
        if self.has_opening_hours:
            weeks, slot = np.divmod(ticks // self.count, len(self.slots))
            ticks = (
                MONDAY + weeks * WEEK + np.take(self.slots, slot) * self.count + ticks % self.count
            )
        clock = ticks.view("M8[us]")
        if self.unit != "us":
            days = self._clock(times).astype("M8[D]")
            clock = self._days(ticks, days) + (self._clock(times) - days)
        if times.tz is None:
            return pd.DatetimeIndex(clock)
        if not self.wall:
            return pd.DatetimeIndex(clock, tz="UTC").tz_convert(times.tz)
        summer = np.ones(len(clock), bool)
        return pd.DatetimeIndex(clock).tz_localize(times.tz, summer, nonexistent="shift_forward")

    def _clock(self, times: pd.Index) -> np.ndarray:
        assert isinstance(times, pd.DatetimeIndex)
        return (times.tz_localize(None) if self.wall and times.tz else times).to_numpy("M8[us]")

    def _days(self, ticks: NDArray[np.int64], like: np.ndarray) -> np.ndarray:
        """Converts ticks of business days or months to dates. ``like`` gives the day for ``MS``."""
        if self.unit == "B":
            return np.asarray(np.busday_offset(np.datetime64(0, "D"), ticks))
        ticks, slot = np.divmod(ticks, len(self.slots) or 1)
        first, last = ticks.view("M8[M]").astype("M8[D]"), (ticks + 1).view("M8[M]").astype("M8[D]")
        last -= np.timedelta64(1, "D")
        if self.unit == "MS":
            named = (np.take(self.slots, slot) - 1).astype("m8[D]") if self.slots else None
            day = like - like.astype("M8[M]") if named is None else named
            return np.asarray(np.minimum(first + day, last))
        if self.unit == "BMS":
            return np.asarray(np.busday_offset(first, 0, roll="forward"))
        return last if self.unit == "ME" else np.busday_offset(last, 0, roll="backward")


def likely_frequencies(times: pd.Index, usual_gap: int) -> list[Frequency]:
    """Returns the frequencies that may fit sorted times mostly ``usual_gap`` apart, in order."""
    if not isinstance(times, pd.DatetimeIndex):
        return [Frequency(usual_gap, "", decimal=times.dtype.kind == "f")]
    plain, months = Frequency(usual_gap, "us"), round(usual_gap / (YEAR / 12))
    days = tuple(np.unique(np.where(times.is_month_end, 31, times.day)).tolist())
    if months and abs(usual_gap - months * YEAR / 12) < 4 * DAY:
        found = [Frequency(months, unit) for unit in ("ME", "MS", "BME", "BMS")]
        if (day := times.day.max()) in (29, 30):  # February would hide it.
            found.insert(1, Frequency(months, "MS", slots=(int(day),)))
        return [*found, plain]
    if usual_gap > WEEK and len(days) in (2, 3) and days[-2] < 28 and len(times) > 2 * len(days):
        return [Frequency(1, "MS", slots=days), plain]
    step = DAY if usual_gap < WEEK and usual_gap % DAY == 0 else usual_gap
    slots = open_slots(np.sort(plain.ticks(times)), step)
    found = [Frequency(step, "us", slots=slots)] if slots else []
    is_long = usual_gap == DAY and times[-1] - times[0] > pd.Timedelta(days=7)
    if is_long and slots in ((), (0, 1, 2, 3, 4)):
        found.insert(0, Frequency(1, "B"))
    return [*found, plain] if step == usual_gap else [plain, *found]
