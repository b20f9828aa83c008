"""Puts a synthetic series together: its clock, its parts, how it is measured, and its gaps."""

import math
from typing import NamedTuple

import numpy as np

from autoformer_jax.data.generator.parts import (
    Draws,
    Path,
    disturbances,
    driver,
    economic_level,
    faded,
    physical_level,
    repeated,
    season,
    shape,
    working_week,
)

_YEAR = 365.25


class _Clock(NamedTuple):
    """A kind of series.

    Attributes:
        step: The days from one row to the next.
        share: How often it is drawn, beside the others.
        rows: The least and the most rows. A history has a quarter to two thirds of them.
        counts: The probability that it counts things.
        bounded: The probability that, if not, it often touches a bound.
    """

    step: float
    share: float
    rows: tuple[int, int]
    counts: float
    bounded: float = 0.07


_CLOCKS = (
    _Clock(_YEAR, 3, (30, 180), 0.02),
    _Clock(_YEAR / 4, 9, (50, 450), 0.03),
    _Clock(_YEAR / 12, 22, (70, 900), 0.25),
    _Clock(7, 11, (120, 2159), 0.25),
    _Clock(1, 11, (200, 3500), 0.3),
    _Clock(1.4, 2, (200, 3500), 0.1),
    _Clock(1 / 24, 26, (1000, 3500), 0.1, 0.22),
    _Clock(1 / 48, 3, (1200, 3500), 0.1, 0.22),
    _Clock(1 / 96, 2, (1500, 3500), 0.1, 0.22),
    _Clock(0, 13, (150, 2500), 0.1),  # Any periods, and no dates.
)


class Synthetic(NamedTuple):
    """One series.

    Attributes:
        values: ``[rows, columns]``: the target, its past covariates, then its future ones. A gap is
            NaN, and so is all of a covariate that this series lacks.
        step: The days from one row to the next, or 0 if it has no dates.
    """

    values: Path
    step: float


def synthetic_series(random: np.random.Generator, *, past: int = 0, future: int = 0) -> Synthetic:
    """Draws one series, with room for so many past and future covariates."""
    draws = Draws(random)
    clock = draws.one_of(_CLOCKS, [clock.share for clock in _CLOCKS])
    rows = draws.rows = round(draws.size(*((3, 60) if draws.chance(0.04) else clock.rows)))
    time = np.arange(rows) + float(random.integers(10_000))
    if draws.chance(0.03):
        logs, cycle, noise = _regular(draws, time)
    elif draws.chance(0.06 if 0 <= clock.step <= 7 else 0.02):
        logs, cycle, noise = _random_walk(draws)
    elif not clock.step:
        logs, cycle, noise = _any_periods(draws, time)
    elif clock.step < 1:
        logs, cycle, noise = _within_days(draws, round(1 / clock.step), time)
    else:
        logs, cycle, noise = _over_years(draws, clock.step, time)

    values = np.full((rows, 1 + past + future), np.nan)
    has_covariates = draws.chance(0.42 if 0 < clock.step < 1 else 0.2)
    for column in range(1, 1 + past + future):
        is_past = column <= past
        if has_covariates and draws.chance(0.2 if is_past else 0.8):
            values[:, column], effect = driver(draws, cycle, time)
            lead = min(round(draws.size(1, 3 * cycle)), rows - 1) if is_past else 0
            if draws.chance(0.72):
                size = draws.sign() * min(noise * draws.size(0.6, 9), 0.8)
                logs[lead:] += size * effect[: rows - lead]
    if draws.chance(0.12):  # Something drives it that is not recorded.
        size = draws.sign(0.7) * min(noise * draws.size(0.4, 3), 0.5)
        logs += size * driver(draws, cycle, time)[1]
    is_count = draws.chance(clock.counts)
    target = _counted(draws, logs, cycle) if is_count else _measured(draws, logs, clock.bounded)
    if target.min() >= 0 and draws.chance(0.25 if is_count else 0.05):
        target *= _on_sale(draws)
    values[:, 0] = _with_gaps(draws, target)
    if not clock.step and draws.chance(0.25):  # Its calendar says nothing of its periods.
        return Synthetic(values, draws.one_of((1 / 24, 1, 7), (2, 2, 1)))
    return Synthetic(values, clock.step if draws.chance(0.9) else 0)


