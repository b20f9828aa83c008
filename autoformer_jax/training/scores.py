"""Scores every window of a split, for a model and for the baselines."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from autoformer_jax.batch import Outputs
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.scaling import Values
from autoformer_jax.data.splits import Origins
from autoformer_jax.errors import UserError
from autoformer_jax.evaluation.metrics import MODEL, naive_mae, quantile_loss
from autoformer_jax.models import Model
from autoformer_jax.ops.quantiles import DECILES, at_levels, spans_median
from autoformer_jax.ops.ridge import line_forecast
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.objective import pinball_loss
from autoformer_jax.training.prediction import (
    Forecasts,
    forecasts,
)
from autoformer_jax.training.sharding import Device, DeviceMesh, own_meshes

_NAIVE = ("repeat_last", "seasonal_naive")
# This begins the name of a metric in the data's own units.
ORIGINAL = "original_"


class _Sums(NamedTuple):
    """``[windows, targets]`` sums of one kind of error, and the counts of their terms."""

    errors: Values
    counts: np.ndarray

    def times(self, factors: Values) -> "_Sums":
        """Where a factor is NaN, nothing counts."""
        return _Sums(np.nan_to_num(factors) * self.errors, self.counts * ~np.isnan(factors))


_ByMetric = dict[str, _Sums]


class Truth:
    """``[windows, horizon, targets]`` values, of which those that are not NaN count."""

    def __init__(self, values: Values) -> None:
        self.values, self._is_gap = values, np.isnan(values)
        self._counts = values.shape[1] - self._is_gap.sum(axis=1)

    def against(self, forecast: Any, deciles: Sequence[Values] = ()) -> _ByMetric:
        """A forecast without deciles stands for each of them, so its quantile loss is its MAE."""
        error = self._errors(forecast)
        sums = {"mse": np.einsum("wht,wht->wt", error, error)}
        sums["mae"] = sums["quantile_loss"] = np.abs(error, out=error).sum(axis=1)
        if deciles:
            errors = dict(zip(DECILES, map(self._errors, deciles), strict=True))
            sums["quantile_loss"] = quantile_loss(errors.__getitem__).sum(axis=1)
        return {name: _Sums(x, self._counts) for name, x in sums.items()}

    def _errors(self, forecast: Any) -> Values:
        error: Values = self.values - forecast
        if self._counts.min() < error.shape[1]:
            error[self._is_gap] = 0
        return error


def _times(sums: _ByMetric, factors: Values) -> _ByMetric:
    return {name: x.times(factors**2 if name == "mse" else factors) for name, x in sums.items()}


def _deciles(outputs: Outputs) -> list[Values]:
    """Returns none unless the model's quantiles make a band."""
    known = outputs.quantiles | {0.5: outputs.forecast}
    return list(np.moveaxis(at_levels(known, DECILES), -1, 0)) if spans_median([*known]) else []


def _errors_by_method(dataset: Dataset, part: Forecasts) -> dict[str, _ByMetric]:
    """Scores some windows, for the model and for each baseline. A metric's name gives its units."""
    rows, values = part.origins, dataset.actuals(part.origins)
    values[:, : dataset.config.lead] = np.nan
    faults = dataset.scale(values, rows) if dataset.given else np.nan
    target = np.where(part.observed, part.batch.target, faults)
    truth, scaled = Truth(values), Truth(np.where(np.isnan(values), np.nan, target))
    # Without transforms, errors in the two units differ by a factor.
    is_linear, deviation = not dataset.config.transforms, dataset.scales(rows)[1][:, 0]
    history = dataset.shapes.select_targets(dataset.host_windows(rows).inputs.history)
    line, both = line_forecast(dataset.line, np.asarray(history)), {}
    learned: dict[str, Any] = {
        MODEL: [part.outputs.forecast, *_deciles(part.outputs)],
        "line": [line],
    }
    for name, (forecast, *deciles) in learned.items():
        own = scaled.against(forecast, deciles)
        if is_linear:
            both[name] = own, _times(own, deviation)
        else:
            forecast, *deciles = (dataset.unscale(x, rows) for x in (forecast, *deciles))
            both[name] = own, truth.against(forecast, deciles)
    for name, season in zip(_NAIVE, (1, dataset.seasons(rows)), strict=True):
        own = truth.against(naive := dataset.naive(rows, np.asarray(season)))
        other = _times(own, 1 / deviation) if is_linear else None
        both[name] = other or scaled.against(dataset.scale(naive, rows)), own
    if part.outputs.quantiles:
        batch = dataclasses.replace(part.batch, target=scaled.values)  # type: ignore[arg-type]
        losses = np.where(np.isnan(scaled.values), 0, pinball_loss(part.outputs, batch))
        both[MODEL][0]["pinball"] = _Sums(losses.sum(axis=1), both[MODEL][0]["mae"].counts)
    return {
        name: own | {ORIGINAL + metric: x for metric, x in original.items()}
        for name, (own, original) in both.items()
    }


