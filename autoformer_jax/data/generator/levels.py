"""What a series does apart from its seasons, in logarithmic units: 0.01 is one percent."""

import math

import numpy as np

from autoformer_jax.data.generator.draws import Draws, Path, faded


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
