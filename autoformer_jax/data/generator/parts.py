"""The parts of a synthetic series: random paths, levels, seasons, and covariates' effects."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

Path = NDArray[Any]
T = TypeVar("T")


class Draws:
    """Draws for one series of so many ``rows``."""

    def __init__(self, random: np.random.Generator, rows: int = 0) -> None:
        self.random, self.rows = random, rows

    def chance(self, probability: float) -> bool:
        """Returns true with this probability."""
        return self.random.random() < probability

    def between(self, low: float, high: float) -> float:
        """Returns a number that is uniform between these."""
        return low + (high - low) * self.random.random()

    def size(self, low: float, high: float) -> float:
        """Returns a number whose logarithm is uniform between those of these."""
        return float(low * (high / low) ** self.random.random())

    def sign(self, positive: float = 0.5) -> int:
        """Returns 1 with this probability, and else -1."""
        return 1 if self.chance(positive) else -1

    def one_of(self, options: Sequence[T], weights: Sequence[float]) -> T:
        """Returns an option, with a probability in proportion to its weight."""
        left = self.random.random() * sum(weights)
        for option, weight in zip(options, weights, strict=True):
            if (left := left - weight) < 0:
                return option
        return options[-1]

    def noise(self, rows: int | None = None) -> Path:
        """Returns independent values with a deviation near 1, at times with heavy tails."""
        values = self.random.standard_normal(rows or self.rows)
        if self.chance(0.4):
            tails = self.between(0.03, 0.2)
            values *= (1 + tails * values * values) / (1 + 3 * tails)
        return values

    def wander(self, memory: float, *, smooth: float = 0, rows: int | None = None) -> Path:
        """Returns a path of deviation 1 that forgets over ``memory`` rows.

        Its shocks come in over ``smooth`` rows.
        """
        slow, fast = math.exp(-1 / memory), math.exp(-1 / smooth) if smooth else 0.0
        variance = (1 + slow * fast) / ((1 - slow**2) * (1 - fast**2) * (1 - slow * fast))
        start = self.random.standard_normal()
        state = start * np.array([slow + fast - slow * fast, -slow * fast])
        poles = [1, -slow - fast, slow * fast]
        return np.asarray(lfilter([variance**-0.5], poles, self.noise(rows), zi=state)[0])

    def swings(self, period: float, cycles: float) -> Path:
        """Returns an irregular wave of deviation near 1, whose phase lasts for so many cycles."""
        pole = np.exp((2j * np.pi - 1 / cycles) / period)
        start = [complex(*self.random.standard_normal(2))]
        gain = math.sqrt(2 * (1 - abs(pole) ** 2))
        return np.asarray(lfilter([gain], [1, -pole], self.noise(), zi=start)[0].real)

    def events(self, every: float) -> Path:
        """Returns 1 at random rows that are ``every`` rows apart on average, and else 0."""
        return (self.random.random(self.rows) < 1 / every).astype(float)

    def regimes(self, every: float) -> Path:
        """Returns a normal value that is drawn anew about ``every`` so many rows."""
        numbers = self.events(every).cumsum().astype(int)
        return self.random.standard_normal(numbers[-1] + 1)[numbers]


def faded(x: Path, memory: float) -> Path:
    """Returns the sum of each value and the earlier ones, which fade over ``memory`` rows."""
    return np.asarray(lfilter([1], [1, -math.exp(-1 / memory)], x))


def standardized(x: Path) -> Path:
    """Returns values with mean 0 and, unless they are constant, deviation 1."""
    x = x - x.sum() / len(x)
    return x / (math.sqrt(x @ x / len(x)) + 1e-9)


def economic_level(draws: Draws, year: float) -> Path:
    """Returns a level that grows, bends, wanders and swings, as sales and statistics do."""
    slope, level = np.zeros(draws.rows), np.zeros(draws.rows)
    if draws.chance(0.7):
        slope += draws.sign(0.8) * draws.size(0.01, 0.15)
        if draws.chance(0.3):  # The growth dies down.
            slope *= 2 * np.exp(-np.arange(draws.rows) / (draws.rows * draws.size(0.15, 1)))
    if draws.chance(0.55):
        slope += draws.size(0.005, 0.12) * draws.wander(year * draws.size(0.2, 10))
    if draws.chance(0.25):
        slope += draws.size(0.01, 0.12) * draws.regimes(year * draws.size(1.5, 12))
    if draws.chance(0.7):
        slope += draws.size(0.01, 0.2) * math.sqrt(year) * draws.noise()
    if draws.chance(0.4):
        level += draws.size(0.01, 0.2) * draws.wander(year * draws.size(0.1, 3))
    if draws.chance(0.25):
        level += draws.size(0.01, 0.15) * draws.swings(
            year * draws.size(2.5, 10), draws.size(0.3, 2)
        )
    return level + slope.cumsum() / year


def physical_level(draws: Draws, day: float) -> Path:
    """Returns a level that comes back, as weather, load and traffic do, at several speeds."""
    level = np.zeros(draws.rows)
    if draws.chance(0.85):
        memory = day * draws.size(0.08, 1.2) + 0.3
        smooth = memory * draws.size(0.03, 0.6) if draws.chance(0.6) else 0
        level += draws.size(0.15, 1) * draws.wander(memory, smooth=smooth)
    if draws.chance(0.7):
        memory = day * draws.size(1, 15)
        smooth = memory * draws.size(0.01, 0.5) if draws.chance(0.7) else 0
        level += draws.size(0.15, 1.2) * draws.wander(memory, smooth=smooth)
    if draws.chance(0.6):
        memory = day * draws.size(10, 100)
        level += draws.size(0.3, 4) * draws.wander(memory, smooth=memory * draws.size(0.02, 1))
    if draws.chance(0.12):
        level += draws.sign(0.7) * draws.size(0.02, 2) * np.arange(draws.rows) / day
    return level


def disturbances(draws: Draws, size: float) -> Path:
    """Returns noise of about this size, with changing variance, spikes and shifts of the level."""
    noise = draws.noise()
    if draws.chance(0.3):
        noise[1:] += draws.between(-0.4, 0.7) * noise[:-1]
    if draws.chance(0.35):
        noise *= np.exp(draws.between(0.15, 0.7) * draws.wander(draws.size(3, 200)))
    if draws.chance(0.3):
        spikes = draws.events(draws.size(15, 400)) * draws.random.exponential(size=draws.rows)
        noise += draws.sign(0.7) * draws.size(2, 8) * faded(spikes, draws.size(0.2, 4))
    if draws.chance(0.2):
        noise += draws.size(1, 8) * draws.regimes(draws.rows * draws.size(0.08, 0.7))
    return size * noise


def shape(draws: Draws, period: float) -> Path:
    """Returns one cycle at evenly spaced phases, with mean 0 and deviation 1."""
    points, random = max(round(period), 2) * (1 if period == round(period) else 4), draws.random
    kind = draws.one_of(("waves", "peaks", "rough", "open"), (5, 2, 2 if period < 70 else 0.3, 1))
    phases = np.arange(points) / points
    if kind == "waves":
        orders = np.arange(1, max(min(round(period) // 2, 24), 1) + 1)
        sizes = random.standard_normal((2, len(orders))) * orders ** -draws.between(0.4, 2.5)
        values = np.fft.irfft(np.append(0, sizes[0] + 1j * sizes[1]), points)
    elif kind == "rough":
        values = random.standard_normal(max(round(period), 2)).repeat(points // round(period))
    else:
        values = 0.15 * draws.between(0, 2) * np.cos(2 * np.pi * (phases + random.random()))
        for _ in range(random.integers(1, 4)):
            distance = abs((phases - random.integers(points) / points + 0.5) % 1 - 0.5)
            if kind == "peaks":
                width = draws.size(min(0.4 / period, 0.1), 0.15)
                values += draws.sign(0.8) * draws.size(0.3, 1) * np.exp(-((distance / width) ** 2))
            else:
                edge = (draws.between(0.12, 0.38) - distance) / draws.size(0.01, 0.08)
                values += draws.size(0.3, 1) * np.tanh(edge)
    return standardized(values)


def repeated(cycle: Path, period: float, time: Path) -> Path:
    """Returns the cycle's value at each time."""
    return cycle[(time * (len(cycle) / period) + 1e-6).astype(int) % len(cycle)]