def _mase_units(dataset: Dataset) -> Values:
    """Returns the ``[series, targets]`` mean seasonal changes of the training rows, or NaN."""
    panel, ends = dataset.given or dataset.panel, dataset.splits.ends[:, 0]
    if dataset.config.corpus:  # It holds only the windows.
        return np.full((len(ends), len(dataset.shapes.targets)), np.nan)
    units = naive_mae(panel, dataset.shapes.channels, dataset.season, ends[ends < panel.ends])
    return units[:, dataset.shapes.targets]


class Scores:
    """The errors of a model's forecasts from these ``origins``, and the baselines', in detail."""

    def __init__(self, dataset: Dataset, origins: Origins, parts: Iterable[Forecasts]) -> None:
        if not len(origins):
            raise UserError("Give one or more origins to score.")
        units, by_window, by_target = _mase_units(dataset), [], []
        for part in parts:
            found, series = _errors_by_method(dataset, part), dataset.panel.series_of(part.origins)
            for sums in found.values():
                sums["mase"] = sums[ORIGINAL + "mae"].times(1 / units[series])
            by_window.append(jax.tree.map(lambda x: x.sum(axis=1), found))
            by_target.append(jax.tree.map(lambda x: x.sum(axis=0), found[MODEL]))
        self._dataset, self._origins = dataset, np.asarray(origins)
        self._by_window = jax.tree.map(lambda *x: np.concatenate(x), *by_window)
        self._by_target = jax.tree.map(lambda *x: sum(x), *by_target)

    def summary(self) -> dict[str, Any]:
        """Returns what `score` does."""
        names, corpora = self._dataset.target_names, self._dataset.corpora_of(self._origins)
        by_target = {name: _means(self._by_target, i) for i, name in enumerate(names)}
        by_corpus = {name: self._of_windows(windows) for name, windows in corpora.items()}
        whole = self._of_windows(np.arange(len(self._origins))) | {"by_target": by_target}
        return whole | ({"by_corpus": by_corpus} if len(by_corpus) > 1 else {})

    def by_window(self) -> pd.DataFrame:
        """Returns what errors.parquet holds: a row for each method and window."""
        panel, first = self._dataset.panel, self._origins
        windows = {
            "series": np.asarray(panel.keys)[panel.series_of(first)],
            "start": panel.frame.index[first],
            "end": panel.frame.index[first + self._dataset.shapes.horizon - 1],
        }
        frames = []
        for method, sums in self._by_window.items():
            with np.errstate(invalid="ignore"):
                means = {name: x.errors / x.counts for name, x in sums.items()}
            own = {"method": method, **windows, "values": sums["mae"].counts, **means}
            frames.append(pd.DataFrame(own))
        return pd.concat(frames, ignore_index=True)

    def _of_windows(self, windows: np.ndarray) -> dict[str, Any]:
        means = {method: _means(sums, windows) for method, sums in self._by_window.items()}
        return {"windows": len(windows), **means.pop(MODEL), "baselines": means}


def _means(sums: _ByMetric, chosen: Any) -> dict[str, Any]:
    """A metric with no values to count is None, since JSON has no NaN."""
    scaled: dict[str, Any] = {}
    original: dict[str, Any] = {}
    for name, (errors, counts) in sums.items():
        count = counts[chosen].sum()
        mean = float(errors[chosen].sum() / count) if count else None
        (original if name.startswith(ORIGINAL) else scaled)[name.removeprefix(ORIGINAL)] = mean
    return scaled | {"original_units": original}


@own_meshes()
def score(
    model: Model,
    dataset: Dataset,
    origins: Origins,
    *,
    batch_size: int = TrainConfig.batch_size,
    devices: Sequence[Device] | None = None,
) -> dict[str, Any]:
    """Computes a model's errors on the given windows of a data set.

    Args:
        model: The model, which takes and returns scaled values.
        dataset: The data, loaded with the model's shapes and its kind of marks.
        origins: The origins of the windows, such as ``dataset.splits.test``. Each window is scored
            exactly once.
        batch_size: The number of windows in one forward pass.
        devices: The devices to split each batch over. None uses all devices. Every process that
            owns one of them must call this function.

    Returns:
        A dict. ``windows`` is the number of windows. ``mse``, ``mae`` and ``quantile_loss`` are
        measured on scaled values, and again under ``original_units``. ``mase`` is the mean absolute
        scaled error. ``by_target`` and ``baselines`` repeat those figures for each target and each
        baseline, and ``by_corpus`` for each corpus of a mixture. A model with quantiles also gets
        ``pinball``, the loss at its own levels on scaled values.
    """
    parts = forecasts(model, dataset, origins, batch_size, DeviceMesh.of(devices))
    return Scores(dataset, origins, parts).summary()
