"""Forecasts any number of windows, in chunks of one shape, so that a model compiles once."""

import dataclasses
import functools
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from autoformer_jax.batch import RECENT_ROWS, Batch, Inputs, Outputs, Shapes
from autoformer_jax.data.splits import Origins
from autoformer_jax.data.windows import ScaledPanel, aligned
from autoformer_jax.errors import UserError, require_integer
from autoformer_jax.models import Model
from autoformer_jax.ops.precision import Work
from autoformer_jax.tables.panel import Indices
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.sharding import DeviceMesh, stacked
from autoformer_jax.training.state import with_raw_keys
from autoformer_jax.training.step import PADDING, work_of

# The limits of one call to the devices.
_MOST_VALUES = 3_000_000
_MOST_BATCHES = 16
# The working memory of a model that works by series, for each row that it reads by lag, and for
# each older one. It gets up to one part in so many of an accelerator's.
_BYTES_BY_ROW, _PARTS_OF_MEMORY = np.array([8000, 600]), 4
_PLACED = weakref.WeakKeyDictionary[Model, tuple[Any, list[Any], Any]]()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Forecasts:
    """Some windows' scaled values, in float64 NumPy arrays.

    Attributes:
        origins: ``[windows]``.
        outputs: The model's, without its lags.
        batch: What followed, and which of it was observed.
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
    model, leaves = members.models[0], [own for own, _ in flat]
    if width:
        arrays = list(zip(with_raw_keys(leaves), members.settings, strict=True))
        placed = mesh.split(stacked(arrays, width))
    else:
        placed = _shared(model, leaves[0], mesh), mesh.share(members.settings[0])
    forward = _forward(mesh, flat[0][1], bool(width), work_of(model))

    require_integer("batch_size", batch_size, 1)
    # A power of two, so that tables with other counts of series share a few programs.
    size = min(batch_size, max(1 << (len(rows) - 1).bit_length(), TrainConfig.batch_size))
    values = size * (shapes.context + shapes.horizon) * (shapes.channels + shapes.marks)
    values = max(values, size * shapes.horizon * len(shapes.targets) * (width or 1))
    batches, parts = min(max(_MOST_VALUES // values, 1), _MOST_BATCHES), 1 if width else len(mesh)
    each = -(-size // parts)  # A device takes `batches` batches of `each` windows.
    if model.config.works_by_series and not width:
        each = windows_at_once(mesh, shapes, len(rows))
        batches = _MOST_BATCHES if each == 1 else 1  # A wide batch needs no loop around it.
    for first in range(0, len(rows), parts * batches * each):
        chunk = rows[first : first + parts * batches * each]
        # The real windows fill the first `count` batches of each device, and the rest is skipped.
        count = -(-len(chunk) // (parts * each))
        padding = 0, parts * count * each - len(chunk)
        batch = data.host_windows(np.pad(chunk, padding, constant_values=PADDING))
        room = functools.partial(_with_room, parts=parts, batches=batches, count=count)
        inputs = jax.tree.map(room, with_mask(batch.inputs))
        counts = (-(-len(chunk) // each) - count * np.arange(parts)).clip(0, count).astype(np.int32)
        given = (mesh.share if width else mesh.split)((inputs, counts))
        outputs = _by_level(mesh.fetch(forward(*placed, *given)))
        truth = _rows_of(dataclasses.replace(batch, inputs=None), slice(len(chunk)))  # type: ignore[arg-type]
        device, position = np.divmod(np.arange(len(chunk)), count * each)
        real = device * batches * each + position
        own = [_rows_of(outputs, (i, real) if width else real) for i in range(len(flat))]
        own = [dataclasses.replace(x, seasonal=x.forecast - x.trend) for x in own]
        yield [Forecasts(origins=chunk, outputs=x, batch=truth) for x in own]


def windows_at_once(mesh: DeviceMesh, shapes: Shapes, count: int) -> int:
    """Returns a device's batch, to forecast so many windows with a model that works by series.

    On a CPU it is 1, which compiles soonest and is about as fast. Elsewhere it is the power of
    two that holds the device's share of the windows, or else the largest that its memory holds.
    """
    if not (memory := mesh.bytes_per_device()):
        return 1
    rows = np.array([min(shapes.context, RECENT_ROWS) + shapes.horizon, shapes.context])
    fitting = int(memory // (_PARTS_OF_MEMORY * len(shapes.targets) * rows @ _BYTES_BY_ROW))
    share = max(-(-count // len(mesh)), TrainConfig.batch_size)
    return 1 << min((share - 1).bit_length(), max(fitting.bit_length() - 1, 0))


def forward_on(
    mesh: DeviceMesh, model: Model, shapes: Shapes, batch: int, work: Work
) -> Callable[[Inputs], Outputs]:
    """Returns a function that forecasts windows of other ``shapes``, in a ``batch`` a device."""
    resized = nnx.clone(model)
    resized.shapes = shapes
    leaves, structure = jax.tree.flatten(resized)
    forward, placed = _forward(mesh, structure, False, work), _shared(model, leaves, mesh)
    counts = mesh.split(np.ones(len(mesh), np.int32))

    def of_windows(inputs: Inputs) -> Outputs:
        dealt = jax.tree.map(lambda x: x.reshape(-1, len(mesh), batch, *x.shape[1:]), inputs)
        calls = (jax.tree.map(operator.itemgetter(i), dealt) for i in range(len(dealt.history)))
        found = [forward(placed, {}, x, counts) for x in calls]  # None waits for the one before.
        return _by_level(joined(jax.device_get(found)))

    return of_windows


def _shared(model: Model, leaves: list[Any], mesh: DeviceMesh) -> Any:
    """Returns the model's arrays on the mesh. Placing them takes longer than a short forecast."""
    where, before, placed = _PLACED.get(model, (None, [], None))
    if where != mesh or len(before) != len(leaves) or not all(map(operator.is_, before, leaves)):
        placed = mesh.share(with_raw_keys(leaves))
        if all(isinstance(x, jax.Array) for x in leaves):  # Others may be changed in place.
            _PLACED[model] = mesh, leaves, placed
    return placed


