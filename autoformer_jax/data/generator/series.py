"""Puts a synthetic series together: its clock, its parts, how it is measured, and its gaps.

All kinds of series come from one program, whose random sizes turn its parts on and off. So a batch
is one wide computation, which runs on the devices as a part of the training step.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autoformer_jax.batch import Batch, Inputs
from autoformer_jax.data.generator import parts
from autoformer_jax.data.generator.clock import Clock, SpecialDays, special_days
from autoformer_jax.data.generator.draws import Draws, Path, faded, materialised, standardized
from autoformer_jax.ops.cycles import delay
from autoformer_jax.ops.dates import DAYS_IN_YEAR, SECONDS_IN_DAY, Date, weekday_of


class _Signal(NamedTuple):
    """A series' logarithm, in parts.

    Attributes:
        level: What changes slowly.
        seasonal: What repeats.
        other: Another season of that size, by which a related series may differ.
        rest: What cannot be foreseen.
        cycle: The rows in its main period.
        noise: The usual size of what cannot be foreseen.
    """

    level: Path
    seasonal: Path
    other: Path
    rest: Path
    cycle: jax.Array
    noise: jax.Array


def synthetic_window(
    seed: jax.Array, *, context: int, horizon: int, past: int = 0, future: int = 0
) -> Batch:
    """Draws one window, with no batch axis, and with so many past and future covariates.

    Its first mark is the days in a step. A covariate that the series lacks is 0 throughout.
    """
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        draws = Draws(seed, rows := context + horizon)
        clock = materialised(Clock.drawn(draws, context))
        date = materialised(Date.of(clock.days))
        stream = iter([Draws(seed, draws.rows) for seed in draws.seeds(4)])
        noise = draws.size(draws.one_of((1, 0.003), (1, 0.03)), 0.3)
        special = materialised(special_days(next(stream), clock, date, noise))
        signal = materialised(_signal(next(stream), clock, special, noise))
        covariates, effects, slopes = _covariates(next(stream), clock, signal, past, future)
        events = special.logs * (signal.noise / noise).clip(max=3)
        logs = signal.level + signal.seasonal + signal.rest + events + effects
        logs = materialised(logs + _upset(draws, clock, signal))
        values = _measured(next(stream), clock, logs, signal) * (1 - special.closed)
        # Some things happen only while a covariate is on, as sales at a fair do, or off.
        if future:
            is_on = covariates[past] > 0
            is_switch = (covariates[past].min() == 0) & is_on.any() & draws.chance(0.12)
            values *= ~is_switch | (is_on ^ draws.chance(0.4))
        values, observed = materialised(_recorded(draws, clock, materialised(values)))

        # Its owner may know its holidays by name, or have a column that marks some days.
        is_named, is_dated = draws.chance(0.3), (clock.step > 0) & draws.chance(0.94)
        flag = draws.one_of((2, special.names > 0), (1, special.closed == 0))
        if future:
            is_flagged = is_dated & (clock.step <= 7) & (is_named | draws.chance(0.12))
            flag = jnp.where(is_named, special.names > 0, flag)
            covariates = covariates.at[-1].set(jnp.where(is_flagged, flag, covariates[-1]))
            slopes = slopes.at[-1].multiply(~is_flagged)
        calendar = [clock.days, clock.seconds, 0 * clock.days, is_named * special.names]
        # A series with any periods may have dates, which then say nothing of those.
        step = jnp.where(clock.step > 0, is_dated * clock.step, 0)
        marks = jnp.concatenate([jnp.full((1, draws.rows), step), covariates[past:]]).T
        channels = jnp.concatenate([values[None], covariates[:past]]).T
        seen = jnp.stack([observed, *[clock.in_history] * past], axis=1)
        has_peers = is_dated & draws.chance(jnp.where(clock.history < 40, 0.7, 0.45))
        peers = jnp.where(has_peers, _peers(draws, clock, signal, events, special), jnp.nan)
        inputs = Inputs(
            history=jnp.where(seen, channels, 0)[:context],
            history_marks=marks[:context],
            future_marks=marks[context:rows],
            observed=seen[:context],
            calendar=(is_dated * jnp.stack(calendar, axis=1))[:rows].astype(jnp.int32),
            peers=peers[:context, None],
            peer_slopes=jnp.pad(has_peers * slopes[past:], (1, 0))[None],
        )
        return Batch(
            inputs=inputs, target=values[context:rows, None], observed=seen[context:rows, :1]
        )


def _signal(draws: Draws, clock: Clock, special: SpecialDays, noise: jax.Array) -> _Signal:
    """Draws the parts of a series whose step is a day or more, is less, or is not known."""
    step, is_fine, is_slow = clock.step, clock.is_fine, clock.step >= 1
    day, week, year = (days / step.clip(1e-6) for days in (1, 7, DAYS_IN_YEAR))
    day, week, year = day.round().clip(1), week.round(), jnp.where(step > 7, year.round(), year)
    year = jnp.where((step == 7) & draws.chance(0.3), 52, year)
    longest = (clock.history / 3).clip(4)
    free = jnp.where(draws.chance(0.5, 2), draws.size(2.5, longest, 2), draws.size(8, 70, 2))
    free = jnp.where(draws.chance(0.6, 2), free.round(), free)
    # Machines keep the hour, or any other period, and rows of seconds hardly show a day.
    is_machine = is_fine & draws.chance(jnp.where(day > 1000, 0.7, 0.04))
    short = jnp.where(
        is_machine, jnp.where(draws.chance(0.5) & (day > 200), day / 24, free[0]), day
    )
    periods = jnp.select(
        [is_fine, is_slow], [jnp.stack([short, year]), jnp.stack([week, year])], free
    ).clip(1)
    cycle = jnp.where(periods[0] > 1, periods[0], periods[1].clip(3))

    # Within days the cycle sets the scale, and the unrest is a share of that.
    daily, unrest = draws.size(0.05, 0.8), draws.size(draws.one_of((1, 0.015), (1, 0.1)), 1.6)
    daily /= unrest.clip(1)
    slow = jnp.stack([draws.maybe(0.72, 0.5, 10), draws.maybe(0.7, 0.4, 12)]) * noise
    fine = daily * jnp.stack(
        [draws.one_of((5, 1), (1, draws.size(0.01, 0.3))), draws.maybe(0.5, 0.2, 2)]
    )
    any_size = noise * draws.maybe(jnp.array([0.9, 0.3]), 0.7, 30, 2)
    sizes = jnp.select([is_fine, is_slow], [fine, slow], any_size)
    sizes = sizes.clip(max=jnp.stack([0.7, draws.between(0.2, 0.8)])) * (periods > 1)
    changes = jnp.select(
        [is_fine, is_slow],
        [
            (unrest * draws.size(0.1, 0.8, 2)).clip(max=0.3),
            jnp.stack(
                [draws.size(0.01, 0.15), (noise / sizes[1] * draws.size(0.1, 1.2)).clip(max=0.25)]
            ),
        ],
        draws.maybe(0.6, 0.003, 0.2, 2),
    )
    # A regular series has a line and a cycle that never change, with little noise or none.
    is_regular, is_walk = draws.chance(0.03), draws.chance(jnp.where(step <= 7, 0.05, 0.02))
    time = clock.time + jnp.where(
        is_fine, (clock.seconds[-1] / SECONDS_IN_DAY * day).round() - clock.time[-1], 0
    )
    seasons, others = jax.vmap(
        lambda seed, period, change: parts.season(
            Draws(seed, draws.rows), period, time.astype(float), change
        )
    )(draws.seeds(2), periods, changes * ~is_regular)
    first = _working_week(draws, clock, special, seasons[0], others[0])
    smooth_year = jnp.cos(2 * np.pi * (clock.time / year + draws.uniform())) * 1.4
    second = jnp.where(
        (step <= 1) & (step > 0) & draws.chance(0.4 + 0.6 * is_fine), smooth_year, seasons[1]
    )
    seasonal = sizes[0] * first + sizes[1] * second

    seasonal = materialised(seasonal)
    span = jnp.select([step > 7, step > 0], [year, year * draws.size(0.15, 1)], draws.size(8, 200))
    economic = parts.economic_level(draws, clock, span)
    physical = parts.physical_level(
        draws, clock, jnp.where(is_fine, short, cycle * draws.size(0.3, 2))
    )
    disturbed = parts.disturbances(draws, clock, cycle)
    economic, physical, disturbed = materialised((economic, physical, disturbed))
    is_physical = draws.chance(jnp.where(is_slow, 0.17 * (step <= 7), 0.45))
    level = jnp.where(is_physical, noise * draws.size(0.3, 5) * physical, economic)
    level *= is_slow | draws.chance(0.7)
    rest = noise * disturbed
    # Some hours are more restless than others, and in a season some weeks.
    busy = draws.one_of((3, seasonal / (sizes.sum() + 1e-9)), (2, others[0])).clip(-2, 2)
    busy = jnp.exp(draws.chance(0.2 + 0.35 * is_fine) * draws.between(-0.1, 0.6) * busy)
    level = jnp.where(
        is_fine, daily * unrest * physical * busy + draws.chance(0.2) * economic, level
    )
    rest = jnp.where(is_fine, daily * unrest * draws.size(0.02, 0.8) * disturbed, rest) * busy
    noise = jnp.where(is_fine, daily * unrest.clip(0.15) * 0.7, noise + 0.01)

    # An epidemic grows and dies down by factors, in waves that may keep to a season.
    wave = jnp.where(is_fine, short, year) * draws.size(0.03, 0.25) + 1
    waves, unsteady = draws.wander((wave, wave * draws.size(0.3, 1)), (draws.size(10, 200), 0))
    is_epidemic = draws.chance(jnp.where(is_slow & (step <= 7), 0.1, 0.02))
    epidemic = draws.size(0.4, 1.6) * (waves + draws.maybe(0.6, 0.5, 2) * (smooth_year + waves / 3))
    epidemic = jnp.where(draws.chance(0.5), jax.nn.softplus(2 * epidemic) / 2, epidemic)
    level = jnp.where(is_epidemic, epidemic + level / 3, level)

    walk = jnp.cumsum(draws.noise() * jnp.exp(draws.maybe(0.5, 0.15, 0.6) * unsteady))
    pace = draws.size(0.03, 0.6) / jnp.sqrt(clock.history)
    line = draws.sign(0.7) * draws.maybe(0.75, 0.05, 1) * clock.time / clock.history
    return _Signal(
        level=jnp.select([is_regular, is_walk], [line, pace * walk], level),
        seasonal=seasonal * ~is_walk * (~is_regular | draws.chance(0.55)),
        other=sizes @ others,
        rest=rest * ~is_walk * jnp.where(is_regular, draws.maybe(0.7, 1e-3, 0.2), 1),
        cycle=cycle,
        noise=jnp.select([is_regular, is_walk], [1e-4, 3 * pace], noise),
    )


def _working_week(draws: Draws, clock: Clock, special: SpecialDays, own: Path, other: Path) -> Path:
    """Returns a day's or a week's season, as days off change its level, size and shape."""
    by_weekday = draws.size(0.01, 0.25) * draws.normal(7)
    by_weekday += jnp.array([0, 0, 0, 0, 0, draws.chance(0.85) * draws.between(0.4, 1), 1])
    night = draws.one_of((1, 0), (1, draws.between(0, SECONDS_IN_DAY / 4))) * clock.is_fine
    weekday = weekday_of(clock.days - (clock.seconds < night))
    off = jnp.maximum(by_weekday[weekday], 2 * special.off - 1)
    # The nights hardly differ, so the day's shape moves towards its low.
    change = draws.size(0.1, 0.8) * other + draws.between(-0.15, 0.9) * (-1.3 - own)
    change = draws.size(0.3, 1.2) * (change - draws.size(0.02, 1) * draws.sign(0.8))
    within_days = own + draws.chance(0.62) * off * change
    by_day = jnp.where(draws.chance(0.5), 2 * draws.sign(0.3) * off, own)
    return jnp.select([clock.is_fine, clock.step == 1], [within_days, by_day], own)


def _covariates(
    draws: Draws, clock: Clock, signal: _Signal, past: int, future: int
) -> tuple[Path, Path, Path]:
    """Returns ``[past + future, rows]`` covariates, their effect, and a rough slope of each."""
    count, time = past + future, clock.time.astype(float)
    values, effects = jax.vmap(
        lambda seed: parts.driver(Draws(seed, draws.rows), signal.cycle, time)
    )(draws.seeds(max(count, 1)))
    is_past = np.arange(len(values)) < past
    has_any = draws.chance(jnp.where(clock.is_fine, 0.4, 0.2))
    is_shown = has_any & draws.chance(np.where(is_past, 0.2, 0.8), len(values)) & (count > 0)
    # Something may drive it that is not recorded.
    acts = draws.chance(jnp.where(is_shown, 0.75, 0.05), len(values))
    sizes = signal.noise * jnp.where(is_shown, draws.size(0.6, 9, len(values)), draws.size(0.4, 3))
    sizes = acts * draws.sign(0.55, len(values)) * sizes.clip(max=0.8)
    effects = jax.vmap(delay)(effects, draws.size(1, 3 * signal.cycle, len(values)) * is_past)
    plain = jax.vmap(standardized)(values)
    slopes = sizes * (plain * effects).mean(axis=1) * draws.size(0.5, 1.8, len(values))
    slopes += signal.noise * draws.size(0.05, 0.7) * draws.normal(len(values))
    slopes *= is_shown / (values.std(axis=1) + 1e-3)
    return (is_shown[:, None] * values)[:count], sizes @ effects, slopes[:count]


def _upset(draws: Draws, clock: Clock, signal: _Signal) -> Path:
    chances = jnp.stack([0.12, jnp.where(clock.step > 7, 0.1, 0.35)])
    sizes = (signal.noise * draws.maybe(chances, 3, 40, 2)).clip(max=draws.size(0.3, 2))
    shock = draws.sign(0.4) * parts.shock(draws, clock, signal.cycle)
    return sizes[0] * shock + sizes[1] * parts.episodes(draws, clock)


def _measured(draws: Draws, clock: Clock, logs: Path, signal: _Signal) -> Path:
    """Returns the values of a quantity that multiplies, adds, has bounds, counts or accumulates."""
    # Nothing is set by the rows to come, which would give them away.
    logs -= logs.mean(where=clock.in_history)
    early = clock.in_history & (clock.time <= -clock.history * draws.between(0, 0.9))
    spread = logs.std(where=clock.in_history) + signal.noise / 4
    bounded = jnp.where(clock.is_fine, 5, 1.2)
    swing = logs / spread * draws.size(0.7, 2.5) + draws.between(-1.5, 1)
    rush = jnp.exp(
        (draws.sign() * logs / spread * draws.between(0.7, 2)).clip(max=8) - draws.between(1, 4)
    )
    values = draws.one_of(
        (10, jnp.exp(logs.clip(-8, 8))),
        (5, jnp.logaddexp(logs / spread + draws.size(0.5, 3) / spread + 2, 0)),
        (
            2.5,
            logs
            - logs.mean(where=early)
            + (logs.std(where=early) + signal.noise) * draws.between(-2, 3.5),
        ),
        (0.43 * bounded, (logs + spread * draws.between(-0.7, 1.5)).clip(0)),
        (0.45 * bounded, (0.5 + draws.between(0.49, 0.56) * jnp.tanh(swing / 2)).clip(0, 1)),
        (
            0.2 * bounded,
            0.1 + 1 / (1 + rush**2) + draws.size(0.005, 0.06) * draws.noise().clip(-1.6),
        ),
    )
    grain = (abs(values - delay(values, 1)).mean(where=clock.in_history) + 1e-9) * draws.size(
        0.05, 1.5
    )
    values = jnp.where(draws.chance(0.15), grain * jnp.round(values / grain), values)
    is_count = draws.chance(clock.counts)
    values = jnp.where(is_count, _counted(draws, clock, logs, signal.cycle), values)
    is_listed = draws.chance(jnp.where(is_count, 0.22, 0.04)) & (values >= 0).all(
        where=clock.in_history
    )
    values *= jnp.where(is_listed, _on_sale(draws, clock), 1)
    # A list price or a setting stays for long, and may never change at all.
    plateaus = draws.held(values, draws.events(draws.size(3, 40 * clock.history)))
    total = jnp.cumsum(abs(values) * (clock.time >= -clock.history))
    return draws.one_of(
        (95, values), (2.5, plateaus), (2.5, total + draws.maybe(0.5, 1, 1e3) * abs(values[0]))
    )


def _counted(draws: Draws, clock: Clock, logs: Path, cycle: jax.Array) -> Path:
    """Returns counts with that rate, down to demand that is mostly zero, lumpy, or dying out."""
    logs += draws.maybe(0.45, 0.2, 1.2) * draws.wander((cycle * draws.size(0.5, 8), 0))[0]
    logs += (
        draws.sign(0.3) * draws.maybe(0.25, 0.2, 2) * (0.5 + clock.time / clock.history).clip(max=2)
    )
    dispersion = draws.maybe(0.6, 0.02, 2.5) / 9
    rate = draws.size(0.05, draws.one_of((3, 3), (3, 100))) * jnp.exp(logs.clip(-8, 5))
    # The cube of a normal value is nearly a gamma one.
    rate *= (1 - dispersion + jnp.sqrt(dispersion) * draws.normal(draws.rows)).clip(0) ** 3
    uniform, term, below, few = draws.uniform(draws.rows), jnp.exp(-rate), 0 * rate, 0 * rate
    for count in range(1, 11):
        below += term
        few, term = few + (uniform > below), term * rate / count
    many = (jnp.sqrt(rate) + draws.normal(draws.rows) / 2) ** 2 - 0.25
    lumps = jnp.ceil(
        draws.size(0.5, 10) * jnp.exp(draws.between(0, 0.8) * draws.normal(draws.rows))
    )
    return jnp.where(rate < 3, few, many.round().clip(0)) * jnp.where(draws.chance(0.2), lumps, 1)


def _on_sale(draws: Draws, clock: Clock) -> Path:
    """Returns 0 before a launch, after an end or while stocks are out, and else up to 1."""
    in_stock = draws.regimes(clock.history * draws.size(0.05, 1.2) + 1) > draws.between(-1.3, -0.2)
    since = draws.sign(0.62) * (clock.time + jnp.round(clock.history * draws.between(-0.2, 0.9)))
    return draws.one_of(
        (0.35, in_stock), (0.65, (since / (1 + draws.maybe(0.15, 0.3, 5))).clip(0, 1))
    )


def _recorded(draws: Draws, clock: Clock, values: Path) -> tuple[Path, Path]:
    """Returns the values with the faults of their history, and marks those that were observed."""
    length = draws.size(1, clock.history / 10 + 2)
    outage = faded(draws.events(length * draws.size(4, 30)) * 1.0, length) > 0.37
    is_missing = draws.chance(draws.maybe(0.08, 0.01, 0.5), draws.rows) | (
        outage & draws.chance(0.07)
    )
    # A sensor sticks or fails, a digit slips, or the last period is not over.
    values = jnp.where(draws.chance(0.03), draws.held(values, ~outage), values)
    is_wrong = draws.events(draws.size(40, 600)) & draws.chance(0.03)
    values *= jnp.where(is_wrong, draws.one_of((2, 0), (1, 10), (1, draws.size(30, 1e4))), 1)
    is_last = (clock.time < 0) & (clock.time >= -draws.one_of((3, 1), (1, 2))) & draws.chance(0.02)
    values *= jnp.where(is_last, draws.one_of((1, 0), (2, draws.uniform())), 1)
    return values, (clock.time >= -clock.history) & (~is_missing | (clock.time == -clock.history))


def _peers(draws: Draws, clock: Clock, signal: _Signal, events: Path, special: SpecialDays) -> Path:
    """Returns what `Inputs.peers` would hold if the series were one of a panel."""
    shares = draws.maybe(0.8, 0.35, 1.6) * draws.size(0.7, 1.4, 2)
    size = jnp.sqrt((signal.seasonal**2).mean()) + signal.noise / 2
    logs = shares[0] * signal.seasonal + shares[1] * (events + jnp.log1p(-0.97 * special.closed))
    logs += draws.maybe(0.6, 0.2, 2) * delay(events, draws.between(1, 50))  # They have others too.
    logs += size * draws.size(0.1, 1.3) * standardized(signal.other)
    logs += draws.between(0, 0.7) * signal.level + draws.maybe(0.6, 0.1, 0.6) * signal.rest
    logs += signal.noise * draws.size(0.1, 0.7) * draws.noise()
    history = clock.history + draws.maybe(jnp.where(clock.history < 40, 0.85, 0.3), 20, 2000)
    values = jnp.exp((logs - logs.mean(where=clock.in_history)).clip(-8, 8))
    return jnp.where(clock.time >= -history, values, jnp.nan)
