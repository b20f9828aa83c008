"""Seasonal parts: a shape for each cycle, which may change, and may follow the working week."""

import math

import numpy as np
from scipy.signal import lfilter

from autoformer_jax.data.generator.draws import Draws, Path, standardized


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
