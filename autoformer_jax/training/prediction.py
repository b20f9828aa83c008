"""Forecasts any number of windows, a batch at a time."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.panel import Rows
from autoformer_jax.data.splits import Origins
from autoformer_jax.data.transforms import Values
from autoformer_jax.data.windows import Batch, Inputs, Series, Shapes, cut_windows
from autoformer_jax.errors import UserError, require_integer
from autoformer_jax.models import Autoformer
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.sharding import DeviceMesh
from autoformer_jax.training.step import PADDING

# The values that the devices work out before the host waits for them.
_VALUES_IN_FLIGHT = 200_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Forecasts:
    """Some windows' scaled values, each ``[windows, horizon, targets]``.

    Attributes:
        origins: ``[windows]``.
        forecast: The model's.
        trend: Its trend part.
        truth: What followed. NaN: not observed.
    """

    origins: Rows
    forecast: Values
    trend: Values
    truth: Values


def padded_batches(origins: Origins, batch_size: int) -> np.ndarray:
    """``[batches, size]``, the last padded. Few origins keep the usual size, to compile once."""
    require_integer("batch_size", batch_size, 1)
    size = min(batch_size, max(len(origins), TrainConfig.batch_size))
    rows = np.asarray(origins, np.int32)
    return np.pad(rows, (0, -len(rows) % size), constant_values=PADDING).reshape(-1, size)


def forecasts(
    model: Autoformer, dataset: Dataset, origins: Origins, batch_size: int, mesh: DeviceMesh
) -> Iterator[Forecasts]:
    """Yields every window once, in order. Each process of the mesh must take them all."""
    if model.shapes != dataset.shapes:
        raise UserError(f"The model is built for {model.shapes}; the data has {dataset.shapes}.")
    batches = padded_batches(dataset.checked(origins), batch_size)
    model, series = mesh.replicate((model, dataset.series))
    leaves, structure = jax.tree.flatten(model)  # Flax is slow to do it at every call.
    cut, forward = _cut(mesh, dataset.shapes), _forward(mesh, structure)
    values = batches.shape[1] * dataset.shapes.horizon * len(dataset.shapes.targets)
    together = max(_VALUES_IN_FLIGHT // values, 1)
    for first in range(0, len(batches), together):
        group, results = batches[first : first + together], []
        for rows in group:
            batch = cut(series, mesh.join(mesh.own_rows(rows, fill=PADDING)))
            results.append((*forward(leaves, batch.inputs), batch.target, batch.observed))
        real = group != PADDING
        forecast, trend, target, observed = jax.tree.map(
            lambda *parts, real=real: np.stack(parts)[:, : real.shape[1]][real],
            *mesh.fetch(results),
        )
        truth = target if observed is None else np.where(observed, target, np.nan)
        yield Forecasts(
            origins=group[real].astype(np.int64),
            forecast=forecast.astype(np.float64),
            trend=trend.astype(np.float64),
            truth=truth.astype(np.float64),
        )


def all_forecasts(
    model: Autoformer, dataset: Dataset, origins: Origins, batch_size: int, mesh: DeviceMesh
) -> Forecasts:
    """`forecasts` in one piece, for windows that are few enough to hold."""
    parts = [vars(part) for part in forecasts(model, dataset, origins, batch_size, mesh)]
    return Forecasts(**jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts))


@functools.cache
def _cut(mesh: DeviceMesh, shapes: Shapes) -> Any:
    """Apart from the model, which therefore compiles once for tables of any length."""

    def cut(series: Series, origins: jax.Array) -> Batch:
        return cut_windows(series, origins, shapes)

    return mesh.jit(cut, split=(False, True), split_result=True)


@functools.cache
def _forward(mesh: DeviceMesh, structure: Any) -> Any:
    def forward(leaves: list[jax.Array], inputs: Inputs) -> tuple[jax.Array, jax.Array]:
        outputs = jax.tree.unflatten(structure, leaves)(inputs)
        return outputs.forecast, outputs.trend

    return mesh.jit(forward, split=(False, True), split_result=True)
