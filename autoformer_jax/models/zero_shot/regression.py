"""Learns what covariates do to a series, by ridge regression within its own history."""

import math
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autoformer_jax.models.zero_shot.evidence import fading
from autoformer_jax.models.zero_shot.scale import ROUNDING
from autoformer_jax.ops.autocorrelation import correlate
from autoformer_jax.ops.cycles import delay, running_sum
from autoformer_jax.ops.normalization import LIMIT, centre_and_spread
from autoformer_jax.ops.ridge import ridge

# So many future covariates, those that look the most useful, may act in a nonlinear way.
_MOST_NONLINEAR = 4
# Their effects may change slope at these deviations from their means.
_KNEES = (-1.2, -0.4, 0.4, 1.2)
# The mean size of a standardized covariate, which is taken from its size to centre that.
USUAL_SIZE = 0.8
# A covariate may leave the range of its history by this share of it.
_BEYOND_RANGE = 0.25
# The windows of the moving averages of each future covariate. The longer two are nonlinear too.
_SMOOTHING = (4, 12, 48)
# The count of waves along random mixtures of the covariates, and their turns for each deviation.
_RANDOM_FEATURES, _TURNS = 32, 0.14
# The harmonics of the first period that an effect may vary with, and those of the two seasons.
_EFFECT_HARMONICS, _SEASON_HARMONICS = 2, (4, 5)
# With older rows, the first season has so many, and its shape changes with so many of the second
# season's, and of the year's.
_FINE_HARMONICS, _SHAPING_HARMONICS = 8, (3, 1)
# The prior variance of each kind of coefficient, in each of the three regressions.
_PRIORS = {
    "linear": (0.3, 0.2, 0.3),
    "smoothed": (0.018, 0.01, 0.01),
    "knees": (0.07, 0.04, 0.04),
    "cyclic": (0.008, 0.005, 0.004),
    "products": (0.005, 0.0, 0.003),
    "random": (0.009, 0.006, 0.006),
    "leading": (0.0, 0.2, 0.0),
    "level": (10.0, 10.0, 10.0),
    "knots": (0.1, 0.1, 0.1),
    "first season": (0.2, 0.2, 0.2),
    "second season": (0.1, 0.1, 0.02),
    "shape": (0.009, 0.009, 0.002),
}
# The noise's variance before it has been measured, and the least that it is taken to be.
_FIRST_NOISE, _LEAST_NOISE = 0.1, 1e-4
# A past covariate's lead is found on changes, which subtract this share of the row before.
_DIFFERENCING = 0.9
# The level may change its slope at these ages, so that its drift is not put down to a covariate.
_KNOTS = (24, 96, 320, 1024)
# Each regression subtracts this share of the row before, and the root of a row's weight fades over
# so many rows. The first suits slow effects, and the second a level that wanders. Only the second
# takes past covariates. The third is of the logarithm less its routine, for effects that multiply.
_CARRIED, _SPANS = (0.0, 0.65, 0.4), (2400, 800, 1600)
REGRESSIONS, FIT_FEATURES = len(_CARRIED), 4
# Errors that are correlated raise the penalty by this power of their redundancy. A power of 1 would
# take them for pure repeats. Their correlation is held below 1, where the redundancy is infinite.
_REDUNDANCY_POWER, _MOST_CORRELATION = 0.6, 0.97
# Of the older rows it reads one in so many, which is prime to the calendar's periods, and up to so
# many blocks of so many. Each block has a level of its own, and each of its rows this weight.
_STRIDE, _MOST_BLOCKS, _BLOCK, _OLDER_WEIGHT = 11, 48, 32, 3.0
# Which regressions read those rows. The second follows effects that change, and does not. The
# curves of the others hold their seasons too, which without older rows would fit the noise.
_READS_OLDER = (1.0, 0.0, 1.0)

# Columns ``[count, rows]``, and their kind among the `_PRIORS`.
_Group = tuple[jax.Array, str]


