"""Sums one series up in all that the network weighs. Nothing here has weights."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from autoformer_jax.models.zero_shot.bounds import Bounds
from autoformer_jax.models.zero_shot.evidence import SCORED_ROWS, Evidence, evidence_of
from autoformer_jax.models.zero_shot.features import series_features, step_features
from autoformer_jax.models.zero_shot.regression import (
    FIT_FEATURES,
    REGRESSIONS,
    Effects,
    effects_of,
    rows_read,
)
from autoformer_jax.models.zero_shot.routine import Routine, routine_of
from autoformer_jax.models.zero_shot.scale import Scale, Series
from autoformer_jax.models.zero_shot.seasons import (
    PROFILES,
    Curves,
    Period,
    calendar_periods,
    find_period,
    profiles,
)
from autoformer_jax.models.zero_shot.window import Window
from autoformer_jax.ops.cycles import CYCLES_IN_DAYS, delay
from autoformer_jax.ops.dates import DAYS_IN_YEAR
from autoformer_jax.ops.normalization import centre_and_spread

# Curves that come from the calendar, the covariates and the peers, in the order of `_bases`.
_ROUTINES = ("time", "kind of day", "weekday", "kind of day, smoothed", "weekday, smoothed")
_BASES = ("flat", *_ROUTINES, "slow effect", "quick effect", "product", "peers' product")


class _Stage(NamedTuple):
    """Lays a period's profiles on a base, or else on the longest one of two stages before."""

    base: str | None
    period: int
    profiles: tuple[str, ...]
    needs_covariates: bool = False


def _on_effect(base: str) -> list[str | _Stage]:
    singles = [_Stage(base, period, ("4", "32"), True) for period in (0, 1)]
    return [base, *singles, *(_Stage(None, period, ("4",), True) for period in (1, 0))]


# The candidates, in order: a base by itself, or a stage's profiles. The first two stages are made
# as their periods are found. Stored weights know the candidates by their positions.
_PLAN: list[str | _Stage] = [
    "flat",
    *(_Stage("flat", period, PROFILES) for period in (0, 1)),
    *(_Stage(None, period, ("1", "4", "32", "smoothed")) for period in (1, 0)),
    *_on_effect("slow effect"),
    *_on_effect("quick effect"),
    *_ROUTINES,
    _Stage("weekday", 0, ("4", "smoothed")),
    "product",
    _Stage("product", 0, ("4", "32")),
    "peers' product",
    _Stage("peers' product", 0, ("32",)),
]
_STAGES = [x for x in _PLAN if isinstance(x, _Stage)]
_LONGEST = PROFILES.index("32")


def _layout() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each candidate's place among the bases and profiles, its base, and its periods."""
    rows, bases = list[tuple[float, ...]](), list[int]()
    for part in _PLAN:
        if isinstance(part, str):
            rows.append((_BASES.index(part), _BASES.index(part), 0, 0))
            continue
        bases.append(_BASES.index(part.base) if part.base else bases[-2])
        shares = (1 - part.period, part.period) if part.base else (0.5, 0.5)
        first = len(_BASES) + (len(bases) - 1) * len(PROFILES)
        rows += [(first + PROFILES.index(name), bases[-1], *shares) for name in part.profiles]
    table = np.array(rows)
    return table[:, 0].astype(int), table[:, 1].astype(int), table[:, 2:]


# The last is the share that the first period and the second have in each candidate.
_PLACES, _BASE_OF_CANDIDATE, PERIOD_OF_CANDIDATE = _layout()
CANDIDATES = len(_PLACES)
# Those that rest on the routine of the series itself.
BY_CALENDAR = np.isin(np.array(_BASES)[_BASE_OF_CANDIDATE], _ROUTINES).nonzero()[0]
# The candidate that rests on most of the history.
ROUTINE = _PLACES.tolist().index(_BASES.index("weekday"))
# What another curve leaves of a series has no zero, and its proportional profile is not used.
_NO_ZERO = 0.0
# A curve that multiplies does so to the mean level of a period, or of at least so many rows.
_LEAST_LEVEL_ROWS = 8
# Rows of more days than this have no routine.
_YEARLY = 200


class Candidates(NamedTuple):
    """The candidates' curves, and how they did on the history.

    Attributes:
        past: ``[candidates, rows]``, over the last `SCORED_ROWS` or fewer.
        future: ``[candidates, steps]``.
        is_usable: False for one whose period, dates, peers or covariates the series lacks.
        evidence: What the history says of each.
        fit: The features of the regression that each rests on, or zeros.
    """

    past: jax.Array
    future: jax.Array
    is_usable: jax.Array
    evidence: Evidence
    fit: jax.Array


