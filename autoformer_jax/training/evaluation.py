"""Scores every window of a split, beside the naive forecasts."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.windows import Series, Shapes, cut_windows
from autoformer_jax.errors import UserError, require_integer
from autoformer_jax.models import Autoformer
from autoformer_jax.training.config import TrainConfig

# [2, targets]: each target's mean squared error, then its mean absolute error.
Errors = NDArray[np.float64]


def score(
    model: Autoformer,
    dataset: Dataset,
    origins: Sequence[int],
    *,
    batch_size: int = TrainConfig.batch_size,
) -> dict[str, Any]:
    """Scores the windows at ``origins``, such as ``dataset.splits.test``, each exactly once.

    Returns:
        ``windows``, the count; ``mse`` and ``mae`` on scaled values; the same two under
        ``original_units``; and those figures for each of ``by_target`` and ``baselines``.
    """
    first = max(dataset.shapes.context, dataset.season)
    last = len(dataset.table) - dataset.shapes.horizon
    if not len(origins) or min(origins) < first or max(origins) > last:
        raise UserError(f"Give one or more origins to score, all within {first}..{last}.")
    if model.shapes != dataset.shapes:
        raise UserError(f"The model is built for {model.shapes}; the data has {dataset.shapes}.")
    deviation = dataset.target_scaler.deviation
    errors = model_errors(model, dataset, origins, batch_size)
    seasons = {"repeat_last": 1, "seasonal_naive": dataset.season}
    return {
        "windows": len(origins),
        **_figures(errors, deviation),
        "baselines": {
            name: _figures(naive_errors(season, dataset, origins, batch_size), deviation)
            for name, season in seasons.items()
        },
        "by_target": {
            name: _figures(errors[:, [i]], deviation[[i]])
            for i, name in enumerate(dataset.target_names)
        },
    }


def model_errors(
    model: Autoformer, dataset: Dataset, origins: Sequence[int], batch_size: int
) -> Errors:
    """The model's errors on scaled values."""
    errors = functools.partial(_model_batch, model, dataset.series)
    return _mean_over_windows(errors, origins, batch_size)


def naive_errors(season: int, dataset: Dataset, origins: Sequence[int], batch_size: int) -> Errors:
    """The errors of repeating the last ``season`` rows, which may reach beyond the context."""
    errors = functools.partial(_naive_batch, dataset.shapes, season, dataset.series)
    return _mean_over_windows(errors, origins, batch_size)


@jax.jit
def _model_batch(model: Autoformer, series: Series, origins: jax.Array) -> jax.Array:
    batch = cut_windows(series, origins, model.shapes)
    return _window_errors(model(batch.inputs).forecast, batch.target)


@functools.partial(jax.jit, static_argnums=0)
def _naive_batch(shapes: Shapes, season: int, series: Series, origins: jax.Array) -> jax.Array:
    offsets = jnp.arange(shapes.horizon, dtype=origins.dtype) % season - season
    forecast = shapes.select_targets(series.values[origins[:, None] + offsets[None, :]])
    return _window_errors(forecast, cut_windows(series, origins, shapes).target)


def _window_errors(forecast: jax.Array, target: jax.Array) -> jax.Array:
    """``[batch, 2, targets]``."""
    error = forecast - target.astype(forecast.dtype)
    return jnp.stack([(error**2).mean(axis=1), jnp.abs(error).mean(axis=1)], axis=1)


def _mean_over_windows(
    batch_errors: Callable[[NDArray[np.int32]], jax.Array], origins: Sequence[int], batch_size: int
) -> Errors:
    require_integer("batch_size", batch_size, 1)
    count = len(origins)
    batch_size = min(batch_size, count)
    # The last batch is padded to the one compiled shape, and the padding dropped again here.
    padded = np.pad(np.asarray(origins, np.int32), (0, -count % batch_size), mode="edge")
    batches = [batch_errors(batch) for batch in padded.reshape(-1, batch_size)]
    mean: Errors = np.concatenate(jax.device_get(batches))[:count].mean(axis=0, dtype=np.float64)
    return mean


def _figures(errors: Errors, deviation: NDArray[np.float64]) -> dict[str, Any]:
    squared, absolute = errors
    return {
        "mse": float(squared.mean()),
        "mae": float(absolute.mean()),
        "original_units": {
            "mse": float((squared * deviation**2).mean()),
            "mae": float((absolute * deviation).mean()),
        },
    }