class Covariates(NamedTuple):
    """The covariates of one series, in any units.

    Attributes:
        past: ``[count, history]``.
        past_observed: Marks those of its values that count.
        future: ``[count, history + horizon]``.
    """

    past: jax.Array
    past_observed: jax.Array
    future: jax.Array

    def vary(self, observed: jax.Array) -> jax.Array:
        """Says whether any of them changes over the rows at which the series is observed."""
        past = _range(self.past, self.past_observed & observed[None])
        return (past[0] < past[1]).any() | self.future_vary(observed).any()

    def future_vary(self, observed: jax.Array) -> jax.Array:
        """Says that of each future one."""
        low, high = _range(self.future[:, : len(observed)], observed[None])
        return (low < high).ravel()


class Effects(NamedTuple):
    """What each regression puts down to the covariates.

    Attributes:
        curves: ``[REGRESSIONS, recent + horizon]``.
        features: ``[REGRESSIONS, FIT_FEATURES]``, on how far to trust each one.
        lead: The rows by which the past covariates come before the series, or 0 if none does.
    """

    curves: jax.Array
    features: jax.Array
    lead: jax.Array


def rows_read(context: int, recent: int, horizon: int) -> np.ndarray:
    """Returns the rows that the regressions read: some older ones, the recent and those to come.

    The oldest block may begin before the context, at negative rows, which count as gaps.
    """
    older = max(context - recent, 0)
    count = min(math.ceil(older / (_STRIDE * _BLOCK)), _MOST_BLOCKS) * _BLOCK
    sample = older - _STRIDE * np.arange(count, 0, -1)
    return np.concatenate([sample, np.arange(older, context + horizon)]).astype(np.int32)


