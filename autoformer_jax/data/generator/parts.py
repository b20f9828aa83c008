"""The parts of a synthetic series' logarithm: levels, seasons, disturbances and covariates."""

import jax
import jax.numpy as jnp
import numpy as np

from autoformer_jax.data.generator.clock import Clock
from autoformer_jax.data.generator.draws import Draws, Path, faded, materialised, standardized
from autoformer_jax.ops.cycles import delay, fade_cycles

# A cycle is drawn at so many phases, from so many harmonics.
_POINTS, _HARMONICS = 384, 24
_ANGLES = 2 * np.pi * np.outer(np.arange(1, _HARMONICS + 1), np.arange(_POINTS)) / _POINTS
_WAVES = np.stack([np.sin(_ANGLES), np.cos(_ANGLES)]).astype(np.float32)


def economic_level(draws: Draws, clock: Clock, year: jax.Array) -> Path:
    """Returns a level that grows, bends, wanders and swings, as sales and statistics do."""
    since = (clock.time + clock.history).clip(0)
    growth = draws.sign(0.8) * draws.maybe(0.7, 0.01, 0.15)
    dies_down = 2 * jnp.exp(-since / (clock.history * draws.size(0.4, 2.5)))
    cycle = year * draws.size(2.5, 10)
    bends, wanders, swings = draws.wander(
        (year * draws.size(0.2, 10), 0), (year * draws.size(0.1, 3), 0), (cycle / 6, cycle / 7)
    )
    slope = jnp.where(draws.chance(0.3), growth * dies_down, growth)
    slope += draws.maybe(0.55, 0.005, 0.12) * bends
    slope += draws.maybe(0.25, 0.01, 0.12) * draws.regimes(year * draws.size(1.5, 12))
    slope += draws.maybe(0.7, 0.01, 0.2) * jnp.sqrt(year) * draws.noise()
    level = draws.maybe(0.4, 0.01, 0.2) * wanders + draws.maybe(0.25, 0.01, 0.15) * swings
    return level + jnp.cumsum(slope * (since > 0)) / year


def physical_level(draws: Draws, clock: Clock, day: jax.Array) -> Path:
    """Returns a level that comes back, as weather, load and traffic do, at several speeds."""
    hours, days = day * draws.size(0.04, 1.2) + 0.3, day * draws.size(1, 15)
    months, moments = day * draws.size(10, 100), draws.size(0.7, 8)
    paths = draws.wander(
        (moments, moments * draws.maybe(0.3, 0.1, 0.6)),
        (hours, hours * draws.maybe(0.6, 0.03, 0.6)),
        (days, days * draws.maybe(0.7, 0.01, 0.5)),
        (months, months * draws.size(0.02, 1)),
    )
    sizes = [(0.4, 0.04, 0.5), (0.85, 0.15, 1), (0.7, 0.15, 1.2), (0.6, 0.3, 4)]
    level = jnp.stack([draws.maybe(*size) for size in sizes]) @ paths
    return level + draws.sign(0.7) * draws.maybe(0.08, 0.02, 1) * clock.time / day


def disturbances(draws: Draws, clock: Clock, cycle: jax.Array) -> Path:
    """Returns noise of a size near 1, with changing variance, bursts and shifts of the level."""
    noise = draws.noise()
    noise += draws.chance(0.3) * draws.between(-0.4, 0.7) * delay(noise, 1)
    noise += draws.sign(0.7) * draws.maybe(0.2, 0.1, 0.5) * (noise * noise - 1).clip(max=8)
    unrest, lasting = draws.wander((draws.size(3, 200), 0), (draws.size(1, 20), draws.size(0.1, 3)))
    unrest = jnp.exp(draws.maybe(0.4, 0.15, 0.8) * unrest)
    # Bursts come in restless times, and fade.
    starts = draws.events(draws.size(15, 400) / unrest**2) * -jnp.log(draws.uniform(draws.rows))
    bursts = (
        draws.sign(0.7) * draws.maybe(0.33, 2, 10) * faded(starts, draws.size(0.2, 4 + cycle / 8))
    )
    shifts = draws.maybe(0.2, 1, 8) * draws.regimes(clock.history * draws.size(0.2, 1.8) + 1)
    lasting *= draws.maybe(0.5 * ((clock.step >= 1) & (clock.step <= 7)) + 1e-9, 0.5, 4)
    return noise * unrest + bursts + shifts + lasting