def _over_years(draws: Draws, step: float, time: Path) -> tuple[Path, float, float]:
    """Returns the logarithm of a daily to yearly series, its cycle, and its unforeseen size."""
    year = _YEAR / step
    noise = draws.size(0.003, 0.3) if draws.chance(0.5) else draws.size(0.03, 0.3)
    year = round(year) if step > 7 else year
    logs = economic_level(draws, year * (draws.size(0.15, 1) if step <= 7 else 1))
    logs += disturbances(draws, noise)
    if step <= 7 and draws.chance(0.5):
        logs += (
            noise * draws.size(0.5, 4) * draws.wander(draws.size(1, 20), smooth=draws.size(0.1, 3))
        )
    if year > 1 and draws.chance(0.7):
        size = min(noise * draws.size(0.4, 12), draws.between(0.2, 0.7))
        change = min(noise / size * draws.size(0.1, 1.2), 0.25)
        logs += size * season(draws, year if draws.chance(0.6) else round(year), time, change)
    if step <= 7 and draws.chance(0.12):
        logs += noise * draws.size(0.3, 3) * season(draws, year / 12, time, 0.05)
    week = round(7 / step)
    if week > 1 and draws.chance(0.7):
        size = min(noise * draws.size(0.5, 10), 0.7)
        if week == 7 and draws.chance(0.5):
            logs += 2 * size * draws.sign(0.3) * working_week(draws, 1, time, np.zeros(len(time)))
        else:
            logs += size * season(draws, week, time, draws.size(0.01, 0.15))
    return logs, week if week > 1 else max(year, 3), noise + 0.01


def _within_days(draws: Draws, day: int, time: Path) -> tuple[Path, float, float]:
    """Does the same for a series with so many rows in a day."""
    size = draws.size(0.05, 0.8)
    unrest = draws.size(0.01, 2) if draws.chance(0.5) else draws.size(0.1, 1)
    daily = season(draws, day, time, min(unrest * draws.size(0.1, 0.8), 0.3))
    if draws.chance(0.55):
        daily = working_week(draws, day, time, daily)
    if draws.chance(0.16):
        daily, unrest = daily * draws.size(0.01, 0.3), 1.0
    rest = physical_level(draws, day) + disturbances(draws, draws.size(0.03, 0.7))
    if draws.chance(0.5):  # Some hours are more restless than others.
        busy = daily.clip(-2, 2) if draws.chance(0.6) else repeated(shape(draws, day), day, time)
        rest *= np.exp(draws.between(-0.1, 0.5) * busy.clip(-2, 2))
    size /= max(unrest, 1)
    return size * (daily + unrest * rest), day, size * max(unrest, 0.15) * 0.7


def _any_periods(draws: Draws, time: Path) -> tuple[Path, float, float]:
    """Does the same for a series with up to three periods of any length, whole or not."""
    noise, logs, cycle = draws.size(0.01, 0.2), np.zeros(draws.rows), 10.0
    for _ in range(draws.one_of((0, 1, 2, 3), (1, 6, 2.5, 0.5))):
        cycle = draws.size(2.5, max(draws.rows / 8, 4)) if draws.chance(0.5) else draws.size(8, 70)
        cycle = round(cycle) if draws.chance(0.6) else cycle
        change = draws.size(0.003, 0.2) if draws.chance(0.6) else 0
        logs += min(noise * draws.size(0.7, 30), 0.6) * season(draws, cycle, time, change)
    level = draws.one_of(("flat", "economic", "physical", "swings"), (3, 3, 3, 0.7))
    if level == "economic":
        logs += economic_level(draws, draws.size(8, 200))
    elif level == "physical":
        logs += noise * draws.size(0.3, 5) * physical_level(draws, cycle)
    elif level == "swings":
        logs += noise * draws.size(1, 10) * draws.swings(draws.size(5, 100), draws.size(0.5, 5))
    return logs + disturbances(draws, noise), cycle, noise


def _regular(draws: Draws, time: Path) -> tuple[Path, float, float]:
    """Does the same for a line and a cycle that never change, with little noise or none."""
    cycle, noise = round(draws.size(2, max(draws.rows / 8, 3))), draws.size(1e-5, 0.02)
    logs = noise * draws.noise()
    if draws.chance(0.7):
        logs += draws.sign(0.7) * draws.size(0.1, 2) * np.linspace(0, 1, draws.rows)
    if draws.chance(0.6):
        logs += draws.size(0.02, 0.5) * repeated(shape(draws, cycle), cycle, time)
    return logs, cycle, noise


