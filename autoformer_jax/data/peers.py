"""What the series of a panel have in common: their mean path, and their covariates' slopes.

Both are sums over the series, so their order and their ids do not matter. Neither depends, at any
time, on a later row of any series, but for the future covariates of a forecast's own horizon.
"""

import dataclasses

import numpy as np
import pandas as pd

from autoformer_jax.batch import LIFT
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.scaling import Values
from autoformer_jax.tables.panel import Indices, Panel, instants_of

# A mean needs so many series. None counts as more than so many times its own mean.
_FEWEST_SERIES, _MOST_RATIO = 4, 20
# The slopes are solved anew whenever the count of times has grown by this factor.
_GROWTH = 1.05
# The penalty on a slope, in units of the squared change of a covariate by its whole size.
_PENALTY = 0.1
# A row counts for less and less once a covariate's change is so many times its usual one.
_FAR = 10


@dataclasses.dataclass(frozen=True, eq=False)
class Peers:
    """Sums over a table's series. With no ``times``, it says nothing.

    Attributes:
        times: ``[times]``, the instants at which any series has a row.
        means: ``[times, targets]``, as in `Inputs.peers`.
        solved: The instants up to which each set of slopes has read the rows.
        slopes: ``[solved, targets, covariates]``: what a change of a future covariate, by the
            largest size that it has had in its series, adds to the logarithm of a target.
        covariates: How many future covariates there are.
    """

    times: Indices
    means: Values
    solved: Indices
    slopes: Values
    covariates: int

    @classmethod
    def of(cls, panel: Panel, config: DataConfig) -> "Peers":
        """Measures a panel whose first columns are the targets, and whose last the future ones."""
        targets, covariates = len(config.targets), len(config.known_ahead)
        is_dated = isinstance(panel.frame.index, pd.DatetimeIndex)
        if not (config.cross_series and is_dated and len(panel.starts) >= _FEWEST_SERIES):
            nothing = np.zeros(0, np.int64)
            return cls(
                nothing, np.zeros((0, targets)), nothing, np.zeros((0, targets, 0)), covariates
            )
        codes, times = pd.factorize(instants_of(panel.frame.index), sort=True)
        values, series = panel.frame.to_numpy(), panel.by_row(np.arange(len(panel.starts)))
        own = pd.DataFrame(values[:, :targets])
        by_series = own.groupby(series)
        mean = by_series.cumsum() / own.notna().groupby(series).cumsum()
        # A series that has been negative has no level to be a multiple of.
        mean = mean.where((by_series.cummin() >= 0) & (mean > 0))
        by_time = (own / mean).clip(upper=_MOST_RATIO).groupby(codes)
        means = by_time.mean().where(by_time.count() >= _FEWEST_SERIES).to_numpy()

        counts = np.unique(np.ceil(_GROWTH ** np.arange(np.log(len(times)) / np.log(_GROWTH))))
        stops = counts.astype(np.int64)
        slopes = np.zeros((len(stops), targets, covariates))
        if covariates:
            lift = LIFT * mean
            rises = np.log(((own + lift) / (by_series.shift() + lift)).to_numpy())
            known = panel.filled[:, -covariates:]
            changes = np.nan_to_num(np.diff(known, axis=0, prepend=0) / _sizes(panel, covariates))
            slopes = _slopes(
                changes, rises, np.searchsorted(stops, codes, side="right"), len(stops)
            )
        return cls(times, means, times[stops - 1], slopes, covariates)

    def means_at(self, panel: Panel, targets: int) -> Values:
        """Returns ``[rows, targets]`` at the times of another panel's rows, or else NaN."""
        if not len(self.times):
            return np.full((len(panel.frame), targets), np.nan)
        found = pd.Index(self.times).get_indexer(pd.Index(instants_of(panel.frame.index)))
        return np.where(found[:, None] < 0, np.nan, self.means[found])

    def slopes_at(self, panel: Panel, targets: int, horizon: int) -> Values:
        """Returns ``[rows, targets, covariates]`` for another panel, by each covariate's unit.

        A covariate's size counts the horizon after each row, in which it is known. So a series'
        first promotion has the usual effect, and no value has more than those that were measured.
        """
        if not (len(self.times) and self.covariates):
            return np.zeros((len(panel.frame), targets, self.covariates))
        latest = np.searchsorted(self.solved, instants_of(panel.frame.index), side="right") - 1
        slopes = np.where(latest[:, None, None] < 0, 0, self.slopes[latest])
        ahead = np.minimum(np.arange(len(slopes)) + horizon, panel.by_row(panel.ends) - 1)
        return np.nan_to_num(slopes / _sizes(panel, self.covariates)[ahead, None])


def _sizes(panel: Panel, covariates: int) -> Values:
    """Returns the largest size that each of the last columns has had in its series, or else NaN."""
    series = panel.by_row(np.arange(len(panel.starts)))
    sizes = pd.DataFrame(abs(panel.filled[:, -covariates:])).groupby(series).cummax()
    return sizes.where(sizes > 0).to_numpy()


def _slopes(changes: Values, rises: Values, stretches: Indices, count: int) -> Values:
    """Regresses ``[rows, targets]`` rises on the changes, up to each of so many stretches' ends.

    A few wild changes, such as to a price of 0 in a month with no sale, would outweigh all others.
    So a row's weight falls with its changes, as against the geometric mean of those so far.

    Each slope is shrunk by its standard error, so that one that may be chance is near 0. That is
    the sandwich estimate under no effect, by which a slope that rests on one row is all chance.
    """
    order = np.argsort(stretches, kind="stable")
    parts = np.split(order, np.searchsorted(stretches[order], np.arange(1, count + 1)))[:count]

    def products(rows: Values) -> Values:
        return np.cumsum([rows[part].T @ rows[part] for part in parts], axis=0)

    def totals(rows: Values) -> Values:
        return np.cumsum([rows[part].sum(axis=0) for part in parts], axis=0)

    has_changed = (changes != 0) & ~np.isnan(rises).all(axis=1, keepdims=True)
    logs = totals(np.log(abs(changes), where=has_changed, out=np.zeros_like(changes)))
    usual = np.exp(logs / totals(has_changed).clip(1))[stretches.clip(max=count - 1)]
    weights = 1 / (1 + (abs(changes / (_FAR * usual)).max(axis=1, keepdims=True)) ** 2)
    changes, rises, slopes = weights * changes, weights * rises, []
    for rise in rises.T:
        counted = np.where(np.isnan(rise)[:, None], 0, changes)
        scores = counted * np.nan_to_num(rise)[:, None]
        inverse = np.linalg.inv(products(counted) + _PENALTY * np.eye(changes.shape[1]))
        found = np.einsum("nij,nj->ni", inverse, totals(scores))
        variance = np.diagonal(inverse @ products(scores) @ inverse, axis1=1, axis2=2)
        slopes.append(found * (1 - variance / (found**2).clip(1e-18)).clip(0, 1))
    return np.stack(slopes, axis=1)
