"""Scores every window of a split, to choose weights or to compare with the baselines."""

import collections
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.splits import Origins
from autoformer_jax.data.transforms import Values
from autoformer_jax.errors import UserError
from autoformer_jax.models import Model
from autoformer_jax.ops.line import line_forecast
from autoformer_jax.ops.precision import full_precision
from autoformer_jax.training.config import Loss, TrainConfig
from autoformer_jax.training.objective import errors_by_value, observed_mean, pinball_loss
from autoformer_jax.training.prediction import Members, forecasts, forecasts_of_each, joined
from autoformer_jax.training.sharding import Device, DeviceMesh

_NAIVE = ("repeat_last", "seasonal_naive")


class Validation(NamedTuple):
    """A model's MSE on the validation windows, and the score that ``train.select_by`` names."""

    mse: float
    score: float


class Mean:
    """A running mean of ``[windows, horizon, targets]`` values, by step and target."""

    def __init__(self) -> None:
        self.sums: Any = 0.0
        self.counts: Any = 0

    def add(self, values: Any, counted: np.ndarray) -> None:
        self.sums += values.sum(axis=0, where=counted)
        self.counts += counted.sum(axis=0)

    def over(self, axis: int | tuple[int, ...] | None) -> Any:
        """Returns the mean over steps (0) or targets (1). It is NaN where nothing was counted."""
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

    Args:
        model: Takes and gives scaled values.
        dataset: The data, with the model's shapes and its kind of marks.
        origins: Those of the windows to score.
        batch_size: Windows in one forward pass.
        devices: Those to split each batch over. None: all. Every process that owns one must call
            this.

    Returns:
        ``windows``, the count; ``mse`` and ``mae`` on scaled values; the same two under
        ``original_units``; and those figures for each of ``by_target`` and ``baselines``. For a
        model that gives quantiles, also ``pinball``, their loss on scaled values.
    """
    if not len(origins):
        raise UserError("Give one or more origins to score.")
    pinball = Mean()
    scaled: dict[str, Errors] = collections.defaultdict(Errors)
    original: dict[str, Errors] = collections.defaultdict(Errors)
    for part in forecasts(model, dataset, origins, batch_size, DeviceMesh.of(devices)):
        rows, truth = part.origins, dataset.truth(part.origins)
        truth[:, : dataset.config.lead] = np.nan
        scaled_truth = np.where(np.isnan(truth) | ~part.observed, np.nan, part.batch.target)
        if part.outputs.quantiles:
            pinball.add(pinball_loss(part.outputs, part.batch), ~np.isnan(scaled_truth))
        history = dataset.shapes.select_targets(dataset.host_windows(rows).inputs.history)
        line = line_forecast(dataset.line, np.asarray(history))
        for name, forecast in (("model", np.asarray(part.outputs.forecast)), ("line", line)):
            scaled[name].add(forecast, scaled_truth)
            original[name].add(dataset.unscale(forecast, rows), truth)
        for name, season in zip(_NAIVE, (1, dataset.seasons(rows)), strict=True):
            naive = dataset.naive(rows, np.asarray(season))
            scaled[name].add(dataset.scale(naive, rows), scaled_truth)
            original[name].add(naive, truth)

    def figures(name: str, target: int | None = None) -> dict[str, Any]:
        return _figures(scaled[name], target) | {"original_units": _figures(original[name], target)}

    return {
        "windows": len(origins),
        **figures("model"),
        **({"pinball": float(pinball.over(None))} if np.any(pinball.counts) else {}),
        "baselines": {name: figures(name) for name in (*_NAIVE, "line")},
        "by_target": {name: figures("model", i) for i, name in enumerate(dataset.target_names)},
    }


def validate(
    members: Members, dataset: Dataset, config: TrainConfig, mesh: DeviceMesh
) -> list[Validation]:
    """Scores each member on the validation windows. The caller reports one that has diverged."""
    metric, origins = config.select_by, dataset.splits.validation
    names: list[Loss] = ["mse"] if callable(metric) or metric == "mse" else ["mse", metric]
    means = [{name: Mean() for name in names} for _ in members.models]
    chunks = []
    with np.errstate(over="ignore", invalid="ignore"):
        for parts in forecasts_of_each(members, dataset, origins, config.batch_size, mesh):
            for own, part in zip(means, parts, strict=True):
                for name, mean in own.items():
                    mean.add(errors_by_value(name, part.outputs, part.batch), part.observed)
            if callable(metric):
                chunks.append([part.outputs for part in parts])
        scores = [own[names[-1]].over(None) for own in means]
        if callable(metric):
            batch = dataset.host_windows(np.asarray(origins))
            every = (joined(outputs) for outputs in zip(*chunks, strict=True))
            cast = functools.partial(jax.tree.map, lambda x: x.astype(batch.target.dtype))
            with full_precision():
                scores = [observed_mean(metric(cast(outputs), batch), batch) for outputs in every]
    return [
        Validation(float(m["mse"].over(None)), float(s)) for m, s in zip(means, scores, strict=True)
    ]


def _figures(errors: Errors, target: int | None) -> dict[str, float | None]:
    """Returns the MSE and the MAE, or None for a target with no values, since JSON has no NaN."""
    means = {"mse": errors.squared, "mae": errors.absolute}
    found = {k: m.over(None) if target is None else m.over(0)[target] for k, m in means.items()}
    counted = target is None or errors.squared.counts[:, target].any()
    return {name: float(value) if counted else None for name, value in found.items()}