def _random_walk(draws: Draws) -> tuple[Path, float, float]:
    """Does the same for a price on a market, whose past says nothing of where it goes."""
    size, shocks = draws.size(0.05, 1) / math.sqrt(draws.rows), draws.noise()
    if draws.chance(0.5):
        shocks *= np.exp(draws.between(0.15, 0.6) * draws.wander(draws.size(10, 200)))
    return size * shocks.cumsum(), 10, 3 * size


def _measured(draws: Draws, logs: Path, bounded: float) -> Path:
    """Returns the values of a quantity that multiplies, adds, has a floor, or has two bounds."""
    logs = logs - logs[: len(logs) // 2 + 1].mean()
    kind = draws.one_of(("product", "sum", "signed"), (10, 5, 2.5))
    if draws.chance(bounded):
        kind = draws.one_of(("floor", "bounds"), (1, 1.3))
    spread = math.sqrt(logs @ logs / len(logs)) + 1e-9
    if kind == "product":
        values = np.exp(logs.clip(-8, 8))
    elif kind == "sum":
        values = logs - min(logs.min() - 0.1 * spread, -draws.size(0.5, 3))
    elif kind == "signed":
        # Its zero is set by its first rows, as one set by later rows would give them away.
        early = logs[: len(logs) // 4 + 1]
        values = logs - early.mean() + early.std() * draws.between(-2, 3)
    elif kind == "floor":
        values = (logs + spread * draws.between(-0.7, 1.5)).clip(0)
    else:
        swing = logs / spread * draws.size(0.7, 2.5) + draws.between(-1.5, 1)
        values = (0.5 + draws.between(0.5, 0.56) * np.tanh(swing / 2)).clip(0, 1)
    if draws.chance(0.15):
        grain = (abs(np.diff(values)).mean() + 1e-9) * draws.size(0.05, 1.5)
        values = grain * np.round(values / grain)
    return values


def _counted(draws: Draws, logs: Path, cycle: float) -> Path:
    """Returns counts with that rate, down to demand that is mostly zero, lumpy, or dying out."""
    logs = logs - logs[: len(logs) // 2 + 1].mean()
    if draws.chance(0.5):
        logs = logs + draws.size(0.2, 1.2) * draws.wander(cycle * draws.size(0.5, 8))
    if draws.chance(0.3):
        logs = logs + draws.sign(0.3) * draws.size(0.5, 5) * np.linspace(-0.3, 0.7, len(logs))
    rate = draws.size(0.08, 3 if draws.chance(0.6) else 60) * np.exp(logs.clip(-8, 5))
    if draws.chance(0.6):
        steadiness = draws.size(0.4, 10)
        rate *= draws.random.gamma(steadiness, 1 / steadiness, len(logs))
    counts = draws.random.poisson(rate).astype(float)
    if draws.chance(0.2):
        counts *= np.ceil(draws.size(0.5, 10) * np.exp(draws.between(0, 0.8) * draws.noise()))
    return counts


def _on_sale(draws: Draws) -> Path:
    """Returns 0 before a launch, after an end or while stocks are out, and else up to 1."""
    if draws.chance(0.35):
        lasting = draws.regimes(draws.rows * draws.size(0.03, 0.5))
        return (lasting > draws.between(-1.3, -0.2)).astype(float)
    since = draws.sign(0.65) * (
        np.arange(draws.rows) - round(draws.rows * draws.between(0.05, 0.5))
    )
    return (since / (draws.size(1, 6) if draws.chance(0.15) else 1)).clip(0, 1)


def _with_gaps(draws: Draws, values: Path) -> Path:
    if draws.chance(0.08):
        values[draws.random.random(len(values)) < draws.size(0.01, 0.5)] = np.nan
    if draws.chance(0.08):
        length = draws.size(1, len(values) / 20 + 2)
        values[faded(draws.events(length * draws.size(4, 30)), length) > 0.37] = np.nan
    if draws.chance(0.03):  # A sensor fails, or a digit slips.
        wrong = draws.events(draws.size(40, 600)) > 0
        values[wrong] *= draws.one_of((0, 10, draws.size(30, 1e4)), (2, 1, 2))
    return values
