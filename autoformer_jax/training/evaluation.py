"""Scores every window of a split, beside the naive forecasts."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from autoformer_jax import ops
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.windows import Series, Shapes, cut_windows
from autoformer_jax.errors import UserError, require_integer
from autoformer_jax.models import Autoformer
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.sharding import AXIS, Device, DeviceMesh
from autoformer_jax.training.step import PADDING

ErrorSums = tuple[jax.Array, jax.Array]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Errors:
    """A forecast's errors over a split.

    Attributes:
        mean: ``[..., 2, targets]``, each target's mean squared and mean absolute error.
        windows: How many the devices counted.
    """

    mean: NDArray[np.float64]
    windows: int


def score(
    model: Autoformer,
    dataset: Dataset,
    origins: Sequence[int],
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
    first = max(dataset.shapes.context, dataset.season)
    last = len(dataset.table) - dataset.shapes.horizon
    if not len(origins) or min(origins) < first or max(origins) > last:
        raise UserError(f"Give one or more origins to score, all within {first}..{last}.")
    if model.shapes != dataset.shapes:
        raise UserError(f"The model is built for {model.shapes}; the data has {dataset.shapes}.")
    deviation = dataset.target_scaler.deviation
    work = dataset, origins, batch_size, DeviceMesh.of(devices)
    errors = model_errors(model, *work)
    seasons = {"repeat_last": 1, "seasonal_naive": dataset.season}
    return {
        "windows": errors.windows,
        **_figures(errors.mean, deviation),
        "baselines": {
            name: _figures(naive_errors(season, *work).mean, deviation)
            for name, season in seasons.items()
        },
        "by_target": {
            name: _figures(errors.mean[:, [i]], deviation[[i]])
            for i, name in enumerate(dataset.target_names)
        },
    }


def model_errors(
    model: Autoformer, dataset: Dataset, origins: Sequence[int], batch_size: int, mesh: DeviceMesh
) -> Errors:
    """The model's errors on scaled values."""
    placed = mesh.replicate((model, dataset.series))
    return _split_over(mesh, functools.partial(_model_batch(mesh), *placed), origins, batch_size)


def naive_errors(
    season: int, dataset: Dataset, origins: Sequence[int], batch_size: int, mesh: DeviceMesh
) -> Errors:
    """The errors of repeating the last ``season`` rows, which may reach beyond the context."""
    placed = mesh.replicate((np.int32(season), dataset.series))
    batch = functools.partial(_naive_batch(mesh, dataset.shapes), *placed)
    return _split_over(mesh, batch, origins, batch_size)


def error_sums(
    forecast: jax.Array, target: jax.Array, origins: jax.Array, axis_name: str | None = None
) -> ErrorSums:
    """The ``[2, targets]`` sum of the windows' mean errors, and the count of those windows."""
    shard = ops.Shard(mask=origins != PADDING, axis_name=axis_name)
    error = forecast - target.astype(forecast.dtype)
    errors = jnp.stack([(error**2).mean(axis=1), jnp.abs(error).mean(axis=1)], axis=1)
    return (
        shard.across_devices(shard.local_sum(errors)),
        shard.across_devices(shard.local_sum(jnp.ones_like(origins))),
    )


def sum_over_windows(
    batch_sums: Callable[[NDArray[np.int32]], ErrorSums],
    origins: Sequence[int],
    batch_size: int,
    mesh: DeviceMesh,
) -> Errors:
    """Adds up batches of ``origins``, the last of them padded to the one compiled shape."""
    require_integer("batch_size", batch_size, 1)
    batch_size = min(batch_size, len(origins))
    padding = (0, -len(origins) % batch_size)
    padded = np.pad(np.asarray(origins, np.int32), padding, constant_values=PADDING)
    batches = mesh.fetch([batch_sums(batch) for batch in padded.reshape(-1, batch_size)])
    sums, counts = zip(*batches, strict=True)
    windows = int(np.sum(counts, axis=0).max())  # Members of a sweep each count the same.
    return Errors(mean=np.asarray(sums, np.float64).sum(axis=0) / windows, windows=windows)


def _split_over(
    mesh: DeviceMesh,
    batch_sums: Callable[[jax.Array], ErrorSums],
    origins: Sequence[int],
    batch_size: int,
) -> Errors:
    def split(batch: NDArray[np.int32]) -> ErrorSums:
        return batch_sums(mesh.join(mesh.own_rows(batch, fill=PADDING)))

    return sum_over_windows(split, origins, batch_size, mesh)


@functools.cache
def _model_batch(mesh: DeviceMesh) -> Any:
    def sums(model: Autoformer, series: Series, origins: jax.Array) -> ErrorSums:
        batch = cut_windows(series, origins, model.shapes)
        return error_sums(model(batch.inputs).forecast, batch.target, origins, AXIS)

    return mesh.jit(sums, split=(False, False, True))


@functools.cache
def _naive_batch(mesh: DeviceMesh, shapes: Shapes) -> Any:
    def sums(season: jax.Array, series: Series, origins: jax.Array) -> ErrorSums:
        offsets = jnp.arange(shapes.horizon, dtype=origins.dtype) % season - season
        forecast = shapes.select_targets(series.values[origins[:, None] + offsets[None, :]])
        return error_sums(forecast, cut_windows(series, origins, shapes).target, origins, AXIS)

    return mesh.jit(sums, split=(False, False, True))


def _figures(errors: NDArray[np.float64], deviation: NDArray[np.float64]) -> dict[str, Any]:
    squared, absolute = errors
    return {
        "mse": float(squared.mean()),
        "mae": float(absolute.mean()),
        "original_units": {
            "mse": float((squared * deviation**2).mean()),
            "mae": float((absolute * deviation).mean()),
        },
    }
