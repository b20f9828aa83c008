"""Scores the validation windows, to choose weights."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.ops.precision import full_precision
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.objective import errors_by_value, observed_mean
from autoformer_jax.training.prediction import Members, forecasts_of_each, joined
from autoformer_jax.training.scores import Truth
from autoformer_jax.training.sharding import DeviceMesh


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


def validate(
    members: Members, dataset: Dataset, config: TrainConfig, mesh: DeviceMesh
) -> list[Validation]:
    """Scores each member on the validation windows. The caller reports one that has diverged."""
    metric, origins = config.select_by, dataset.splits.validation
    errors, means = [list[Any]() for _ in members.models], [Mean() for _ in members.models]
    chunks = []
    with np.errstate(over="ignore", invalid="ignore"):
        for parts in forecasts_of_each(members, dataset, origins, config.batch_size, mesh):
            truth = Truth(np.where(parts[0].observed, parts[0].batch.target, np.nan))
            for own, mean, part in zip(errors, means, parts, strict=True):
                own.append([x.sum(axis=1) for x in truth.against(part.outputs.forecast)["mse"]])
                if not callable(metric) and metric != "mse":
                    mean.add(errors_by_value(metric, part.outputs, part.batch), part.observed)
            if callable(metric):
                chunks.append([part.outputs for part in parts])
        sums = [np.concatenate(own, axis=1) for own in errors]
        scores = squared = [float(total.sum() / counts.sum()) for total, counts in sums]
        if callable(metric):
            batch = dataset.host_windows(np.asarray(origins))
            every = (joined(outputs) for outputs in zip(*chunks, strict=True))
            cast = functools.partial(jax.tree.map, lambda x: x.astype(batch.target.dtype))
            with full_precision():
                scores = [float(observed_mean(metric(cast(x), batch), batch)) for x in every]
        elif metric != "mse":
            scores = [mean.over(None) for mean in means]
    return [Validation(mse, float(score)) for mse, score in zip(squared, scores, strict=True)]
