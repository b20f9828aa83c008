"""The scores of forecasts in original units, the units that scale them, and a backtest's sums."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.data.scaling import Values
from autoformer_jax.ops.quantiles import DECILES, pinball
from autoformer_jax.tables.panel import Indices, Panel, instants_of

MODEL = "model"
# What has been learned from held-out errors is weighed against new ones by counts of windows that
# do not overlap. The pretrained model as it is, or a model's own band, counts for the first number.
# In an update, all earlier errors count for up to the second.
PRIOR_WINDOWS, SETTLED_WINDOWS = 6, 60
# Series at the same times err together, so a panel's new rows count for at most so many series.
_INDEPENDENT_SERIES = 8

# A metric is a ratio of two sums. Each function takes the error, the truth and MASE's unit, and
# gives the terms of both.
METRICS: dict[str, Callable[[Values, Values, Values], tuple[Values, Any]]] = {
    "mae": lambda error, truth, unit: (abs(error), 1.0),
    "rmse": lambda error, truth, unit: (error**2, 1.0),
    "mase": lambda error, truth, unit: (abs(error) / unit, 1.0),
    "wape": lambda error, truth, unit: (abs(error), abs(truth)),
    "bias": lambda error, truth, unit: (error, 1.0),
}


def quantile_loss(error_at: Callable[[float], Values]) -> Values:
    """Returns twice the deciles' mean pinball loss, given the truth less each quantile."""
    return np.asarray(2 * sum(pinball(error_at(level), level) for level in DECILES) / len(DECILES))


def summed_changes(history: Values, lag: int) -> tuple[Values, Indices]:
    """Returns the sum and the count of the absolute changes over ``lag`` steps.

    It takes ``[windows, steps, targets]`` with NaN for a gap, and gives ``[windows, 1, targets]``.
    """
    changes = abs(history[:, lag:] - history[:, :-lag])
    return np.nansum(changes, axis=1, keepdims=True), (changes >= 0).sum(axis=1, keepdims=True)


def naive_mae(panel: Panel, targets: int, season: int, origins: Indices) -> Values:
    """Returns MASE's ``[series, targets]`` unit from the rows before a first origin. 0 is NaN."""
    values, firsts = panel.frame.to_numpy()[:, :targets], panel.ends.copy()
    np.minimum.at(firsts, panel.series_of(origins), origins)
    changes, rows = abs(values - np.roll(values, season, axis=0)), np.arange(len(values))
    counted = (rows >= panel.by_row(panel.starts + season)) & (rows < panel.by_row(firsts))
    counted = counted[:, None] & ~np.isnan(changes)
    totals = np.add.reduceat(np.where(counted, changes, 0), panel.starts)
    return np.where(totals > 0, totals / panel.count_by_series(counted).clip(1), np.nan)


def independent_windows(
    panel: Panel, origins: Indices, horizon: int, unseen: np.ndarray | None = None
) -> float:
    """Counts the windows that do not overlap. If only the ``unseen`` rows count, they bound it."""
    series = panel.series_of(origins)
    first = origins[np.searchsorted(series, series)]
    blocks = np.unique([series, (origins - first) // horizon], axis=1).shape[1]
    if unseen is None:
        return float(blocks)
    times = len(np.unique(instants_of(panel.frame.index)[unseen]))
    return float(min(blocks, min(unseen.sum(), _INDEPENDENT_SERIES * times) / horizon))


class Tally:
    """The sums from which every score of every method is made."""

    def __init__(
        self, series: Indices, origins: Indices, horizon: int, targets: tuple[str, ...]
    ) -> None:
        """Takes the number of each window's series, and of its origin."""
        self._targets, self._groups = targets, {"series": series, "origin": origins}
        self._counts = {name: x.max() + 1 for name, x in self._groups.items()} | {"step": horizon}
        # By grouping, method and score: a numerator and a denominator, as [2, groups, targets].
        self._sums: dict[str, dict[tuple[str, str], Values]] = {x: {} for x in self._counts}

    def add(
        self, method: str, windows: Indices, forecast: Values, truth: Values, units: Values
    ) -> None:
        """Takes ``[windows, horizon, targets]`` values, and MASE's ``[windows, targets]`` units."""
        error = forecast - truth
        for name, terms in METRICS.items():
            self._add((method, name), windows, *terms(error, truth, units[:, None]))

    def add_quantiles(
        self,
        windows: Indices,
        quantile: Callable[[float], Values],
        truth: Values,
        bands: list[float],
    ) -> None:
        """Scores the model's quantiles by their loss, and by the coverage of these percentages."""
        self._add((MODEL, "quantile_loss"), windows, quantile_loss(lambda x: truth - quantile(x)))
        for percent in bands:
            low, high = quantile(0.5 - percent / 200), quantile(0.5 + percent / 200)
            inside = np.where(np.isnan(truth + low), np.nan, (low <= truth) & (truth <= high))
            self._add((MODEL, f"coverage_{percent:g}"), windows, inside)

    def _add(
        self, key: tuple[str, str], windows: Indices, values: Values, weights: Any = 1.0
    ) -> None:
        if key not in self._sums["step"]:
            for name, count in self._counts.items():
                self._sums[name][key] = np.zeros((2, count, len(self._targets)))
        counted = ~np.isnan(values)
        for i, x in enumerate((np.where(counted, values, 0), np.where(counted, weights, 0))):
            self._sums["step"][key][i] += x.sum(axis=0)
            by_window = x.sum(axis=1)
            for name, groups in self._groups.items():
                np.add.at(self._sums[name][key][i], groups[windows], by_window)

    def sums(self, grouping: str, score: str) -> Values:
        """Returns the model's numerators and denominators, as ``[2, groups, targets]``."""
        return self._sums[grouping][MODEL, score]

    def overall(self) -> pd.DataFrame:
        """Returns a row for each target and method."""
        sums = {key: x.sum(axis=1, keepdims=True) for key, x in self._sums["step"].items()}
        return self._table(sums).drop(columns="position")

    def by(self, grouping: str) -> pd.DataFrame:
        """Returns a row for each target, method and ``position`` of a series, origin or step."""
        return self._table(self._sums[grouping])

    def wins(self) -> tuple[int, int]:
        """Counts the series' targets on which the model's MAE is the lowest, and all with one."""
        errors = {method: x for (method, name), x in self._sums["series"].items() if name == "mae"}
        own, counts = errors.pop(MODEL)
        is_best = own < np.min([x[0] for x in errors.values()], axis=0)
        return int(is_best.sum()), int((counts > 0).sum())

    def _table(self, sums: dict[tuple[str, str], Values]) -> pd.DataFrame:
        methods, names = (list(dict.fromkeys(x)) for x in zip(*sums, strict=True))
        shape = len(self._targets), len(methods), next(iter(sums.values())).shape[1]
        scores = {name: np.full(shape, np.nan) for name in names}
        for (method, name), (total, count) in sums.items():
            scores[name][:, methods.index(method)] = (total / np.where(count > 0, count, np.nan)).T
        scores["rmse"] **= 0.5
        keys = pd.MultiIndex.from_product(
            [self._targets, methods, range(shape[2])], names=["target", "method", "position"]
        )
        return pd.DataFrame({name: x.ravel() for name, x in scores.items()}, keys).reset_index()