def season(draws: Draws, period: float, time: Path, change: float) -> Path:
    """Returns a seasonal part of deviation near 1. ``change`` is how fast its shape changes."""
    if period > 10 and draws.chance(0.15):  # It comes early in one cycle, and late in another.
        shift = period * change * draws.size(0.1, 0.6) * draws.wander(period, smooth=period / 3)
        time = time + period + shift.round()
    values = repeated(shape(draws, period), period, time)
    if draws.chance(0.5):  # Its size swells and shrinks.
        memory = period * draws.size(1, 40)
        size = min(change * math.sqrt(memory / period) * draws.size(0.3, 2), 0.5)
        values = values * np.exp(size * draws.wander(memory, smooth=memory * draws.size(0.05, 1)))
    if draws.chance(0.4):  # Another shape comes and goes.
        memory = period * draws.size(2, 60)
        size = min(change * math.sqrt(memory / period) * draws.size(0.3, 2), 0.8)
        mix = draws.wander(memory, smooth=memory * draws.size(0.05, 1))
        values = values + size * mix * repeated(shape(draws, period), period, time)
    if draws.chance(0.5) and period == round(period):  # Each phase wanders by itself.
        whole, kept = round(period), math.exp(-1 / draws.size(1, 40))
        cycles = draws.rows // whole + 1
        shocks = draws.wander(draws.size(0.1, 0.2 + period / 8), rows=cycles * whole)
        shocks = shocks.reshape(cycles, whole)
        shocks -= shocks.mean(axis=1, keepdims=True)
        shocks[0] *= min((1 - kept**2) ** -0.5, 3)
        if draws.chance(0.2):  # Each phase keeps its direction for a while.
            shocks = lfilter([0.4], [1, -draws.between(0.7, 0.95)], shocks, axis=0)
        paths = lfilter([change * draws.size(0.3, 1.5)], [1, -kept], shocks, axis=0)
        values = values + paths.ravel()[: draws.rows]
    return values


