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
    without_season,
)
from autoformer_jax.models.zero_shot.window import Window
from autoformer_jax.ops.cycles import CYCLES_IN_DAYS, delay, running_sum
from autoformer_jax.ops.dates import DAYS_IN_YEAR
from autoformer_jax.ops.keys import looked_up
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


# The candidates, in order: a base by itself, or a stage's profiles. Stored weights know the
# candidates by their positions.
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
        breadth: As in `effects_of`.
    """
    chex.assert_rank([window.step, steps], [0, 1])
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
        rest, known = without_season(x, weights, period.steps)
        return (rest, period.steps), (period, rest, known)

    _, (periods, rests, known) = jax.lax.scan(next_period, (x, jnp.zeros_like(zero)), length=2)
    vary = recent.covariates.vary(recent.observed)
    routine = routine_of(window, standard, trust, periods.steps[0], read)
    effects = _effects(window, standard, length, routine, periods, vary, breadth)
    routine = routine.at(slice(len(read) - length, None))
    bases, fit = _bases(recent, series, routine, effects, periods.steps[0], ahead, vary)
    curves = _candidates(series, bases, periods, steps, vary)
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
            series, periods, steps, rests[0], known[0], effects.lead, routine.at(ahead)
        ),
        beside=delay(beside, series.stale)[:, -SCORED_ROWS:],
        is_off=routine.is_off[ahead],
    )


def _candidates(
    series: Series, bases: Curves, periods: Period, steps: jax.Array, vary: jax.Array
) -> Curves:
    """Lays the profiles of each of the `_STAGES` on its base. All stages share one loop's body."""

    def next_stage(table: Curves, stage: Any) -> tuple[Curves, tuple[Any, Any]]:
        """The table has the bases, and then the longest profile of each stage."""
        place, base, period, is_needed = stage
        under, chosen = (
            jax.tree.map(lambda x: looked_up(x, base[None]), table),
            jax.tree.map(lambda x: looked_up(x, period), periods),
        )

        def laid() -> Curves:
            zero = jnp.where(base == _BASES.index("flat"), series.scale.zero, _NO_ZERO)
            rest = series.values - under.past[0]
            return profiles(rest, series.weights, chosen, steps, zero).plus(under)

        nothing = jax.tree.map(jnp.zeros_like, under)
        past, future = (x.repeat(len(PROFILES), axis=0) for x in (nothing.past, nothing.future))
        found = jax.lax.cond(is_needed, laid, lambda: nothing._replace(past=past, future=future))
        longest = found._replace(past=found.past[_LONGEST], future=found.future[_LONGEST])
        table = Curves(
            *(
                jax.lax.dynamic_update_index_in_dim(x, row, place, 0, allow_negative_indices=False)
                for x, row in zip(table, longest, strict=True)
            )
        )
        return table, (found.past, found.future)

    places = len(_BASES) + np.arange(len(_STAGES), dtype=np.int32)
    under = [
        _BASES.index(x.base) if x.base else at - 2 for x, at in zip(_STAGES, places, strict=True)
    ]
    stages = (
        places,
        np.array(under, np.int32),
        np.array([x.period for x in _STAGES], np.int32),
        vary | np.array([not x.needs_covariates for x in _STAGES]),
    )
    table = Curves(*(jnp.pad(x, [(0, len(_STAGES))] + [(0, 0)] * (x.ndim - 1)) for x in bases))
    table, laid = jax.lax.scan(next_stage, table, stages)
    past, future = (
        looked_up(jnp.concatenate([base, jax.lax.collapse(x, 0, 2)]), _PLACES)
        for base, x in zip((bases.past, bases.future), laid, strict=True)
    )
    rows = np.concatenate([np.arange(len(_BASES)), places.repeat(len(PROFILES))])[_PLACES]
    return Curves(past, looked_up(table.tested, rows), future, looked_up(table.is_usable, rows))


def _effects(
    window: Window,
    standard: jax.Array,
    recent: int,
    routine: Routine,
    periods: Period,
    vary: jax.Array,
    breadth: jax.Array,
) -> Effects:
    """Returns the covariates' effects if any ``vary``. The last is on the logarithm."""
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
        is_log = np.arange(REGRESSIONS)[:, None] == REGRESSIONS - 1
        return found._replace(curves=found.curves * jnp.where(is_log, spread[None], 1))

    if not len(covariates.past) + len(covariates.future):
        return nothing
    return Effects(*jax.lax.cond(vary, regress, lambda: nothing))


def _bases(
    window: Window,
    series: Series,
    routine: Routine,
    effects: Effects,
    period: jax.Array,
    ahead: jax.Array,
    vary: jax.Array,
) -> tuple[Curves, jax.Array]:
    """Returns the `_BASES` for the history and these rows ``ahead``, and each one's ``fit``."""
    length, weights, logarithm = len(window.values), series.weights, routine.logarithm
    logs = routine.logs + jnp.stack([effects.curves[-1], window.peers[:, 1]])
    curves = jnp.concatenate([0 * logs[:1], routine.curves, effects.curves[:-1], logs])
    past, future = delay(curves[:, :length], series.stale), looked_up(curves, ahead, axis=1)

    # The last two are added to the logarithm of the level that the rows before each one had.
    rest = delay(logarithm.apply(window.values), series.stale)[None] - past[-2:]
    running = running_sum(jnp.concatenate([rest * weights[None], weights[None]]))
    sums = running - delay(running, period.clip(_LEAST_LEVEL_ROWS))
    levels = sums[:2] / sums[2:].clip(1)
    before = jnp.where(delay(sums[2:], 1) > 0.5, delay(levels, 1), levels)

    curves = jnp.concatenate([past, future], axis=1)
    level = jnp.concatenate([before, levels[:, -1:].repeat(len(ahead), axis=1)], axis=1)
    new, usual = series.scale.apply(logarithm.undo(jnp.stack([level + curves[-2:], level])))
    curves = jnp.concatenate([curves[:-2], new - usual])

    has_routine = window.step < _YEARLY
    has_peers = jnp.isfinite(window.peers[:, 0]).any() | (window.peers[:, 1] != 0).any()
    usable: list[Any] = [
        True,
        *[has_routine] * len(_ROUTINES),
        vary,
        vary,
        has_routine | vary,
        has_peers,
    ]
    bases = Curves.known(curves[:, :length], curves[:, length:])
    fit = jnp.pad(effects.features, [(1 + len(_ROUTINES), 1), (0, 0)])
    return bases._replace(is_usable=jnp.stack(usable)), fit
