"""Scores every window of a split, beside the naive forecasts and the line."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.line import line_forecast
from autoformer_jax.data.splits import Origins
from autoformer_jax.data.transforms import Values
from autoformer_jax.errors import UserError
from autoformer_jax.models import Model
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.prediction import forecasts
from autoformer_jax.training.sharding import Device, DeviceMesh


class Mean:
    """A running mean of ``[windows, horizon, targets]`` values, by step and target."""

    def __init__(self) -> None:
        self.sums: Any = 0.0
        self.counts: Any = 0

    def add(self, values: np.ndarray, counted: np.ndarray) -> None:
        self.sums += values.sum(axis=0, where=counted)
        self.counts += counted.sum(axis=0)

    def over(self, axis: int | tuple[int, ...] | None) -> Any:
        """Axis 0 is the step and 1 the target. NaN where nothing was counted."""
        with np.errstate(invalid="ignore"):
            return self.sums.sum(axis) / self.counts.sum(axis)


class Errors:
    """A forecast's squared and absolute errors, over the values that were observed."""

    def __init__(self) -> None:
        self.squared, self.absolute = Mean(), Mean()

    def add(self, forecast: Values, truth: Values) -> None:
        error, counted = forecast - truth, ~np.isnan(truth)
        self.squared.add(error**2, counted)
        self.absolute.add(np.abs(error), counted)


def score(
    model: Model,
    dataset: Dataset,
    origins: Origins,
    *,
    batch_size: int = TrainConfig.batch_size,
    devices: Sequence[Device] | None = None,
) -> dict[str, Any]:
    """Scores the windows at ``origins``, such as ``dataset.splits.test``, each exactly once.

    Each batch is split over ``devices``, or over all. Every process that owns one must call this.

    Returns:
        ``windows``, the count; ``mse`` and ``mae`` on scaled values; the same two under
        ``original_units``; and those figures for each of ``by_target`` and ``baselines``.
    """
    if not len(origins):
        raise UserError("Give one or more origins to score.")
    seasons, windows = {"repeat_last": 1, "seasonal_naive": dataset.season}, 0
    scaled: dict[str, Errors] = collections.defaultdict(Errors)
    original: dict[str, Errors] = collections.defaultdict(Errors)
    for part in forecasts(model, dataset, origins, batch_size, DeviceMesh.of(devices)):
        rows, windows = part.origins, windows + len(part.origins)
        truth = dataset.truth(rows)
        scaled_truth = np.where(np.isnan(truth), np.nan, part.truth)
        line = line_forecast(dataset.line, dataset.series, dataset.shapes, rows)
        for name, forecast in (("model", part.forecast), ("line", line)):
            scaled[name].add(forecast, scaled_truth)
            original[name].add(dataset.unscale(forecast, rows), truth)
        for name, season in seasons.items():
            naive = dataset.naive(rows, season)
            scaled[name].add(dataset.scale(naive, rows), scaled_truth)
            original[name].add(naive, truth)

    def figures(name: str, target: int | None = None) -> dict[str, Any]:
        return _figures(scaled[name], target) | {"original_units": _figures(original[name], target)}

    return {
        "windows": windows,
        **figures("model"),
        "baselines": {name: figures(name) for name in (*seasons, "line")},
        "by_target": {name: figures("model", i) for i, name in enumerate(dataset.target_names)},
    }


def scaled_mse(
    model: Model, dataset: Dataset, origins: Origins, batch_size: int, mesh: DeviceMesh
) -> float:
    """The figure that weights are chosen by."""
    squared = Mean()
    with np.errstate(over="ignore", invalid="ignore"):  # The caller reports a model that diverged.
        for part in forecasts(model, dataset, origins, batch_size, mesh):
            squared.add((part.forecast - part.truth) ** 2, ~np.isnan(part.truth))
    return float(squared.over(None))


def _figures(errors: Errors, target: int | None) -> dict[str, float | None]:
    """None for a target with no values, since JSON has no NaN."""
    means = {"mse": errors.squared, "mae": errors.absolute}
    found = {k: m.over(None) if target is None else m.over(0)[target] for k, m in means.items()}
    counted = target is None or errors.squared.counts[:, target].any()
    return {name: float(value) if counted else None for name, value in found.items()}
