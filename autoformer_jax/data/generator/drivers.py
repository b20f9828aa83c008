"""Covariates, and what they do to a target: something straight, something bent, or nothing."""

import numpy as np

from autoformer_jax.data.generator.draws import Draws, Path, faded, standardized
from autoformer_jax.data.generator.seasons import repeated, shape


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
    kind, knee = (
        draws.one_of(("line", "valley", "step", "curve"), (4, 3, 2, 1)),
        draws.between(-1, 1),
    )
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