class SeriesSummary(NamedTuple):
    """What the network gets of one series.

    Attributes:
        series: Its recent rows.
        periods: The two that were found, each field with an axis for them.
        candidates: For its seasonal part.
        features: `SERIES_FEATURES` numbers on the whole series.
        steps: The steps to forecast, counted from 0 after its last observed value.
        step_features: ``[steps, STEP_FEATURES]``.
        beside: ``[2, rows]``: 1 on a day off, and its peers' changes as shares of their level.
        is_off: ``[steps]``, 1 on a day off.
    """

    series: Series
    periods: Period
    candidates: Candidates
    features: jax.Array
    steps: jax.Array
    step_features: jax.Array
    beside: jax.Array
    is_off: jax.Array


def summarise(
    window: Window,
    trust: jax.Array,
    bounds: Bounds,
    steps: jax.Array,
    *,
    rows: int,
    lags: tuple[int, ...],
    regresses: jax.Array,
    breadth: jax.Array,
) -> SeriesSummary:
    """Finds a series' periods one after the other, and makes and measures its candidates.

    Args:
        window: The series.
        trust: As in `routine_of`.
        bounds: Those of its recent rows.
        steps: The steps to forecast, counted from 0.
        rows: The last rows that are read by lag. The routine rests on all.
        lags: The only periods to choose among. Empty: any.
        regresses: Whether the work on covariates is needed. Under ``vmap``, give one for all.
        breadth: As in `effects_of`.
    """
    chex.assert_rank([window.step, steps, regresses], [0, 1, 0])
    recent = window.last(rows)
    length = len(recent.values)
    read = rows_read(len(window.values), length, horizon=0)
    # Recent rows of a minute may hold only a weekend, so the scale is that of a week or more.
    age = (len(window.values) - read).astype(window.step.dtype)
    is_near = (age <= length) | ((window.step > 0) & (age * window.step <= CYCLES_IN_DAYS["week"]))
    scale = Scale.of(window.values[read], window.observed[read] & (read >= 0) & is_near)
    series = Series.of(recent.values, recent.observed, scale)
    standard = jnp.where(window.observed, series.scale.apply(window.values), 0)
    ahead = length + steps
    x, weights, zero = series.values, series.weights, series.scale.zero
    steps = (steps + recent.shifts[ahead]).clip(0) + series.stale
    calendar = calendar_periods(window.step)
    allowed = np.isin(np.arange(length), lags) if lags else np.ones(length, bool)

    def next_period(state: Any, _: None) -> Any:
        rest, other = state
        period = find_period(rest, weights, calendar, allowed, other)
        own = profiles(x, weights, period, steps, zero)
        rest = (x - own.past[_LONGEST]) * weights
        return (rest, period.steps), (period, own, rest)

    _, (periods, own, rests) = jax.lax.scan(next_period, (x, jnp.zeros_like(zero)), length=2)
    routine = routine_of(window, standard, trust, periods.steps[0], read)
    effects = _effects(window, standard, length, routine, periods, regresses, breadth)
    routine = routine.at(slice(len(read) - length, None))
    bases, fit = _bases(recent, series, routine, effects, periods.steps[0], ahead)

    def next_stage(longest: Curves, stage: Any) -> tuple[Curves, Curves]:
        """``longest`` has the longest profile of the two stages before."""
        base, period, is_needed = stage
        under = jax.tree.map(lambda x: x[base][None], Curves.joined(bases, longest))

        def laid() -> Curves:
            chosen = jax.tree.map(lambda x: x[period], periods)
            found: Curves = profiles(x - under.past[0], weights, chosen, steps, _NO_ZERO)
            return found.plus(under)

        nothing = jax.tree.map(lambda x: jnp.zeros_like(x[0]), own)
        found = jax.lax.cond(is_needed, laid, lambda: nothing)
        return Curves.joined(longest.take(1), found.take(_LONGEST)), found

    later = _STAGES[2:]
    stages = (
        np.array([_BASES.index(x.base) if x.base else len(_BASES) for x in later], np.int32),
        np.array([x.period for x in later], np.int32),
        regresses | np.array([not x.needs_covariates for x in later]),
    )
    _, layered = jax.lax.scan(next_stage, jax.tree.map(lambda x: x[:, _LONGEST], own), stages)
    every = (Curves(*(jax.lax.collapse(x, 0, 2) for x in each)) for each in (own, layered))
    curves = Curves.joined(bases, *every).take(*_PLACES)
    known = weights * own.tested[0, 0]
    both, seen = recent.with_peers()
    changes = (both[1] - delay(both[1], 1)) / (both[1] + delay(both[1], 1)).clip(1e-9)
    beside = jnp.stack([routine.is_off[:length], changes * seen[1] * delay(seen[1], 1)])
    return SeriesSummary(
        series=series,
        periods=periods,
        candidates=Candidates(
            past=curves.past[:, -SCORED_ROWS:],
            future=curves.future,
            is_usable=curves.is_usable,
            evidence=evidence_of(x, weights, curves, periods.steps[0]),
            fit=fit[_BASE_OF_CANDIDATE],
        ),
        features=series_features(series, periods, window, routine, bounds),
        steps=steps,
        step_features=step_features(
            series, periods, steps, rests[0], known, effects.lead, routine.at(ahead)
        ),
        beside=delay(beside, series.stale)[:, -SCORED_ROWS:],
        is_off=routine.is_off[ahead],
    )


