"""Forecasts any number of windows, a batch at a time."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.splits import Origins
from autoformer_jax.data.transforms import Values
from autoformer_jax.data.windows import Batch, Inputs, Series, Shapes, cut_windows
from autoformer_jax.errors import UserError, require_integer
from autoformer_jax.models import Model
from autoformer_jax.tables.panel import Indices
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.sharding import DeviceMesh
from autoformer_jax.training.step import PADDING

# In one call to the devices.
_VALUES_IN_FLIGHT = 500_000
_MOST_BATCHES = 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class Forecasts:
    """Some windows' scaled values, each ``[windows, horizon, targets]``.

    Attributes:
        origins: ``[windows]``.
        forecast: The model's.
        trend: Its trend part.
        truth: What followed. NaN: not observed.
    """

    origins: Indices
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
    model: Model, dataset: Dataset, origins: Origins, batch_size: int, mesh: DeviceMesh
) -> Iterator[Forecasts]:
    """Yields every window once, in order. Each process of the mesh must take them all."""
    if model.shapes != dataset.shapes:
        raise UserError(f"The model is built for {model.shapes}; the data has {dataset.shapes}.")
    batches = padded_batches(dataset.checked(origins), batch_size)
    model, series = mesh.replicate((model, dataset.series))
    leaves, structure = jax.tree.flatten(model)  # Flax is slow to do it at every call.
    cut, forward = _cut(mesh, dataset.shapes), _forward(mesh, structure)
    values = batches.shape[1] * dataset.shapes.horizon * dataset.shapes.channels
    together = min(max(_VALUES_IN_FLIGHT // values, 1), _MOST_BATCHES)
    for first in range(0, len(batches), together):
        group = batches[first : first + together]
        rows = np.pad(group, [(0, together - len(group)), (0, 0)], constant_values=PADDING).T
        batch = cut(series, mesh.join(mesh.own_rows(rows, fill=PADDING)))
        outputs = forward(leaves, batch.inputs, mesh.replicate(np.int32(len(group))))
        real = group != PADDING
        forecast, trend, target, observed = jax.tree.map(
            lambda x, real=real: x.swapaxes(0, 1)[: len(real), : real.shape[1]][real],
            mesh.fetch((*outputs, batch.target, batch.observed)),
        )
        truth = target if observed is None else np.where(observed, target, np.nan)
        yield Forecasts(
            origins=group[real].astype(np.int64),
            forecast=forecast.astype(np.float64),
            trend=trend.astype(np.float64),
            truth=truth.astype(np.float64),
        )


def all_forecasts(
    model: Model, dataset: Dataset, origins: Origins, batch_size: int, mesh: DeviceMesh
) -> Forecasts:
    """`forecasts` in one piece, for windows that are few enough to hold."""
    parts = [vars(part) for part in forecasts(model, dataset, origins, batch_size, mesh)]
    return Forecasts(**jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts))


@functools.cache
def _cut(mesh: DeviceMesh, shapes: Shapes) -> Any:
    """Apart from the model, which therefore compiles once for tables of any length."""

    def cut(series: Series, origins: jax.Array) -> Batch:
        return jax.vmap(lambda rows: cut_windows(series, rows, shapes))(origins)

    return mesh.jit(cut, split=(False, True), split_result=True)


@functools.cache
def _forward(mesh: DeviceMesh, structure: Any) -> Any:
    """Over the first ``count`` of ``[batch, batches, ...]``, which share one call's buffers."""

    def forward(leaves: list[jax.Array], inputs: Inputs, count: jax.Array) -> Any:
        model = jax.tree.unflatten(structure, leaves)

        def one_batch(i: jax.Array, parts: Any) -> Any:
            outputs = model(jax.tree.map(lambda x: x[:, i], inputs))
            new = outputs.forecast, outputs.trend
            return [
                part.at[:, i].set(x.astype(part.dtype)) for part, x in zip(parts, new, strict=True)
            ]

        sizes = (*inputs.history.shape[:2], model.shapes.horizon, len(model.shapes.targets))
        return jax.lax.fori_loop(0, count, one_batch, [jnp.zeros(sizes)] * 2)

    return mesh.jit(forward, split=(False, True, False), split_result=True)
