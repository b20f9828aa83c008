"""How forecast errors move together over steps and series, as a Gaussian copula.

Past errors become normal scores through the quantiles that were forecast for them. A new draw of
scores is a mix of two parts. The first is a random sum of a series' own past errors, with the same
weights for all series, so it repeats whatever pattern they had. It counts for more, the more of
them there are. The second is pooled: one correlation over the steps, and a share of the variance
that is common to each grouping of the series, such as all of them, or those of one store.
"""

import dataclasses
from collections.abc import Sequence

import chex
import numpy as np

from autoformer_jax.data.scaling import Values
from autoformer_jax.evaluation.metrics import PRIOR_WINDOWS
from autoformer_jax.ops.quantiles import levels_at
from autoformer_jax.tables.panel import Indices

# A distribution is a table of its quantiles at these normal scores, which have these masses.
SCORES = np.linspace(-3, 3, 31)
LEVELS = levels_at(SCORES)
MASSES = np.exp(-(SCORES**2) / 2) / np.exp(-(SCORES**2) / 2).sum()
# Before any error is seen, two steps are taken to be halfway between unrelated and alike.
_FIRST_CORRELATION = 0.5
# A range of scores is widened by this, so that none is empty.
_MARGIN = 0.01


def scores_of(low: Values, high: Values, table: Values) -> Values:
    """Returns ``[2, ...]``: the normal scores of some values, and the weight of each.

    A value stands for all from ``low`` to ``high``, as a count does for those that round to it. So
    it may stand for a range of scores, as no sale does, and then gets their mean. Its weight is 1
    less their variance, which is the factor by which it is expected to understate a correlation.

    Args:
        low: The least that each value stands for, or NaN, which has no weight.
        high: The greatest.
        table: ``[..., SCORES]``, the quantiles that were forecast.
    """
    from scipy.special import ndtr  # It is imported here because the import is slow.

    def score(x: Values, is_below: np.ndarray) -> Values:
        count = is_below.sum(axis=-1)
        below = (count - 1).clip(0, len(SCORES) - 2)
        left, right = (np.take_along_axis(table, below[..., None] + i, -1)[..., 0] for i in (0, 1))
        share = np.divide(x - left, right - left, out=1.0 * (count > 0), where=right > left)
        return np.asarray(SCORES[below] + share.clip(0, 1) * (SCORES[1] - SCORES[0]))

    least, most = score(low, table < low[..., None]), score(high, table <= high[..., None])
    ends = np.stack([least - _MARGIN, most + _MARGIN])
    density, mass = np.exp(-(ends**2) / 2) / np.sqrt(2 * np.pi), np.diff(ndtr(ends), axis=0)[0]
    mean = (density[0] - density[1]) / mass
    weight = mean**2 + np.diff(ends * density, axis=0)[0] / mass
    return np.where(np.isnan(low + table[..., 0]), 0, np.stack([mean, weight]))


def values_at(scores: Values, table: Values) -> Values:
    """Takes ``[..., count]`` normal scores, and reads them off the ``[..., SCORES]`` table."""
    places = ((scores - SCORES[0]) / (SCORES[1] - SCORES[0])).clip(0, len(SCORES) - 1)
    below = places.astype(np.intp).clip(max=len(SCORES) - 2)
    places -= below
    below += len(SCORES) * np.arange(table[..., 0].size).reshape(*table.shape[:-1], 1)
    low = table.take(below)
    return np.asarray(low + places * (table.take(below + 1) - low))