def _effects(
    window: Window,
    standard: jax.Array,
    recent: int,
    routine: Routine,
    periods: Period,
    regresses: jax.Array,
    breadth: jax.Array,
) -> Effects:
    """Returns the covariates' effects: on the standard scale, and last on the logarithm."""
    covariates, read = window.covariates, rows_read(len(standard), recent, horizon=0)
    x, last = standard[read], window.last(recent)
    nothing = Effects(
        curves=jnp.zeros_like(x, shape=(REGRESSIONS, len(last.days))),
        features=jnp.zeros_like(x, shape=(REGRESSIONS, FIT_FEATURES)),
        lead=jnp.zeros_like(x, shape=()),
    )

    def regress() -> Effects:
        logs = routine.logarithm.apply(window.values[read])
        centre, spread = centre_and_spread(logs[-recent:], last.observed, power=1)
        logs = (
            (logs - centre - routine.logs[0, : len(x)])
            / spread.clip(1e-6)
            * window.observed[read].astype(x.dtype)
        )
        year = jnp.where(window.step > 0, DAYS_IN_YEAR / window.step.clip(1e-9), 1)
        cycles = jnp.append(periods.steps, year)
        found = effects_of(
            x, logs, window.observed, covariates, recent, cycles, routine.is_off, breadth
        )
        found = found._replace(curves=found.curves.at[-1].multiply(spread))
        return Effects(*(jnp.where(last.covariates.vary(last.observed), x, 0) for x in found))

    if not len(covariates.past) + len(covariates.future):
        return nothing
    return Effects(*jax.lax.cond(regresses, regress, lambda: nothing))


def _bases(
    window: Window,
    series: Series,
    routine: Routine,
    effects: Effects,
    period: jax.Array,
    ahead: jax.Array,
) -> tuple[Curves, jax.Array]:
    """Returns the `_BASES` for the history and these rows ``ahead``, and each one's ``fit``."""
    length, weights, logarithm = len(window.values), series.weights, routine.logarithm
    logs = routine.logs + jnp.stack([effects.curves[-1], window.peers[:, 1]])
    curves = jnp.concatenate([0 * logs[:1], routine.curves, effects.curves[:-1], logs])
    past, future = delay(curves[:, :length], series.stale), curves[:, ahead]

    # The last two are added to the logarithm of the level that the rows before each one had.
    rest = delay(logarithm.apply(window.values), series.stale)[None] - past[-2:]
    running = jnp.cumsum(jnp.concatenate([rest * weights[None], weights[None]]), axis=1)
    sums = running - delay(running, period.clip(_LEAST_LEVEL_ROWS))
    levels = sums[:2] / sums[2:].clip(1)
    before = jnp.where(delay(sums[2:], 1) > 0.5, delay(levels, 1), levels)

    def multiplied(curves: jax.Array, level: jax.Array) -> jax.Array:
        new, usual = (series.scale.apply(logarithm.undo(x)) for x in (level + curves[-2:], level))
        return jnp.concatenate([curves[:-2], new - usual])

    has_routine, vary = window.step < _YEARLY, window.covariates.vary(window.observed)
    has_peers = jnp.isfinite(window.peers[:, 0]).any() | (window.peers[:, 1] != 0).any()
    usable: list[Any] = [
        True,
        *[has_routine] * len(_ROUTINES),
        vary,
        vary,
        has_routine | vary,
        has_peers,
    ]
    bases = Curves.known(multiplied(past, before), multiplied(future, levels[:, -1:]))
    fit = jnp.pad(effects.features, [(1 + len(_ROUTINES), 1), (0, 0)])
    return bases._replace(is_usable=jnp.stack(usable)), fit