def effects_of(
    x: jax.Array,
    logs: jax.Array,
    observed: jax.Array,
    covariates: Covariates,
    recent: int,
    periods: jax.Array,
    is_off: jax.Array,
    breadth: jax.Array,
) -> Effects:
    """Regresses a series on its covariates, beside a level and two seasons.

    Args:
        x: The series on its standard scale, at those of `rows_read` that are in the context.
        logs: The target of the last regression, of about that size.
        observed: ``[context]``, true for the values that count.
        covariates: Its covariates, over the whole context.
        recent: The last rows of the context, which are all read.
        periods: Its two periods, and the rows in a year.
        is_off: 1 on a day off, at `rows_read`.
        breadth: 1, or 0 for weights from before the calendar. It turns on the older rows, the
            seasons in the curves, and the terms for days off, slow knees and random mixtures.
    """
    context, horizon = len(observed), covariates.future.shape[1] - len(observed)
    read = rows_read(context, recent, horizon)
    rows, older = len(read), len(x) - recent
    chex.assert_shape([x, logs], (rows - horizon,))
    chex.assert_shape([covariates.past, covariates.past_observed], (None, context))
    chex.assert_shape(periods, (3,))
    time, before = (read - context + 1).astype(x.dtype), read[: len(x)]
    weights = (observed[before] & (before >= 0)).astype(x.dtype)
    future = standardized(covariates.future, observed[None])
    future, smooth = future[:, read], _smoothed(future, read)
    past_observed = covariates.past_observed[:, -recent:]
    past = standardized(covariates.past[:, -recent:], past_observed & observed[None, -recent:])
    leading, lead = _leading(x[older:], weights[older:], past, past_observed, rows - older)
    own: list[_Group] = [(future, "linear"), (lax.collapse(smooth, 0, 2), "smoothed")]
    chosen, off = most_useful(x[older:], weights[older:], future[:, older:]), breadth * is_off[None]
    cycle = _waves(time, periods[0], _EFFECT_HARMONICS)
    own += _nonlinear_terms(
        future[chosen], smooth[1][chosen], smooth[2][chosen], cycle, off, breadth
    )
    own += [(jnp.pad(leading, [(0, 0), (older, 0)]), "leading")]
    knots = jnp.clip(1 + time[None] / np.array(_KNOTS, x.dtype)[:, None], 0, 1)
    levels: list[_Group] = [(jnp.ones((1, rows), x.dtype), "level"), (knots, "knots")]
    is_long = breadth * (weights[:older].sum() / _BLOCK).clip(max=1)
    seasons = _seasons(time, periods, off)
    if older:
        seasons += [(is_long * group, kind) for group, kind in _finer_seasons(time, periods, off)]

    columns = jnp.concatenate([group for group, _ in own + seasons + levels])
    priors = [_PRIORS[kind] for group, kind in own + seasons + levels for _ in range(len(group))]
    sizes = np.sqrt(priors).T.astype(x.dtype)
    count, with_seasons = (sum(len(group) for group, _ in part) for part in (own, own + seasons))
    # What the older rows say is summed once, for both targets.
    sums = jnp.concatenate([columns[:, :older], x[None, :older], logs[None, :older]])
    sums = _products_within_blocks(sums, weights[:older]) * breadth * _OLDER_WEIGHT
    columns, weights = columns[:, older:], weights[older:]
    fading_weights = weights[None] * fading(recent, _SPANS, x.dtype).T

    def fit(own: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        is_log, reads_older, size, carried, row_weights = own
        target = jnp.where(is_log, logs, x)[older:]
        rows = jnp.concatenate([columns[:, :recent] * size[:, None], target[None]])
        row_weights *= jnp.where(carried > 0, delay(weights, 1), 1)
        rows = (rows - carried * delay(rows, 1)) * row_weights[None]
        kept, sizes = jnp.arange(len(size) + 1, dtype=is_log.dtype), jnp.append(size, 1)
        kept = kept.at[-1].add(is_log)
        earlier = sums[kept][:, kept] * jnp.outer(sizes, sizes) * reads_older * (1 - carried)
        solution, features = _regression(
            rows, earlier, row_weights @ row_weights, _FIRST_NOISE * (1 - carried), count
        )
        return solution * size, features

    is_log = (np.arange(REGRESSIONS) == REGRESSIONS - 1).astype(np.int32)
    reads_older, carried = np.array([_READS_OLDER, _CARRIED], x.dtype)
    solutions, features = lax.map(fit, (is_log, reads_older, sizes, carried, fading_weights))
    kinds = np.arange(len(columns))[None]
    shown = jnp.where(kinds < count, 1, (kinds < with_seasons) * reads_older[:, None] * is_long)
    return Effects(solutions * shown @ columns, features, lead)


def _seasons(time: np.ndarray, periods: jax.Array, off: jax.Array) -> list[_Group]:
    """Returns columns for two seasons, of which the first differs on days off."""
    first = _waves(time, periods[0], _SEASON_HARMONICS[0])
    return [
        (jnp.concatenate([first, off, off * first]), "first season"),
        (_waves(time, periods[1], _SEASON_HARMONICS[1]), "second season"),
    ]


def _finer_seasons(time: np.ndarray, periods: jax.Array, off: jax.Array) -> list[_Group]:
    """Returns the first season's higher harmonics, and its changes over the longer periods."""
    is_fine = np.tile(np.arange(_FINE_HARMONICS) >= _SEASON_HARMONICS[0], 2)
    fine = _waves(time, periods[0], _FINE_HARMONICS)[is_fine]
    slower = [_waves(time, *own) for own in zip(periods[1:], _SHAPING_HARMONICS, strict=True)]
    shapes = _waves(time, periods[0], _EFFECT_HARMONICS)[:, None] * jnp.concatenate(slower)[None]
    return [
        (jnp.concatenate([fine, off * fine]), "first season"),
        (lax.collapse(shapes, 0, 2), "shape"),
    ]


def _products_within_blocks(rows: jax.Array, weights: jax.Array) -> jax.Array:
    """Returns the inner products of ``[count, time]`` rows, each less its mean in every block."""
    shape = len(weights) // _BLOCK, _BLOCK
    rows, weights = rows.reshape(len(rows), *shape), weights.reshape(1, *shape)
    means = (rows * weights).sum(axis=2, keepdims=True) / weights.sum(axis=2, keepdims=True).clip(1)
    rows = lax.collapse((rows - means) * weights, 1)
    return rows @ rows.T


def _regression(
    rows: jax.Array, earlier: jax.Array, total: jax.Array, guess: jax.Array, count: int
) -> tuple[jax.Array, jax.Array]:
    """Regresses the last row on the others, with the noise's variance as the penalty.

    It solves twice: with a ``guess`` of that variance, and with what the first solution leaves.
    ``earlier`` has the inner products of older rows, and ``total`` is the weight of these. The
    features are those of the first ``count`` coefficients.
    """
    products = rows @ rows.T

    def solve(noise: jax.Array, _: None) -> tuple[jax.Array, tuple[jax.Array, ...]]:
        solution, freedom = ridge(products + earlier, noise)
        errors = jnp.append(-solution, 1) @ rows
        correlation = (errors[1:] @ errors[:-1] / (errors @ errors + 1e-9)).clip(
            0, _MOST_CORRELATION
        )
        variance = errors @ errors / (total - freedom.sum()).clip(1)
        # So many errors that resemble their neighbours hold the information of one.
        redundancy = (1 + correlation) / (1 - correlation)
        penalty = variance * redundancy**_REDUNDANCY_POWER + _LEAST_NOISE
        return penalty, (solution, freedom[:count].sum(), variance, redundancy)

    _, passes = lax.scan(solve, jnp.zeros_like(total) + guess, length=2)
    solution, freedom, variance, redundancy = (each[-1] for each in passes)
    explained = solution[:count] @ products[:count, :count] @ solution[:count]
    features = [  # Its size, its errors' redundancy, and what it explains: in all, and by weight.
        jnp.log(freedom.clip(0) / total.clip(1) + 1e-3) / 2 + 2,
        jnp.log(redundancy) / 2,
        jnp.log1p(explained.clip(0) / (total * variance + 1e-6)),
        jnp.log1p(explained.clip(0) / (freedom.clip(0.1) * variance * redundancy + 1e-6)) / 2,
    ]
    return solution, jnp.stack(features)


def _range(x: jax.Array, observed: jax.Array) -> tuple[jax.Array, jax.Array]:
    return (
        jnp.where(observed, x, jnp.inf).min(axis=1, keepdims=True),
        jnp.where(observed, x, -jnp.inf).max(axis=1, keepdims=True),
    )


def standardized(x: jax.Array, observed: jax.Array) -> jax.Array:
    """Scales rows by their observed history, and keeps them near its range. Constants are 0."""
    history = observed.shape[1]
    low, high = _range(x[:, :history], observed)
    varies = high - low > ROUNDING * abs(high)
    low, size = jnp.where(varies, low, 0), jnp.where(varies, high - low, 1)
    counted = jnp.pad(observed, [(0, 0), (0, x.shape[1] - history)], constant_values=True)
    x = (jnp.where(counted & jnp.isfinite(x), x, low) - low) / size
    x = x.clip(-_BEYOND_RANGE, 1 + _BEYOND_RANGE)
    centre, variance = centre_and_spread(x[:, :history], observed)
    x = (x - centre) / jnp.sqrt(variance + ROUNDING**2)
    return jnp.where(counted & varies, x.clip(-LIMIT, LIMIT), 0)


def _smoothed(x: jax.Array, rows: np.ndarray) -> jax.Array:
    """Returns the ``[_SMOOTHING, count, rows]`` moving averages of ``[count, time]`` covariates.

    The shortest is centred. A longer one ends at its step, since effects follow causes.
    """
    windows = np.array(_SMOOTHING)[:, None]
    ends = rows.clip(0)[None] + 1 + (windows == _SMOOTHING[0])
    running = running_sum(jnp.concatenate([0 * x[:, :1], x, x[:, -1:]], axis=1))
    sums = running[:, ends] - running[:, (ends - windows).clip(0)]
    return sums.swapaxes(0, 1) / windows[..., None].astype(x.dtype)


def _waves(time: np.ndarray, period: jax.Array, count: int) -> jax.Array:
    orders = np.arange(1, count + 1, dtype=time.dtype)[:, None]
    turns = orders * time[None] / period
    return _sine(jnp.concatenate([turns, turns + 0.25])) / np.tile(orders, (2, 1))


def _sine(turns: jax.Array) -> jax.Array:
    """Two parabolas replace a sine, at a fraction of its cost."""
    phases = turns - turns.round()
    return 8 * phases * (1 - 2 * abs(phases))


def most_useful(x: jax.Array, weights: jax.Array, future: jax.Array) -> jax.Array | slice:
    """Picks the standardized future covariates that may act on a series in a nonlinear way."""
    if len(future) <= _MOST_NONLINEAR:
        return slice(None)
    x = (x - x @ weights / weights.sum().clip(1)) * weights
    use = (future[:, : len(x)] @ x) ** 2 + 2 * (abs(future[:, : len(x)]) @ x) ** 2
    # In their own order, so that constant ones which pad them change nothing.
    return lax.top_k(use, _MOST_NONLINEAR)[1].sort()


def knees(covariates: jax.Array) -> jax.Array:
    """Returns how far standardized ``[count, rows]`` covariates lie beyond each of `_KNEES`."""
    at = np.array(_KNEES, covariates.dtype)[:, None, None]
    return lax.collapse(jax.nn.relu(np.sign(at) * (covariates[None] - at)), 0, 2)


def _nonlinear_terms(
    future: jax.Array,
    smooth: jax.Array,
    slow: jax.Array,
    waves: jax.Array,
    off: jax.Array,
    breadth: jax.Array,
) -> list[_Group]:
    """Returns columns for effects that are nonlinear, change over the cycle, or interact."""
    varies = (future != 0).any(axis=1, keepdims=True).astype(future.dtype)
    both = jnp.concatenate([future, abs(future) - USUAL_SIZE * varies])
    cyclic = lax.collapse(both[:, None] * jnp.concatenate([waves, off])[None], 0, 2)
    first, second = np.triu_indices(len(future), 1)
    # Waves along random mixtures can fit any smooth function (Rahimi and Recht, 2007).
    random = np.random.RandomState(0).normal(size=(3, _MOST_NONLINEAR, _RANDOM_FEATURES))
    of_future, of_smooth, others = _TURNS * random.astype(future.dtype)
    mixtures = of_future[: len(future)].T @ future + of_smooth[: len(future)].T @ smooth / 2
    calendar = others[1:].T @ jnp.concatenate([waves[::_EFFECT_HARMONICS], off])
    turns = mixtures / jnp.sqrt(varies.sum().clip(1)) + others[0, :, None] / _TURNS
    # What the calendar alone does is no effect of a covariate.
    usual = _sine(calendar + others[0, :, None] / _TURNS)
    return [
        (knees(future), "knees"),
        (jnp.concatenate([knees(smooth), breadth * knees(slow)]), "smoothed"),
        (cyclic, "cyclic"),
        (future[first] * future[second], "products"),
        (breadth * (_sine(turns + calendar) - usual), "random"),
    ]


def _leading(
    x: jax.Array, weights: jax.Array, past: jax.Array, observed: jax.Array, rows: int
) -> tuple[jax.Array, jax.Array]:
    """Delays each past covariate by the lag at which its changes best foretell the series' own.

    Where that passes the end of the history, its last value is held.
    """
    if not len(past):
        return jnp.zeros((0, rows), x.dtype), jnp.zeros((), x.dtype)

    def changes(y: jax.Array, known: jax.Array) -> jax.Array:
        pairs = known * delay(known, 1)
        y = (y - _DIFFERENCING * delay(y, 1)) * pairs
        return jnp.pad(y - pairs * y.sum() / pairs.sum().clip(1), (0, len(y)))[None]

    def one(y: jax.Array, known: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        own, lags = changes(y, known.astype(x.dtype) * weights), jnp.arange(len(x), dtype=x.dtype)
        scores = abs(correlate(changes(x, weights), own)[0, : len(x)]).astype(x.dtype)
        scores /= jnp.sqrt((own * own).sum() + 1e-9)
        lag = jnp.where((lags >= 1) & (2 * lags <= weights.sum()), scores, 0).argmax()
        last = y[len(y) - 1 - (known & (weights > 0))[::-1].argmax()]
        return delay(jnp.concatenate([y, jnp.full(rows - len(y), last)]), lag), lag, scores[lag]

    delayed, lags, scores = jax.vmap(one)(past, observed)
    return delayed, lags[scores.argmax()].astype(x.dtype)
