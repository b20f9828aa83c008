"""Forecasts any number of windows, in chunks of one shape, so that a model compiles once."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autoformer_jax.batch import Batch, Inputs, Outputs
from autoformer_jax.data.scaled_panel import ScaledPanel
from autoformer_jax.data.splits import Origins
from autoformer_jax.errors import UserError, require_integer
from autoformer_jax.models import Model
from autoformer_jax.tables.panel import Indices
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.sharding import DeviceMesh, stacked
from autoformer_jax.training.state import with_raw_keys
from autoformer_jax.training.step import PADDING, settings_option

# The limits of one call to the devices.
_MOST_VALUES = 3_000_000
_MOST_BATCHES = 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class Forecasts:
    """Some windows' scaled values, in float64 NumPy arrays.

    Attributes:
        origins: ``[windows]``.
        outputs: The model's, without its lags.
        batch: What followed, and which of it was observed. It has no inputs.
    """

    origins: Indices
    outputs: Outputs
    batch: Batch

    @property
    def observed(self) -> np.ndarray:
        """Booleans shaped like the target."""
        mask = self.batch.observed
        return np.ones(self.batch.target.shape, bool) if mask is None else np.asarray(mask)


class Members(NamedTuple):
    """Models of one architecture, each with its traced settings. ``width`` is as in `Trainer`."""

    models: Sequence[Model]
    settings: Sequence[dict[str, Any]]
    width: int | None


def forecasts(
    model: Model, data: ScaledPanel, origins: Origins, batch_size: int, mesh: DeviceMesh
) -> Iterator[Forecasts]:
    """Yields every window once, in order. Each process of the mesh must take them all."""
    for (part,) in forecasts_of_each(Members([model], [{}], None), data, origins, batch_size, mesh):
        yield part


def all_forecasts(
    model: Model, data: ScaledPanel, origins: Origins, batch_size: int, mesh: DeviceMesh
) -> Outputs:
    """Returns the outputs of `forecasts` in one piece, for windows that are few enough to hold."""
    return joined([part.outputs for part in forecasts(model, data, origins, batch_size, mesh)])


def joined(parts: Sequence[Outputs]) -> Outputs:
    """Returns the outputs of several chunks of windows as those of one."""
    whole: Outputs = jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
    return whole


def forecasts_of_each(
    members: Members, data: ScaledPanel, origins: Origins, batch_size: int, mesh: DeviceMesh
) -> Iterator[list[Forecasts]]:
    """Yields each member's forecasts, for one chunk of the windows after another."""
    shapes, width, rows = members.models[0].shapes, members.width, data.checked(origins)
    if shapes != data.shapes:
        raise UserError(
            f"The model is built for {shapes}, and the data has {data.shapes}. Load the data with"
            " the model's sizes, and with marks=model.config.marks."
        )
    # Flax is slow to flatten a model, so that is done here and not at every call.
    flat = [jax.tree.flatten(model) for model in members.models]
    arrays = [(with_raw_keys(f[0]), own) for f, own in zip(flat, members.settings, strict=True)]
    placed = mesh.split(stacked(arrays, width)) if width else mesh.replicate(arrays[0])
    forward = _forward(mesh, flat[0][1], bool(width))

    require_integer("batch_size", batch_size, 1)
    # A power of two, so that tables with other counts of series share a few programs.
    size = min(batch_size, max(1 << (len(rows) - 1).bit_length(), TrainConfig.batch_size))
    size = min(size, getattr(members.models[0], "windows_at_once", size))
    values = size * (shapes.context + shapes.horizon) * (shapes.channels + shapes.marks)
    values = max(values, size * shapes.horizon * len(shapes.targets) * (width or 1))
    batches, parts = min(max(_MOST_VALUES // values, 1), _MOST_BATCHES), 1 if width else len(mesh)
    each = -(-size // parts)  # A device takes `batches` batches of `each` windows.
    for first in range(0, len(rows), parts * batches * each):
        chunk = rows[first : first + parts * batches * each]
        # The real windows fill the first `count` batches of each device, and the rest is skipped.
        count = -(-len(chunk) // (parts * each))
        device, position = np.divmod(np.arange(len(chunk)), count * each)
        real = device * batches * each + position
        padded = np.full(parts * batches * each, PADDING)
        padded[real] = chunk
        batch = data.host_windows(padded)
        inputs = with_mask(batch.inputs)
        inputs = jax.tree.map(lambda x: x.reshape(parts * batches, each, *x.shape[1:]), inputs)
        inputs = mesh.replicate(inputs) if width else mesh.split(inputs)
        outputs = mesh.fetch(forward(*placed, inputs, mesh.replicate(np.int32(count))))
        truth = _rows_of(dataclasses.replace(batch, inputs=None), real)  # type: ignore[arg-type]
        own = [_rows_of(outputs, (i, real) if width else real) for i in range(len(flat))]
        own = [dataclasses.replace(x, seasonal=x.forecast - x.trend) for x in own]
        yield [Forecasts(origins=chunk, outputs=x, batch=truth) for x in own]


def with_mask(inputs: Inputs) -> Inputs:
    """Returns the inputs with a mask even if they have no gaps, so that one program serves."""
    if inputs.observed is not None:
        return inputs
    return dataclasses.replace(inputs, observed=np.ones(inputs.history.shape, bool))  # type: ignore[arg-type]


def _rows_of(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda x: x[index].astype(x.dtype if x.dtype.kind in "bi" else float), tree)


@functools.lru_cache(maxsize=32)
def _forward(mesh: DeviceMesh, structure: Any, has_members: bool) -> Any:
    """Runs the first ``count`` of ``[batches, batch, ...]``, which share one call's buffers."""

    @jax.jit  # So that the model is traced once, and not again for the shapes.
    def one_batch(leaves: list[jax.Array], settings: dict[str, Any], inputs: Inputs) -> Outputs:
        outputs = jax.tree.unflatten(structure, leaves)(inputs, **settings_option(settings))
        kept = ("forecast", "trend", "quantiles", "extras")
        return Outputs(**{name: getattr(outputs, name) for name in kept})

    def forward(leaves: Any, settings: Any, inputs: Inputs, count: jax.Array) -> Any:
        def at(i: jax.Array | int) -> Any:
            return one_batch(leaves, settings, jax.tree.map(lambda x: x[i], inputs))

        def store(i: jax.Array, outputs: Outputs) -> Any:
            return jax.tree.map(lambda every, x: every.at[i].set(x), outputs, at(i))

        batches, like = len(inputs.history), jax.eval_shape(at, 0)
        zeros = jax.tree.map(lambda x: jnp.zeros((batches, *x.shape), x.dtype), like)
        outputs = jax.lax.fori_loop(0, count, store, zeros)
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), outputs)

    if has_members:
        return mesh.jit_members(forward, stacked=(True, True, False, False))
    return mesh.jit(forward, split=(False, False, True, False), split_result=True)


def forget_traced_models() -> None:
    """Has each model traced again when it next forecasts."""
    _forward.cache_clear()