def shock(draws: Draws, clock: Clock, cycle: jax.Array) -> Path:
    """Returns 1 during a shock that passes, such as a strike, or from a jump that stays.

    It is often at the history's very end, where a real jump and a false reading look alike.
    """
    start = -jnp.floor(draws.one_of((3, draws.size(1, 8)), (5, clock.history * draws.uniform())))
    length = draws.one_of((4, draws.size(1, 2 + cycle / 2)), (2, 1), (2.5, draws.rows))
    since = clock.time - start
    recovery = jnp.exp(
        -(since - length.round() + 1).clip(0) / (0.01 + draws.maybe(0.3, 0.5, cycle + 1))
    )
    return (since >= 0) * recovery


def episodes(draws: Draws, clock: Clock) -> Path:
    """Returns a normal value during each outage, storm or campaign, and else 0.

    They last for days, and keep to no date. After one year, they look like holidays.
    """
    days = draws.size(1, 14) / jnp.where(clock.step > 0, clock.step, 1)
    length = jnp.maximum(days, draws.size(0.5, 4)).clip(1)
    starts = draws.events(length * draws.size(15, 150))
    return (faded(starts * 1.0, length) > 0.37) * draws.held(draws.normal(draws.rows), starts)


def cycle_at(draws: Draws, period: jax.Array, time: Path) -> Path:
    """Returns a random cycle with mean 0 and deviation 1, at these times."""
    orders, grid = jnp.arange(1, _HARMONICS + 1), jnp.arange(_POINTS)
    points = jnp.where(period == period.round(), period.clip(2, _POINTS), _POINTS)
    phases = grid / points
    sizes = draws.normal(2, _HARMONICS) * orders ** -draws.between(0.4, 2.5)
    waves = jnp.tensordot(sizes * (orders <= (period / 2).clip(1)), _WAVES, 2)
    centres = jnp.floor(draws.uniform(3, 1) * points) / points
    distance = abs(phases - centres - jnp.round(phases - centres))
    heights = draws.size(0.3, 1, 3, 1) * draws.chance(jnp.array([[1], [0.66], [0.33]]), 3, 1)
    width = draws.size((0.4 / period).clip(0.004, 0.1), 0.15, 3, 1)
    peaks = heights * draws.sign(0.8, 3, 1) * jnp.exp(-((distance / width) ** 2))
    edges = (draws.between(0.06, 0.38, 3, 1) - distance) / draws.size(0.01, 0.08, 3, 1)
    swell = draws.between(0, 0.3) * jnp.cos(2 * np.pi * (phases + draws.uniform()))
    waves, peaks, edges, swell = materialised((waves, peaks, jnp.tanh(edges), swell))
    cycle = draws.one_of(
        (5, waves[(phases * _POINTS).astype(jnp.int32).clip(max=_POINTS - 1)]),
        (2, swell + peaks.sum(axis=0)),
        (1.3, swell + (heights * edges).sum(axis=0)),
        (
            jnp.where(period < 70, 2, 0.2),
            draws.normal(_POINTS)[(phases * period + 1e-3).astype(jnp.int32).clip(max=_POINTS - 1)],
        ),
    )
    turns = (time + 0.01) / period
    cycle, at = materialised(
        (standardized(cycle, grid < points), (turns - jnp.floor(turns)) * points)
    )
    return materialised(cycle[at.astype(jnp.int32)])


