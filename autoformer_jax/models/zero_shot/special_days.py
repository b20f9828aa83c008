"""Finds what special days do to a series, by time-delay aggregation over the calendar's keys.

Each row is compared with the same time in the weeks around it. Those differences are averaged over
the rows that share a key, such as a date or a holiday's name. A row has several keys, and a small
network weighs their means against each other, and against no effect, by their evidence.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax

from autoformer_jax.batch import HOLIDAY_NAMES
from autoformer_jax.layers.initial import dense, filled
from autoformer_jax.models.zero_shot.window import Window
from autoformer_jax.ops.cycles import delay, rows_from, running_sum
from autoformer_jax.ops.dates import DAYS_IN_YEAR, SECONDS_IN_DAY, Date
from autoformer_jax.ops.keys import added_by_key, at_keys, looked_up, sums_by_key

# The days from Easter that have a key, from carnival to Corpus Christi.
_BEFORE_EASTER, _AFTER_EASTER = 52, 64
# The rows around a holiday have keys up to so many days from it.
_AROUND = 2
# So many covariates that are either on or off give each of their patterns a key.
# One that is on in more than this share of the rows would spoil the nearby weeks' median, and is
# left to the regressions.
_FLAGS, _RARE, _WEEKS = 6, 0.2, 53
# How many keys there are of each kind. With rows longer than a day, the last seven are instead the
# weeks of the year, counted from each of seven days. One of those fits the rows' own weeks.
_SIZES = {
    "covariates": 2**_FLAGS,
    "holiday": (HOLIDAY_NAMES + 1) * (2 * _AROUND + 1),
    "Easter": _BEFORE_EASTER + _AFTER_EASTER + 1,
    "date": 366,
    "day of the month": _WEEKS,
    "days to the month's end": _WEEKS,
    "weekday by its number in the month": 12 * 4 * 7,
    "last such weekday": 12 * 7,
    "only for long rows": _WEEKS,
    "likewise": _WEEKS,
}
_STARTS = np.cumsum([0, *_SIZES.values()], dtype=np.int32)
_KEYS = int(_STARTS[-1])
_KINDS = np.repeat(np.eye(len(_SIZES), dtype=np.float32), list(_SIZES.values()), axis=0)
# The first two kinds are days that the user has marked.
_IS_MARKED = np.arange(_KEYS) < _STARTS[2]
# An effect may differ between so many parts of the day. The past fades over so many days.
_PARTS, _MEMORY = 8, 12 * DAYS_IN_YEAR
# A row is compared with the median of those so many weeks away, or rows if they are weeks or more.
_NEIGHBOURS = (-3, -2, -1, 1, 2, 3)
# Putting each of these pairs in order sorts six values, many times as fast as `sort` does.
_SORTING_NETWORK = [(0, 5), (1, 3), (2, 4), (1, 2), (3, 4), (0, 3)]
_SORTING_NETWORK += [(2, 5), (0, 1), (2, 3), (4, 5), (1, 2), (3, 4)]
# A row of more days than the first has no weekday, and than the second no special day.
_LONG_STEP, _MONTHLY = 2, 20
# An effect is seen as an amount, as a ratio, and as the ratio that the series' peers show.
_VIEWS, _WIDTH = 3, 16
_FEATURES, _KIND_FEATURES = 4 * _VIEWS + 2, _VIEWS + 6 + len(_SIZES)
# Before training, a key's logit is this multiple of its significance, less the second number.
_FIRST_SLOPE, _FIRST_DOUBT, _MOST_LOGIT = 2.0, 9.0, 15
_LONG_ODDS, _PROVEN_LOGIT, _MOST_FOCUS = 0.05, 5, 6
# A mean from less weight than this is shrunk to 0.
_LEAST_WEIGHT = 0.01
_TINY = 1e-9


class Effect(NamedTuple):
    """What special days do to some rows, which become ``(1 + ratio) * usual + amount``.

    Attributes:
        ratio: The part that grows with the level.
        amount: The part that does not, in the series' units.
        doubt: The deviation of the whole effect, in usual differences from the nearby weeks.
    """

    ratio: jax.Array
    amount: jax.Array
    doubt: jax.Array


class Differences(NamedTuple):
    """How a series and its peers differ from their nearby weeks.

    Attributes:
        usual: ``[context]``, the median of the series' nearby weeks.
        unit: The usual size of a difference from it, in the series' units.
        trust: ``[2, context]``, 0 for a gap, and near 0 for an unusual row, of it and its peers.
        weights: ``[views, context]``, of each row.
        seen: ``[views, context]``, its difference, in the next.
        sizes: ``[views]``, the usual size of a difference in each view.
    """

    usual: jax.Array
    unit: jax.Array
    trust: jax.Array
    weights: jax.Array
    seen: jax.Array
    sizes: jax.Array


class ByKey(NamedTuple):
    """Those differences, averaged by key.

    Attributes:
        keys: ``[kinds, context + horizon]``, numbered across all kinds. -1: the row has none.
        days: ``[context + horizon]``, each row's date.
        parts: Its part of the day.
        terms: ``[context, 2 * views]``: each row's weights, and its differences times those.
        sums: ``[keys * parts, 2 * views]``, their sums.
        sizes: As in `Differences`.
        scatter: ``[keys, views]``, the variance around the means, in those sizes.
        significance: ``[views, keys]``, the logarithm of 1 plus the square of a t statistic.
        recurs: ``[views, keys]``, from 0 to 1. What has happened on a date only once may be an
            accident, so a key counts from its second time on, unless the user has marked it.
        proof: ``[keys]``, the logarithm of a t test's Bayes factor for the amount.
        features: ``[features, keys]``.
        of_kinds: ``[kinds, features]``, those that all keys of a kind share.
        is_long: Whether the rows are weeks or longer.
    """

    keys: jax.Array
    days: jax.Array
    parts: jax.Array
    terms: jax.Array
    sums: jax.Array
    sizes: jax.Array
    scatter: jax.Array
    significance: jax.Array
    recurs: jax.Array
    proof: jax.Array
    features: jax.Array
    of_kinds: jax.Array
    is_long: jax.Array


def has_special_days(step: jax.Array) -> jax.Array:
    """Says whether rows of so many days have any."""
    return (step > 0) & (step < _MONTHLY)


def differences_of(window: Window) -> Differences:
    """Measures one series. Nothing here has weights."""
    dtype, length, step = window.values.dtype, len(window.values), window.step
    both, weights = window.with_peers()
    size = (abs(both) * weights).sum(1, keepdims=True) / weights.sum(1, keepdims=True).clip(1)
    both = both / jnp.where(size > 0, size, 1)
    lag = jnp.where(step > _LONG_STEP, 1, jnp.round(7 / step.clip(_TINY))).clip(1, length)
    usual, reliance = jax.vmap(_nearby_median, (0, 0, None))(both, weights, lag.astype(jnp.int32))
    counted = weights * reliance * (step > 0).astype(dtype)
    differences = jnp.where(counted > 0, both - usual, 0)
    unit = _usual_size(differences, counted)
    trust = weights / (1 + (differences / (6 * unit)) ** 2)

    # A ratio to a usual value near 0 says little, and one of a series with both signs nothing.
    is_positive = (both.min(axis=1, keepdims=True) >= 0).astype(dtype)
    inverse = usual / (usual**2 + unit**2)
    age = np.arange(length, dtype=dtype)[None, ::-1] * step
    counted *= jnp.exp(-age / _MEMORY) * (step * _PARTS).clip(max=1)
    seen = jnp.concatenate([differences[:1], differences * usual / (usual**2 + _TINY)])
    counted = jnp.concatenate([counted[:1], counted * usual * inverse * is_positive])
    sizes = _usual_size(seen, counted)
    return Differences(
        usual=usual[0] * size[0],
        unit=unit[0, 0] * size[0, 0],
        trust=trust,
        weights=counted,
        seen=seen / sizes,
        sizes=sizes[:, 0] * jnp.where(np.arange(_VIEWS) == 0, size[0], 1),
    )


def by_key(window: Window, found: Differences) -> ByKey:
    """Averages a series' differences over the rows that share a key. Nor has this any weights."""
    (counted, seen), step = (found.weights, found.seen), window.step
    dtype, length = seen.dtype, seen.shape[1]
    terms = jnp.stack([counted, counted * seen, counted * seen**2]).reshape(-1, length).T
    keys, parts = _keys_of(window), window.seconds // (SECONDS_IN_DAY // _PARTS)
    cells = (keys * _PARTS + parts[None])[:, :length]
    nothing = jnp.zeros_like(terms, shape=(_KEYS * _PARTS, terms.shape[1]))
    sums, _ = lax.scan(lambda sums, own: (added_by_key(sums, terms, own), None), nothing, cells)
    # With the keys as the last axis, a CPU works on many at once.
    count, total, squares = sums.reshape(_KEYS, _PARTS, 3, _VIEWS).transpose(2, 1, 3, 0)
    means = total / (count + 1e-6)

    weight = count.sum(axis=0) + 1e-6
    times = weight / (count > 0).sum(axis=0).clip(1).astype(dtype)
    power = (means * total).sum(axis=0) / weight
    scatter = (squares.sum(axis=0) / weight - power).clip(0)
    # The scatter of few occurrences is pooled with the usual one.
    significance = jnp.log1p(times * power * (times + 1) / (times * scatter + 2))
    shown, kinds = jnp.log1p(times), jnp.asarray(_KINDS, dtype)
    # How the keys of a kind do as a whole, and whether the series follows its peers in them.
    mean = total.sum(axis=0) / weight
    agreement = jnp.tanh(mean[1:2] / 2) * jnp.tanh(mean[2:] / 2)
    own = jnp.concatenate([shown * significance, 8 * shown[:1] * agreement])
    of_kind = own @ kinds / (shown[:1] @ kinds + 1)
    of_series = [step < 1, step > _LONG_STEP, step > _MONTHLY, jnp.log(found.sizes[1]) / 3]
    of_series.append(jnp.log1p(terms[:, 2 * _VIEWS].sum() / terms[:, 0].sum().clip(1)) / 2)
    features = [shown - 1, jnp.log1p(power) / 2, jnp.log1p(scatter) / 2, significance / 2]
    features += [jnp.tanh(mean[:1] / 4), agreement]
    shared = jnp.stack([x.astype(dtype) for x in of_series])[None].repeat(len(_SIZES), axis=0)
    return ByKey(
        keys=keys,
        days=window.days,
        parts=parts,
        terms=terms[:, : 2 * _VIEWS],
        sums=sums[:, : 2 * _VIEWS],
        sizes=found.sizes,
        scatter=(scatter + (1 + scatter) / (times + 0.5)).T,
        significance=significance,
        recurs=jnp.where(_IS_MARKED[None], 1, (times - 1).clip(0, 1)),
        proof=(times[0] - 1).clip(0) / 2 * jnp.log1p(power / (scatter + 2 / times))[0],
        features=jnp.concatenate(features),
        of_kinds=jnp.concatenate([of_kind.T, shared, np.eye(len(_SIZES), dtype=dtype)], axis=1),
        is_long=step > _LONG_STEP,
    )


