"""The random numbers and random paths that synthetic series are made of."""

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
