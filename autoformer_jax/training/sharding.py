"""One axis over all devices, and the arrays and functions that live on it."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from autoformer_jax.batch import Batch
from autoformer_jax.errors import UserError, require_integer
from autoformer_jax.ops.precision import Work, compiler_options

T = TypeVar("T")
Device = Any  # jax.Device, which is no class to a type checker.

AXIS = "devices"


@contextlib.contextmanager
def own_meshes() -> Iterator[None]:
    """Sets the user's mesh aside, for work that places its own arrays. This is a decorator."""
    with jax.set_mesh(None):
        yield


def all_devices() -> Sequence[Device]:
    """Returns every device of every process."""
    return jax.devices()


@dataclasses.dataclass(frozen=True)
class DeviceMesh:
    """Devices in a row. An array is whole on each, or split among them along its first axis."""

    devices: tuple[Device, ...]

    @classmethod
    def of(cls, devices: Sequence[Device] | None = None) -> "DeviceMesh":
        """Returns a mesh of these devices, or of all. Those of one process stand together."""
        chosen = set(all_devices() if devices is None else devices)
        if not chosen or not (chosen <= set(jax.local_devices()) or chosen == set(jax.devices())):
            raise UserError(
                f"devices is {devices}. Give one or more of jax.local_devices(), or leave it out"
                " to use all devices."
            )
        return cls(tuple(sorted(chosen, key=lambda device: (device.process_index, device.id))))

    @classmethod
    def local(cls) -> "DeviceMesh":
        """Returns a mesh of this process's devices, or of those that `jax.default_device` names."""
        if named := jax.config.values["jax_default_device"]:
            return cls(
                tuple(jax.local_devices(backend=named) if isinstance(named, str) else [named])
            )
        return cls.of([each for each in all_devices() if each in jax.local_devices()])

    def __len__(self) -> int:
        return len(self.devices)

    def __str__(self) -> str:
        count, kind = len(self), self.devices[0].platform.upper()
        hosts = f" of {self.processes} processes" if self.processes > 1 else ""
        return f"{count} {kind} device{'s' if count > 1 else ''}{hosts}"

    @property
    def processes(self) -> int:
        return len({device.process_index for device in self.devices})

    def bytes_per_device(self) -> int | None:
        """Returns the size of each device's memory, or None for a CPU, which does not say."""
        return (self.devices[self._local[0]].memory_stats() or {}).get("bytes_limit")

    def own_rows(self, rows: np.ndarray, *, fill: int = 0) -> np.ndarray:
        """Pads the first axis until the devices divide it, and returns this process's part."""
        each = -(-len(rows) // len(self))
        padding = [(0, each * len(self) - len(rows))] + [(0, 0)] * (rows.ndim - 1)
        padded = np.pad(rows, padding, constant_values=fill) if padding[0][1] else rows
        return padded[each * self._local[0] : each * (self._local[-1] + 1)]

    def join(self, own_rows: np.ndarray) -> jax.Array:
        """Returns the split array of which each process holds its `own_rows`."""
        sharding = self._sharding(split=True)
        joined: jax.Array = jax.make_array_from_process_local_data(sharding, own_rows)
        return joined

    def split(self, tree: T) -> T:
        """Splits arrays that every process has whole, and that the devices divide."""
        if self.processes == 1:
            return self._put(tree, split=True)
        placed: T = jax.tree.map(lambda x: self.join(self.own_rows(x)), tree)
        return placed

    def replicate(self, tree: T) -> T:
        """Gives each device a whole copy of arrays that every process has."""
        sharding = self._sharding(split=False)
        # A copy, since a CPU device may take over the buffer, and a step overwrites it.
        own: T = jax.tree.map(
            lambda x: x if getattr(x, "sharding", None) == sharding else np.array(x), tree
        )
        return self.share(own)

    def share(self, tree: T) -> T:
        """Does what `replicate` does, for arrays that no program overwrites."""
        if self.processes == 1:
            return self._put(tree, split=False)
        sharding = self._sharding(split=False)

        def place(x: Any) -> Any:
            if getattr(x, "sharding", None) == sharding:
                return x
            return jax.make_array_from_process_local_data(sharding, np.asarray(x), np.shape(x))

        placed: T = jax.tree.map(place, tree)
        return placed

    def _put(self, tree: T, *, split: bool) -> T:
        placed: T = jax.device_put(tree, self._sharding(split=split))
        return placed

    def fetch(self, tree: T) -> T:
        """Returns whole copies in NumPy. Every process must call it."""

        def whole(x: jax.Array) -> np.ndarray:
            here = x.is_fully_addressable or x.is_fully_replicated
            return np.array(x if here else multihost_utils.process_allgather(x, tiled=True))

        fetched: T = jax.tree.map(whole, tree)
        return fetched

    def jit(
        self,
        function: Callable[..., Any],
        *,
        split: Sequence[bool],
        split_result: bool = False,
        donate: Sequence[int] = (),
        work: Work = "usual",
    ) -> Any:
        """Compiles ``function`` to run on each device's part of the arguments marked in ``split``.

        Nothing crosses devices but what it sums over `AXIS`. Left to find the split by itself,
        XLA gathers the whole batch for each FFT and top-k.
        """
        mapped = jax.shard_map(
            function,
            mesh=self._mesh,
            in_specs=tuple(self._sharding(split=flag).spec for flag in split),
            out_specs=self._sharding(split=split_result).spec,
            check_vma=False,  # The step sums its own gradient, as it must under pmap.
        )
        return jax.jit(
            mapped, donate_argnums=tuple(donate), compiler_options=compiler_options(work)
        )

    def jit_members(
        self, function: Callable[..., Any], *, stacked: Sequence[bool], **options: Any
    ) -> Any:
        """Compiles ``function`` under vmap, over the members on the ``stacked`` arguments' axis."""
        mapped = jax.vmap(function, in_axes=tuple(0 if flag else None for flag in stacked))
        return self.jit(mapped, split=stacked, split_result=True, **options)

    @functools.cached_property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (AXIS,), axis_types=(AxisType.Auto,))

    @functools.cached_property
    def _local(self) -> list[int]:
        here = jax.process_index()
        return [i for i, device in enumerate(self.devices) if device.process_index == here]

    def _sharding(self, *, split: bool) -> NamedSharding:
        spec = PartitionSpec(AXIS) if split else PartitionSpec()
        return NamedSharding(self._mesh, spec)


