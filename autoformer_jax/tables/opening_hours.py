"""The steps of the week at which a table has rows: how they are found, written and read.

The week is cut into slots of one step each, counted from Monday at midnight on the wall clock.
"""

import itertools
import re
from collections.abc import Iterable

import numpy as np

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
