"""A device's part of a batch, the sum over all parts, and the way from a mesh to those parts."""

import contextvars
import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AbstractMesh, PartitionSpec

# True within `on_each_part`, so that the layers and ops of a model do not split its part again.
_IS_PART = contextvars.ContextVar("is_part", default=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shard:
    """Describes one device's part of a batch. By default the part is the whole batch.

    Pass it to `auto_correlation` as ``share_lags``, or to a model as ``shard``. One set of lags is
    then chosen from the samples of all parts, without the padding.

    Attributes:
        mask: Booleans of shape ``[batch]``, false for a sample that is only padding. The padding's
            values must be finite. For a single sample without a batch axis, the mask is a scalar.
        axis_name: The name or names of the ``shard_map``, ``pmap`` or ``vmap`` axes over which the
            batch is split.

    Example:
        >>> import numpy as np
        >>> from autoformer_jax import ops
        >>> shard = ops.Shard(mask=np.array([True, True, False]))
        >>> float(shard.local_sum(np.array([1.0, 2.0, 50.0])))
        3.0
    """

    mask: jax.Array | None = None
    axis_name: str | tuple[str, ...] | None = None

    def local_sum(self, x: jax.Array) -> jax.Array:
        """Sums ``x`` over its first axis, the batch, on this device and without the padding."""
        if self.mask is None:
            return x.sum(axis=0)
        mask = jnp.atleast_1d(self.mask)
        chex.assert_shape(mask, x.shape[:1])
        return jnp.where(jnp.expand_dims(mask, tuple(range(1, x.ndim))), x, 0).sum(axis=0)

    def across_devices(self, x: jax.Array) -> jax.Array:
        """Returns the sum of every device's ``x``."""
        return x if self.axis_name is None else lax.psum(x, self.axis_name)

    def agreed(self, old: jax.Array, new: jax.Array) -> Any:
        """Combines the devices' updates of a buffer, such as batch statistics.

        A floating-point buffer changes by the mean of the devices' changes. An integer buffer takes
        the largest of their new values.
        """
        if jnp.issubdtype(old.dtype, jnp.inexact):
            return old + lax.pmean(new - old, self.axis_name or ())
        return lax.pmax(new, self.axis_name or ())

    def index(self) -> jax.Array | int:
        """Returns the position of this part among all parts, counted from 0."""
        return 0 if self.axis_name is None else lax.axis_index(self.axis_name)


def on_each_part(
    function: Callable[[Any, Any, Shard], tuple[Any, Any]],
    batch: Any,
    shared: Any = None,
    shard: Shard | None = None,
    *,
    axis: int = 0,
) -> tuple[Any, Any]:
    """Calls ``function(batch, shared, shard)`` with each device's part of a batch on a mesh.

    Left to itself, XLA gathers the whole batch for an FFT, a top-k or a loop over the samples.
    Without a mesh, or within `jax.shard_map`, the one part is all that was given.

    Args:
        function: Returns arrays with the batch axis, and arrays that all parts agree on.
        batch: Arrays with the batch axis. In any but the first, its size may be 1.
        shared: Anything that each device needs whole. All other arrays that it uses go here.
        shard: Describes ``batch``, which may itself be a part.
        axis: The position of the batch axis.
    """
    first, shard = jax.tree.leaves(batch)[0], shard or Shard()
    meshes = (jax.typeof(x).sharding.mesh for x in jax.tree.leaves([batch, shared]))
    mesh = next((x for x in meshes if not x.empty), jax.sharding.get_abstract_mesh())
    names = _batch_axes(first, axis, mesh)
    if _IS_PART.get() or not (names or mesh.explicit_axes):
        return function(batch, shared, shard)
    split, whole = PartitionSpec(*[None] * axis, names), PartitionSpec()

    leaves, tree = jax.tree.flatten(shared)
    arrays = {i: x for i, x in enumerate(leaves) if isinstance(x, jax.Array | np.ndarray)}

    def of_part(own: Any, arrays: dict[int, Any]) -> tuple[Any, Any]:
        shared = jax.tree.unflatten(tree, [arrays.get(i, x) for i, x in enumerate(leaves)])
        outer = (shard.axis_name,) if isinstance(shard.axis_name, str) else shard.axis_name or ()
        before = _IS_PART.set(True)
        try:
            return function(own[0], shared, Shard(mask=own[1], axis_name=(*outer, *names) or None))
        finally:
            _IS_PART.reset(before)

    def spec_of(x: Any) -> PartitionSpec:
        return split if jnp.shape(x)[axis : axis + 1] == (first.shape[axis],) else whole

    arguments = (batch, shard.mask), arrays
    specs = jax.tree.map(spec_of, arguments[0]), jax.tree.map(lambda _: whole, arrays)
    # The types of arrays show only the explicit axes.
    typed = PartitionSpec(*[None] * axis, tuple(x for x in names if x in mesh.explicit_axes))

    def placed(x: Any, spec: PartitionSpec) -> Any:
        return (
            jax.sharding.reshard(x, typed if spec is split else spec) if mesh.explicit_axes else x
        )

    mapped: Any = of_part
    if names:
        options: Any = {"in_specs": specs, "out_specs": (split, whole), "check_vma": False}
        mapped = jax.shard_map(mapped, axis_names=set(names), **options)
    # XLA is left to use the other axes, which may carry what a `vmap` maps over.
    if others := tuple(name for name in mesh.explicit_axes if name not in names):
        mapped = jax.sharding.auto_axes(mapped, axes=others, out_sharding=(typed, whole))

    def on_mesh(arguments: Any) -> Any:
        with jax.sharding.use_abstract_mesh(mesh):
            return mapped(*jax.tree.map(placed, arguments, specs))

    # It is compiled, since `shard_map` would else place each operation on the mesh by itself.
    result: tuple[Any, Any] = jax.jit(on_mesh)(arguments)
    return result


def _batch_axes(x: jax.Array, axis: int, mesh: AbstractMesh) -> tuple[str, ...]:
    """Returns the axes of the mesh over which to split an axis of ``x``.

    A traced array shows only its explicit ones. Of the automatic ones, those are taken that
    divide it into the most parts, which are at least as many as it came in.
    """
    own = jax.typeof(x).sharding.spec[axis] or ()
    explicit = (own,) if isinstance(own, str) else tuple(own)
    automatic = [name for name in mesh.auto_axes if mesh.shape[name] > 1]
    choices = [
        (*explicit, *chosen)
        for count in range(len(automatic) + 1)
        for chosen in itertools.combinations(automatic, count)
    ]
    parts = {axes: math.prod(mesh.shape[name] for name in axes) for axes in choices}
    return max(
        (axes for axes in choices if x.shape[axis] % parts[axes] == 0), key=parts.__getitem__
    )
