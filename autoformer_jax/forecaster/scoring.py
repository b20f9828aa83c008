"""Adds up a backtest's errors, by series and by step."""

import collections
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.data.transforms import Values
from autoformer_jax.forecaster.backtest import MODEL
from autoformer_jax.forecaster.distribution import Distribution
from autoformer_jax.ops.pinball import pinball
from autoformer_jax.tables.panel import Indices

_DECILES = [tenth / 10 for tenth in range(1, 10)]


class Tally:
    """The sums from which every score of every method is made."""

    def __init__(self, series: int, horizon: int, targets: tuple[str, ...]) -> None:
        self._targets = targets
        # By method and score: a numerator and a denominator, as [2, series or steps, targets].
        self._by_series: dict[tuple[str, str], Values] = collections.defaultdict(
            lambda: np.zeros((2, series, len(targets)))
        )
        self._by_step: dict[tuple[str, str], Values] = collections.defaultdict(
            lambda: np.zeros((2, horizon, len(targets)))
        )

    def add(
        self, method: str, series: Indices, forecast: Values, truth: Values, units: Values
    ) -> None:
        """Takes ``[windows, horizon, targets]`` values, and MASE's ``[windows, targets]`` units."""
        error = forecast - truth
        terms = {"mae": abs(error), "rmse": error**2, "mase": abs(error) / units[:, None]}
        for name, values in terms.items():
            self._add((method, name), series, values)
        self._add((method, "wape"), series, abs(error), abs(truth))
        self._add((method, "bias"), series, error)

    def add_spread(
        self, series: Indices, ahead: Distribution, truth: Values, levels: list[float]
    ) -> None:
        """Scores the model's quantiles: by twice their mean pinball loss, and by coverage."""
        lead = ahead.data.config.lead
        losses: Any = sum(pinball(truth - ahead.quantile(x)[:, lead:], x) for x in _DECILES)
        self._add((MODEL, "quantile_loss"), series, 2 * losses / len(_DECILES))
        for level in levels:
            low, high = (x[:, lead:] for x in ahead.band(level))
            inside = np.where(np.isnan(truth), np.nan, (low <= truth) & (truth <= high))
            self._add((MODEL, f"coverage_{level:g}"), series, inside)

    def _add(
        self, key: tuple[str, str], series: Indices, values: Values, weights: Any = 1.0
    ) -> None:
        counted = ~np.isnan(values)
        for i, x in enumerate((np.where(counted, values, 0), np.where(counted, weights, 0))):
            self._by_step[key][i] += x.sum(axis=0)
            np.add.at(self._by_series[key][i], series, x.sum(axis=1))

    def overall(self) -> pd.DataFrame:
        """Returns a row for each target and method."""
        sums = {key: x.sum(axis=1, keepdims=True) for key, x in self._by_step.items()}
        return self._table(sums).drop(columns="position")

    def by_step(self) -> pd.DataFrame:
        """Returns a row for each target, method and step."""
        table = self._table(self._by_step).rename(columns={"position": "step"})
        return table.assign(step=table["step"] + 1)

    def by_series(self, series: Indices) -> pd.DataFrame:
        """Returns a row for each of these series, target and method, with its ``position``."""
        table = self._table(self._by_series).sort_values("position", kind="stable")
        return table[table["position"].isin(series)].reset_index(drop=True)

    def wins(self) -> tuple[int, int]:
        """Counts the series' targets on which the model's MAE is the lowest, and all with one."""
        errors = {method: x for (method, name), x in self._by_series.items() if name == "mae"}
        own, counts = errors.pop(MODEL)
        return int((own < np.min([x[0] for x in errors.values()], axis=0)).sum()), int(
            (counts > 0).sum()
        )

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
