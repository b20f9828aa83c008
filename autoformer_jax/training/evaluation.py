"""Scores every window of a split, to choose weights or to compare with the baselines."""

import collections
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.scaling import Values
from autoformer_jax.data.splits import Origins
from autoformer_jax.errors import UserError
from autoformer_jax.models import Model
from autoformer_jax.ops.precision import full_precision
from autoformer_jax.ops.ridge import line_forecast
from autoformer_jax.training.config import TrainConfig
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
    """A forecast's squared and absolute errors by target, scaled and in original units."""

    def __init__(self) -> None:
        # Each is [units, targets], and the sums have the two kinds of error before that.
        self.sums: Any = 0.0
        self.counts: Any = 0

    def add(self, scaled: "_Sums", original: "_Sums") -> None:
        self.sums += np.stack([x.errors.sum(axis=1) for x in (scaled, original)], axis=1)
        self.counts += np.stack([x.counts.sum(axis=0) for x in (scaled, original)])

    def figures(self, target: int | None = None) -> dict[str, Any]:
        """Returns the MSE and the MAE, or None for a target with no values: JSON has no NaN."""
        chosen = slice(None) if target is None else [target]
        sums, counts = self.sums[..., chosen].sum(axis=-1), self.counts[:, chosen].sum(axis=-1)
        with np.errstate(invalid="ignore"):
            means = (sums / counts).T.tolist()
        scaled, original = (
            dict(zip(("mse", "mae"), own if count or target is None else [None] * 2, strict=True))
            for own, count in zip(means, counts, strict=True)
        )
        return scaled | {"original_units": original}


class _Sums(NamedTuple):
    """``[2, windows, targets]`` sums of squared and absolute errors, and their counts."""

    errors: Values
    counts: np.ndarray

    def times(self, factors: Values) -> "_Sums":
        return _Sums(self.errors * np.stack([factors**2, factors]), self.counts)


class _Truth:
    """``[windows, horizon, targets]`` values, of which those that are not NaN count."""

    def __init__(self, values: Values) -> None:
        self.values, self._is_gap = values, np.isnan(values)
        self._counts = values.shape[1] - self._is_gap.sum(axis=1)

    def against(self, forecast: Any) -> _Sums:
        error = forecast - self.values
        if self._counts.min() < error.shape[1]:
            error[self._is_gap] = 0
        squared = np.einsum("wht,wht->wt", error, error)
        return _Sums(np.stack([squared, np.abs(error, out=error).sum(axis=1)]), self._counts)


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
    errors: dict[str, Errors] = collections.defaultdict(Errors)
    for part in forecasts(model, dataset, origins, batch_size, DeviceMesh.of(devices)):
        rows, values, batch = part.origins, dataset.actuals(part.origins), part.batch
        values[:, : dataset.config.lead] = np.nan
        target = np.where(
            part.observed, batch.target, dataset.scale(values, rows) if dataset.given else np.nan
        )
        counted, deviation = ~np.isnan(values + target), dataset.scales(rows)[1][:, 0]
        truth, scaled = _Truth(values), _Truth(np.where(counted, target, np.nan))
        if part.outputs.quantiles:
            batch = dataclasses.replace(batch, target=np.nan_to_num(target))  # type: ignore[arg-type]
            pinball.add(pinball_loss(part.outputs, batch), counted)
        # Without transforms, errors in the two units differ by a factor.
        is_linear = not dataset.config.transforms
        history = dataset.shapes.select_targets(dataset.host_windows(rows).inputs.history)
        line = line_forecast(dataset.line, np.asarray(history))
        for name, forecast in (("model", part.outputs.forecast), ("line", line)):
            own = scaled.against(forecast)
            other = own.times(deviation) if is_linear else None
            errors[name].add(own, other or truth.against(dataset.unscale(forecast, rows)))
        for name, season in zip(_NAIVE, (1, dataset.seasons(rows)), strict=True):
            own = truth.against(naive := dataset.naive(rows, np.asarray(season)))
            other = own.times(1 / deviation) if is_linear else None
            errors[name].add(other or scaled.against(dataset.scale(naive, rows)), own)

    names = dataset.target_names
    return {
        "windows": len(origins),
        **errors["model"].figures(),
        **({"pinball": float(pinball.over(None))} if np.any(pinball.counts) else {}),
        "baselines": {name: errors[name].figures() for name in (*_NAIVE, "line")},
        "by_target": {name: errors["model"].figures(i) for i, name in enumerate(names)},
    }


def validate(
    members: Members, dataset: Dataset, config: TrainConfig, mesh: DeviceMesh
) -> list[Validation]:
    """Scores each member on the validation windows. The caller reports one that has diverged."""
    metric, origins = config.select_by, dataset.splits.validation
    errors, means = [Errors() for _ in members.models], [Mean() for _ in members.models]
    chunks = []
    with np.errstate(over="ignore", invalid="ignore"):
        for parts in forecasts_of_each(members, dataset, origins, config.batch_size, mesh):
            truth = _Truth(np.where(parts[0].observed, parts[0].batch.target, np.nan))
            for own, mean, part in zip(errors, means, parts, strict=True):
                own.add(sums := truth.against(part.outputs.forecast), sums)
                if not callable(metric) and metric != "mse":
                    mean.add(errors_by_value(metric, part.outputs, part.batch), part.observed)
            if callable(metric):
                chunks.append([part.outputs for part in parts])
        scores = squared = [own.figures()["mse"] for own in errors]
        if callable(metric):
            batch = dataset.host_windows(np.asarray(origins))
            every = (joined(outputs) for outputs in zip(*chunks, strict=True))
            cast = functools.partial(jax.tree.map, lambda x: x.astype(batch.target.dtype))
            with full_precision():
                scores = [observed_mean(metric(cast(outputs), batch), batch) for outputs in every]
        elif metric != "mse":
            scores = [mean.over(None) for mean in means]
    return [Validation(mse, float(score)) for mse, score in zip(squared, scores, strict=True)]