def stacked(trees: Sequence[Any], count: int) -> Any:
    """Stacks trees on a new first axis, in JAX's widths. The first one fills up to ``count``."""

    def stack(*arrays: Any) -> np.ndarray:
        whole = np.stack(arrays)
        return whole.astype(jax.dtypes.canonicalize_dtype(whole.dtype), copy=False)

    return jax.tree.map(stack, *trees, *[trees[0]] * (count - len(trees)))


def split_batch(batch: Batch, parts: int) -> Batch:
    """Splits a batch into equal parts for `jax.pmap`.

    If the parts do not divide the batch, it is padded, and its ``mask`` marks the padding.

    Args:
        batch: A batch whose arrays have the shape ``[batch, ...]``.
        parts: The number of devices.

    Returns:
        The same windows, in arrays of shape ``[parts, batch / parts, ...]``.
    """
    require_integer("parts", parts, 1)
    split: Batch = jax.tree.map(
        lambda x: x.reshape(parts, len(x) // parts, *x.shape[1:]), padded(batch, parts)
    )
    return split


def padded(batch: Batch, parts: int) -> Batch:
    """Returns the batch with a mask, and as many more windows as make ``parts`` divide it."""
    size = len(batch.target)
    if batch.mask is None:
        batch = dataclasses.replace(batch, mask=jnp.ones(size, bool))
    longer: Batch = jax.tree.map(
        lambda x: jnp.pad(x, [(0, -size % parts)] + [(0, 0)] * (x.ndim - 1)), batch
    )
    return longer