def _with_room(x: np.ndarray, parts: int, batches: int, count: int) -> np.ndarray:
    """Deals windows into ``count`` batches for each device, followed by room that is never read."""
    x = x.reshape(parts, count, len(x) // (parts * count), *x.shape[1:])
    if count < batches:
        x, given = aligned((parts, batches, *x.shape[2:]), x.dtype), x
        x[:, :count] = given
    return x.reshape(parts * batches, *x.shape[2:])


def with_mask(inputs: Inputs) -> Inputs:
    """Returns the inputs with a mask even if they have no gaps, so that one program serves."""
    if inputs.observed is not None:
        return inputs
    return dataclasses.replace(inputs, observed=np.ones(inputs.history.shape, bool))  # type: ignore[arg-type]


def _rows_of(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda x: x[index].astype(x.dtype if x.dtype.kind in "bi" else float), tree)


def _one_batch(structure: Any, leaves: list[jax.Array], settings: Any, inputs: Inputs) -> Outputs:
    outputs = jax.tree.unflatten(structure, leaves)(inputs, settings=settings)
    # The quantiles leave as one array, under the tuple of their levels, which compiles sooner.
    levels, quantiles = tuple(outputs.quantiles), list(outputs.quantiles.values())
    stack: Any = {levels: jnp.stack(quantiles, axis=-1)} if levels else {}
    return Outputs(
        forecast=outputs.forecast, trend=outputs.trend, quantiles=stack, extras=outputs.extras
    )


def _by_level(outputs: Any) -> Outputs:
    """Undoes what `_one_batch` did to the quantiles."""
    stacks = outputs.quantiles.items()
    quantiles = {level: x[..., i] for levels, x in stacks for i, level in enumerate(levels)}
    return dataclasses.replace(cast(Outputs, outputs), quantiles=quantiles)


@functools.lru_cache(maxsize=32)
def _forward(mesh: DeviceMesh, structure: Any, has_members: bool, work: Work) -> Any:
    """Runs the first ``count`` of ``[batches, batch, ...]``, which share one call's buffers."""

    one_batch = functools.partial(_one_batch, structure)

    def forward(leaves: Any, settings: Any, inputs: Inputs, counts: jax.Array) -> Any:
        if len(inputs.history) == 1:
            return one_batch(leaves, settings, jax.tree.map(lambda x: x[0], inputs))
        call = jax.jit(one_batch)  # So the model is traced once, and not again for the shapes.

        def at(i: jax.Array | int) -> Any:
            return call(leaves, settings, jax.tree.map(lambda x: x[i], inputs))

        def store(i: jax.Array, outputs: Outputs) -> Any:
            return jax.tree.map(lambda every, x: every.at[i].set(x), outputs, at(i))

        batches, like = len(inputs.history), jax.eval_shape(at, 0)
        zeros = jax.tree.map(lambda x: jnp.zeros((batches, *x.shape), x.dtype), like)
        outputs = jax.lax.fori_loop(0, counts[0], store, zeros)
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), outputs)

    if has_members:
        return mesh.jit_members(forward, stacked=(True, True, False, False), work=work)
    return mesh.jit(forward, split=(False, False, True, True), split_result=True, work=work)


def forget_traced_models() -> None:
    """Has each model traced again when it next forecasts."""
    _forward.cache_clear()