def season(draws: Draws, period: jax.Array, time: Path, change: jax.Array) -> tuple[Path, Path]:
    """Returns a seasonal part of deviation near 1, and another cycle that is mixed into it.

    ``change`` is how fast its shape changes.
    """
    cycles = draws.size(1, 50, 2)
    timing, swelling, mixing, shocks = draws.wander(
        (period, period / 3),
        (period * cycles[0], period * cycles[0] * draws.size(0.05, 1)),
        (period * cycles[1], period * cycles[1] * draws.size(0.05, 1)),
        (draws.size(0.1, 0.2 + period / 8), 0),
    )
    # It may come early in one cycle, and late in another.
    time += jnp.round((period > 10) * period * change * draws.maybe(0.2, 0.1, 0.6) * timing)
    values, other = jax.vmap(lambda seed: cycle_at(Draws(seed, draws.rows), period, time))(
        draws.seeds(2)
    )
    sizes = change * jnp.sqrt(cycles) * draws.maybe(0.45, 0.3, 2, 2)
    values = values * jnp.exp(sizes[0].clip(max=0.5) * swelling)
    values += sizes[1].clip(max=0.8) * mixing * other
    # Each phase wanders by itself, and may keep its direction for a while.
    kept = jnp.exp(-1 / draws.size(1, 40))
    drifts = fade_cycles(shocks, period, kept, 6)
    drifts += draws.maybe(0.2, 0.3, 0.7) * (fade_cycles(drifts, period, kept, 2) / 2 - drifts)
    running = jnp.cumsum(drifts)
    drifts -= (running - delay(running, period)) / period
    return values + change * draws.maybe(0.5, 0.3, 1.5) * drifts, other


def driver(draws: Draws, cycle: jax.Array, time: Path) -> tuple[Path, Path]:
    """Returns a covariate as it is recorded, and its effect, which has deviation 1."""
    memory, daily = cycle * draws.size(0.3, 6), cycle_at(draws, cycle, time)
    weather, seasons, error, gain = draws.wander(
        (memory, memory * draws.size(0.03, 0.5)),
        (40 * cycle, 20 * cycle),
        (draws.size(0.5, cycle / 2 + 1), 0),
        (cycle * draws.size(2, 40), 0),
    )
    weather = standardized(
        weather + draws.maybe(0.6, 0.3, 2) * daily + draws.maybe(0.4, 0.5, 2) * seasons
    )
    starts = draws.events(draws.size(4, 25) * (cycle / 12).clip(1))
    memories = jnp.stack([draws.size(0.3, cycle / 2 + 0.3), draws.size(1, cycle + 1)])
    lasting, stored = faded(jnp.stack([starts, weather]), memories)
    regimes = draws.regimes(draws.size(2, 4 * cycle))
    event = (lasting > 0.3) * jnp.exp(0.4 * draws.chance(0.35) * regimes)
    price = regimes + draws.maybe(0.6, 0.01, 0.5) * error + draws.size(0.1, 5) * time / draws.rows

    x, knee = (
        standardized(weather + draws.maybe(0.35, 0.3, 3) * standardized(stored)),
        draws.between(-1, 1),
    )
    above, below = (jax.nn.squareplus(side * 3 * (x - knee), 2) for side in (1, -1))
    response = draws.one_of(
        (4, x),
        (3, above + draws.between(-0.3, 1) * below),
        (2, jnp.tanh((x - knee) * draws.size(0.7, 2))),
        (1, jnp.exp(draws.between(0.3, 0.8) * x)),
    )
    response *= 1 + draws.maybe(0.3, 0.1, 0.5) * daily
    # What is recorded may be a forecast of what acts, or a rough measure of it.
    measured = weather + draws.maybe(0.5, 0.05, 0.7) * error
    kind = draws.pick([jnp.where(cycle > 12, 6, 3), 2.5, jnp.where(cycle > 12, 1.5, 3)])
    recorded, effect = (
        jnp.select([kind == 1, kind == 2], [event, price], x) for x in (measured, response)
    )
    return recorded, standardized(effect * jnp.exp(draws.maybe(0.4, 0.1, 0.4) * gain))