@dataclasses.dataclass(frozen=True, eq=False)
class Copula:
    """The dependence among the steps of some series.

    Attributes:
        root: ``[steps, modes]``, a root of the pooled correlation. The first mode is the slowest.
        groupings: ``[groupings, series]``, the number of each series' group.
        shares: ``[groupings, modes]``, the variance that the series of a group have in common.
        own: ``[series, steps, origins]``, past scores, scaled to the variance that they stand for.
    """

    root: Values
    groupings: Indices
    shares: Values
    own: Values

    @classmethod
    def fit(
        cls, found: Values, sizes: Values, groupings: Sequence[Indices], independent: float
    ) -> "Copula":
        """Estimates it from past errors.

        Args:
            found: ``[2, series, steps, origins]``, as `scores_of` gives them.
            sizes: ``[series]``, the usual size of each one's errors, which is its weight in a sum.
            groupings: For each way to group the series, the number of each one's group.
            independent: What an origin counts for, which is less than 1 if the windows overlap.
        """
        scores, weights = found
        chex.assert_shape([sizes, *groupings], (len(scores),))
        # The margins set the width, so each series' scores are brought towards a variance of 1.
        total, squares = (x.sum(axis=(1, 2), keepdims=True) for x in (weights, scores**2))
        scores = scores * np.sqrt((total + PRIOR_WINDOWS) / (squares + PRIOR_WINDOWS))
        used = np.flatnonzero(total)
        correlation = _over_steps(scores[used], weights[used], independent)
        variances, modes = (np.flip(x, axis=-1) for x in np.linalg.eigh(correlation))
        root = modes * np.sqrt(variances.clip(0))
        root /= np.linalg.norm(root, axis=1, keepdims=True)

        # What series share may last longer than what is their own, so the slowest mode is apart.
        by_mode, groups = modes.T @ scores[used] * sizes[used, None, None], np.array(groupings)
        slow, others = (_common_shares(x, groups[:, used]) for x in np.split(by_mode, [1], axis=1))
        shares = np.where(np.arange(len(root)) == 0, slow[:, None], others[:, None])

        windows = independent * weights.sum(axis=2, keepdims=True)
        trust = windows / (windows + PRIOR_WINDOWS)
        own = scores * np.sqrt(trust / (scores**2).sum(axis=2, keepdims=True).clip(1e-9))
        return cls(root, groups, shares, own)

    def of(self, series: Indices) -> "Copula":
        """Returns that of these series."""
        return dataclasses.replace(self, groupings=self.groupings[:, series], own=self.own[series])

    def draw(self, random: np.random.Generator, count: int) -> Values:
        """Returns ``[series, steps, count]`` standard normal scores."""
        (series, steps, origins), alone = self.own.shape, 1 - self.shares.sum(axis=0)

        def normal(groups: int, variance: Values) -> Values:
            deviation = np.sqrt(variance.clip(0))[:, None].astype(np.float32)
            return np.asarray(deviation * random.standard_normal((groups, steps, count), "f4"))

        pooled = normal(series, alone)
        for groups, share in zip(self.groupings, self.shares, strict=True):
            if share.any():
                pooled += normal(groups.max() + 1, share)[groups]
        left = np.sqrt((1 - (self.own**2).sum(axis=2, keepdims=True)).clip(0))
        own = np.tensordot(self.own, random.standard_normal((origins, count)), 1)
        return np.asarray(own + left * (self.root.astype(np.float32) @ pooled))


def _over_steps(scores: Values, weights: Values, independent: float) -> Values:
    """Returns the correlation of each two steps, shrunk towards the mean for their distance."""
    steps = np.arange(scores.shape[1])
    products, counts = (
        independent * np.tensordot(x, x, ((0, 2), (0, 2))).astype(float) for x in (scores, weights)
    )
    sizes = np.sqrt((products.diagonal() + 1) / (independent * weights.sum(axis=(0, 2)) + 1))
    products /= np.outer(sizes, sizes)
    lags = abs(steps[:, None] - steps)
    total, count = (np.bincount(lags.ravel(), x.ravel()) for x in (products, counts))
    by_lag = (total + _FIRST_CORRELATION) / (count + 1)
    # A matrix of so many steps needs about as many windows.
    correlation = (products + len(steps) * by_lag[lags]) / (counts + len(steps))
    return np.where(lags == 0, 1, correlation.clip(-1, 1))


def _common_shares(errors: Values, groupings: Indices) -> Values:
    """Returns each grouping's share in ``[series, ...]`` errors, from the products of their pairs.

    Two series have the sum of the shares of those groupings that put them together.
    """
    from scipy.optimize import nnls
    from scipy.sparse import csr_array

    if not errors.size:
        return np.zeros(len(groupings))
    errors = errors.reshape(len(errors), -1)
    sizes, rows = np.linalg.norm(errors, axis=1, keepdims=True), np.arange(len(errors))

    def over_pairs(x: Values, *among: Indices) -> float:
        groups = np.unique(among, axis=1, return_inverse=True)[1].ravel()
        has_pair = 1.0 * (np.bincount(groups)[groups] > 1)
        sums = csr_array((has_pair, (groups, rows))) @ x
        return float((sums**2).sum() - has_pair @ (x**2).sum(axis=1))

    found = np.array([over_pairs(errors, x) for x in groupings])
    possible = np.array([[over_pairs(sizes, x, y) for y in groupings] for x in groupings])
    unit = possible.diagonal().clip(np.finfo(float).tiny)
    shares = nnls(possible / unit[:, None], found / unit)[0]
    return np.asarray(shares / max(shares.sum(), 1))