def working_week(draws: Draws, day: int, time: Path, daily: Path) -> Path:
    """Returns a daily season as weekends and holidays change its level, size and shape."""
    days = (time // day).astype(int)
    by_weekday = draws.size(0.01, 0.2) * draws.random.standard_normal(7)
    by_weekday[5:] += draws.between(0.4, 1) if draws.chance(0.85) else 0, 1
    off = by_weekday[np.arange(days[-1] + 1) % 7]
    if draws.chance(0.5):
        off[draws.random.random(len(off)) < 0.025] = 1
    # The day's kind changes at its quietest hour, or else at any.
    start = int(daily[:day].argmin()) + int(time[0]) if draws.chance(0.7) else 0
    share = off[((time - start % day) // day).astype(int).clip(0)]
    if day == 1:
        return share
    other = draws.size(0.1, 0.8) * repeated(shape(draws, day), day, time)
    shrunk = draws.between(-0.15, 0.75) * (daily[:day].min() - daily)
    change = other + shrunk - draws.size(0.02, 1) * draws.sign(0.8)
    return daily + draws.size(0.3, 1.2) * share * change


def driver(draws: Draws, cycle: float, time: Path) -> tuple[Path, Path]:
    """Returns a covariate as it is recorded, and its effect, which has deviation 1."""
    kind = draws.one_of(("weather", "event", "price"), (6, 2, 1.5) if cycle > 12 else (3, 3, 3))
    if kind == "event":
        starts = draws.events(draws.size(4, 25) * max(cycle / 12, 1))
        lasting = faded(starts, draws.size(0.3, max(cycle, 1) / 2 + 0.3)) > 0.3
        values = lasting * (np.exp(0.4 * draws.regimes(4)) if draws.chance(0.4) else 1.0)
        return values, standardized(values)
    if kind == "price":
        values = draws.regimes(draws.size(2, 4 * cycle)) + draws.size(0.01, 0.5) * draws.noise()
        values += draws.size(0.1, 5) * np.arange(draws.rows) / draws.rows
        return values, standardized(values)
    memory = cycle * draws.size(0.3, 6)
    values = draws.wander(memory, smooth=memory * draws.size(0.03, 0.5))
    if draws.chance(0.6):
        values += draws.size(0.3, 2) * repeated(shape(draws, cycle), cycle, time)
    if draws.chance(0.4):
        values += draws.size(0.5, 2) * draws.wander(40 * cycle, smooth=20 * cycle)
    values = standardized(values)
    effect = _response(draws, values, cycle, time)
    if draws.chance(0.5):  # It is a forecast of what acts, or a rough measure of it.
        values = values + draws.size(0.05, 0.7) * draws.wander(draws.size(0.5, cycle / 2 + 1))
    return values, standardized(effect)


def _response(draws: Draws, x: Path, cycle: float, time: Path) -> Path:
    if draws.chance(0.35):
        x = standardized(x + draws.size(0.3, 3) * standardized(faded(x, draws.size(1, cycle + 1))))
    kind = draws.one_of(("line", "valley", "step", "curve"), (4, 3, 2, 1))
    knee = draws.between(-1, 1)
    if kind == "valley":
        x = np.logaddexp(0, 3 * (x - knee)) + draws.between(-0.3, 1) * np.logaddexp(
            0, 3 * (knee - x)
        )
    elif kind == "step":
        x = np.tanh((x - knee) * draws.size(0.7, 2))
    elif kind == "curve":
        x = np.exp(draws.between(0.3, 0.8) * x)
    if draws.chance(0.3):
        x = x * (1 + draws.between(0.1, 0.5) * repeated(shape(draws, cycle), cycle, time))
    if draws.chance(0.4):
        x = x * np.exp(draws.between(0.1, 0.4) * draws.wander(cycle * draws.size(2, 40)))
    return x