def telling_steps(found: ByKey, context: int, luck: jax.Array, count: int) -> jax.Array:
    """Draws steps to train on, of which those whose keys stand out are the likelier.

    Special days are too rare for steps at random to teach much. The draw sees the history alone, so
    it biases no forecast. ``luck`` has each step's logit with Gumbel noise.
    """
    significance = at_keys(found.significance.max(axis=0), found.keys[:, context:])
    return lax.top_k(luck + significance.max(axis=0).clip(max=_MOST_FOCUS), count)[1]


def _usual_size(x: jax.Array, weights: jax.Array) -> jax.Array:
    """Returns the square of the mean root over the last axis, which rare values hardly move."""
    roots = (jnp.sqrt(abs(x) + _TINY) * weights).sum(axis=-1, keepdims=True)
    return jnp.asarray((roots / (weights.sum(axis=-1, keepdims=True) + _TINY)) ** 2 + 1e-4)


def _nearby_median(x: jax.Array, weights: jax.Array, lag: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Returns the median of each row's observed `_NEIGHBOURS`, and the weight that it deserves."""
    length = len(x)
    padded = jnp.pad(jnp.where(weights > 0, x, jnp.inf), length, constant_values=jnp.inf)
    starts = length + (np.array(_NEIGHBOURS, np.int32) * lag).clip(-length, length)
    around = jax.vmap(lambda start: rows_from(padded, start, length))(starts)
    values = list(around)
    count = (around < jnp.inf).sum(axis=0, dtype=jnp.int32)
    for i, j in _SORTING_NETWORK:
        values[i], values[j] = jnp.minimum(values[i], values[j]), jnp.maximum(values[i], values[j])
    low, high = (lax.select_n(at.clip(0), *values[:4]) for at in ((count - 1) // 2, count // 2))
    return jnp.where(count > 0, (low + high) / 2, x), (count.astype(x.dtype) / len(values)) ** 2


def _keys_of(window: Window) -> jax.Array:
    """Returns the keys of every row, as `ByKey` has them."""
    date, step = Date.of(window.days), window.step
    is_long, days = step > _LONG_STEP, jnp.where(step > _LONG_STEP, step, 1)

    def in_steps(x: jax.Array) -> jax.Array:
        return jnp.floor(x.astype(step.dtype) / days + 1e-3).astype(jnp.int32)

    month, week = date.month * 7 + date.weekday, date.of_month // 7
    by_day = [
        date.of_year,
        date.of_month,
        jnp.where(date.to_month_end < 7, date.to_month_end, -1),
        jnp.where(week < 4, 4 * month + week, -1),
        jnp.where(date.to_month_end < 7, month, -1),
        *[jnp.full_like(week, -1)] * 2,
    ]
    shifts = (np.arange(7, dtype=step.dtype) * days / 7).astype(jnp.int32)
    by_week = in_steps(date.of_year[None] + shifts[:, None])
    easter = in_steps(date.after_easter) + _BEFORE_EASTER
    keys = jnp.stack([_pattern_of(window), _holiday_of(window), easter])
    keys = jnp.concatenate([keys, jnp.where(is_long, by_week, jnp.stack(by_day))])
    is_known = (keys >= 0) & (keys < np.diff(_STARTS)[:, None]) & has_special_days(step)
    return jnp.where(is_known, keys + _STARTS[:-1, None], -1)


def _holiday_of(window: Window) -> jax.Array:
    """Returns a key for the nearest holiday's name and the days or rows from it, or else -1."""
    rows = len(window.holidays)
    day = jnp.round(1 / window.step.clip(1 / rows, 1)).astype(jnp.int32)
    padded, key = jnp.pad(window.holidays, rows), jnp.full(rows, -1, jnp.int32)
    for distance in sorted(range(-_AROUND, _AROUND + 1), key=abs, reverse=True):
        name = rows_from(padded, rows + distance * day, rows)
        key = jnp.where(name > 0, name * (2 * _AROUND + 1) + distance + _AROUND, key)
    return key


def _pattern_of(window: Window) -> jax.Array:
    """Returns a key for which of the on-off covariates have their rarer value, or -1 if none."""
    future, length = window.covariates.future, len(window.values)
    past, observed = future[:, :length], window.observed[None]
    high = jnp.where(observed, past, -jnp.inf).max(axis=1, keepdims=True)
    low = jnp.where(observed, past, jnp.inf).min(axis=1, keepdims=True)
    is_flag = (low < high) & ((past == low) | (past == high)).all(1, keepdims=True, where=observed)
    is_on = future > (low + high) / 2
    share = is_on[:, :length].mean(axis=1, keepdims=True, where=observed, dtype=future.dtype)
    is_mostly_on = share > 0.5
    is_flag &= jnp.minimum(share, 1 - share) < _RARE
    bits = jnp.where(is_flag, 1 << (is_flag.cumsum(axis=0, dtype=jnp.int32) - 1).clip(0, _FLAGS), 0)
    pattern = jnp.where(is_on ^ is_mostly_on, bits, 0).sum(axis=0, dtype=jnp.int32) % 2**_FLAGS
    return jnp.where(pattern > 0, pattern, -1)


def _split_patterns(keys: jax.Array, found: ByKey) -> tuple[jax.Array, jax.Array]:
    """Returns the largest part of each pattern that the history has, and the rest, or else -1."""
    patterns = np.arange(2**_FLAGS, dtype=np.int32)
    is_seen = found.sums[: len(patterns) * _PARTS, 0].reshape(len(patterns), -1).any(axis=1)
    fits = is_seen[None] & (keys[:, None].clip(0) & patterns[None] == patterns[None])
    # Of equals it takes the later covariates, since a holiday's other keys go with those.
    ranks = np.bitwise_count(patterns).astype(np.int32) * len(patterns) + patterns
    seen = jnp.where(fits, ranks[None], 0).argmax(axis=1).astype(keys.dtype)
    return jnp.where(seen > 0, seen, keys), jnp.where((seen > 0) & (keys > seen), keys - seen, -1)


class Judge(nnx.Module):
    """Weighs each key's mean by its evidence, and by what it has learned of that key itself.

    Attributes:
        strength: A factor on all effects. It is 0 in weights from before this part.
        priors: ``[2, keys, 2]``, added to the features, for short rows and for long ones.
    """

    def __init__(self, *, rngs: nnx.Rngs) -> None:
        self.strength, self.priors = nnx.Param(filled((), 1.0)), nnx.Param(filled((2, _KEYS, 2)))
        self.first = dense(_FEATURES + 2, _WIDTH, rngs=rngs)
        self.of_kinds = dense(_KIND_FEATURES, _WIDTH, 0.5, rngs=rngs)
        self.second = dense(_WIDTH, _WIDTH, rngs=rngs)
        self.out = dense(_WIDTH, _VIEWS, 0.3, rngs=rngs)

    def __call__(self, found: ByKey) -> jax.Array:
        """Returns ``[keys, views]``: the probability that each mean is the true effect.

        Keys that share the same unusual rows compete for them. If the fourth Thursday has so far
        been the last one too, each of those keys gets a half.
        """
        odds, history = self._odds(found).T, found.keys[:, : len(found.terms)]
        weights = found.terms[:, 0]
        left = weights / (1 + at_keys(odds.sum(axis=1), history).sum(axis=0))
        shares = sums_by_key(jnp.tile(left, len(history)), history.ravel(), _KEYS)
        return odds * (shares / (found.sums[:, 0].reshape(_KEYS, -1).sum(axis=1) + 1e-6))[:, None]

    def _odds(self, found: ByKey) -> jax.Array:
        """Returns the ``[views, keys]`` odds against no effect."""
        chex.assert_shape(found.features, (_FEATURES, _KEYS))
        dtype, significance = found.features.dtype, found.significance

        def mapped(layer: nnx.Linear, x: jax.Array) -> jax.Array:
            return jnp.asarray(layer(x.T)).T

        prior = jnp.where(found.is_long, self.priors[1], self.priors[0]).astype(dtype)
        hidden = mapped(self.first, jnp.concatenate([found.features, 4 * prior.T]))
        hidden = jax.nn.relu(hidden + self.of_kinds(found.of_kinds).T @ _KINDS.T.astype(dtype))
        hidden += jax.nn.relu(mapped(self.second, hidden))
        logits = 3 * mapped(self.out, hidden) + _FIRST_SLOPE * significance - _FIRST_DOUBT
        odds = jnp.exp(_MOST_LOGIT * jnp.tanh(logits / _MOST_LOGIT)) * jnp.tanh(4 * significance)
        # Long odds fall faster, since the mean of a key with one wild value may be huge.
        odds = found.recurs * odds * odds / (odds + _LONG_ODDS)
        # What has happened often and alike counts, however unlike the network's training it is.
        least = jnp.exp((found.proof - _MOST_LOGIT).clip(max=_PROVEN_LOGIT))
        return odds.at[0].add((least - odds.sum(axis=0)).clip(0))

    def effects(self, found: ByKey, recent: slice, ahead: jax.Array) -> tuple[Effect, Effect]:
        """Returns the effect on some rows of the history, and on some later ones.

        Each day of the history gets what the other days say of it, so that a surprise stays in the
        history. A later row whose covariates have never been on together gets the sum of two
        patterns that have been seen.
        """
        cells = found.days[recent] * _PARTS + found.parts[recent]
        runs = running_sum((cells != delay(cells, 1)).astype(jnp.float32)).astype(jnp.int32)
        own = at_keys(sums_by_key(found.terms[recent], runs, len(runs) + 1), runs)
        later, parts = looked_up(found.keys, ahead, axis=1), looked_up(found.parts, ahead)
        seen, rest = _split_patterns(later[0], found)
        is_pattern = np.arange(len(_SIZES))[:, None] == 0
        keys = [jnp.where(is_pattern, seen[None], later), jnp.where(is_pattern, rest[None], -1)]
        every = self._effect(
            found,
            jnp.hstack([found.keys[:, recent], *keys]),
            jnp.hstack([found.parts[recent], parts, parts]),
            jnp.pad(own, [(0, 2 * len(ahead)), (0, 0)])[None],
        )
        (ratio, more), (amount, added), (doubt, other) = (
            x[len(own) :].reshape(2, -1) for x in every
        )
        doubt = jnp.where(rest < 0, doubt, doubt + other)
        after = Effect(ratio + more + ratio * more, amount + added, doubt)
        return Effect(*(x[: len(own)] for x in every)), after

    def _effect(self, found: ByKey, keys: jax.Array, parts: jax.Array, own: jax.Array) -> Effect:
        """Takes ``[kinds, rows]`` keys, and the rows' ``own`` terms, which are left out."""
        sums = at_keys(found.sums, keys * _PARTS + parts[None]) - own
        count, total = jnp.split(sums, 2, axis=2)
        means = total * count.clip(0) / (count**2 + _LEAST_WEIGHT**2)
        strength, chances = self.strength[...].astype(means.dtype), at_keys(self(found), keys)
        total = chances.sum(axis=(0, 2)).clip(1)
        by_view = (chances * means).sum(axis=0).T / total[None]
        second = (chances * (means**2 + at_keys(found.scatter, keys))).sum(axis=(0, 2)) / total
        doubt = jnp.sqrt((second - by_view.sum(axis=0) ** 2).clip(1e-4))
        amount, own, of_peers = strength * by_view * found.sizes[:, None]
        return Effect((own + of_peers).clip(-1), amount, strength * doubt)
