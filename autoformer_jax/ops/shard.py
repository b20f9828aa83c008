"""A device's part of a batch, and the sum over all parts."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
from jax import lax


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shard:
    """Says how the samples at hand belong to the whole batch. By default they are all of it.

    Attributes:
        mask: ``[batch]``, false for a sample that is only padding. Its values must be finite.
        axis_name: The axis of ``shard_map`` or ``pmap`` over which the batch is split.
    """

    mask: jax.Array | None = None
    axis_name: str | None = None

    def local_sum(self, x: jax.Array) -> jax.Array:
        """``[batch, ...] -> [...]``, over the real samples at hand."""
        if self.mask is None:
            return x.sum(axis=0)
        chex.assert_shape(self.mask, x.shape[:1])
        return jnp.where(jnp.expand_dims(self.mask, tuple(range(1, x.ndim))), x, 0).sum(axis=0)

    def across_devices(self, x: jax.Array) -> jax.Array:
        """The sum of every device's ``x``."""
        return x if self.axis_name is None else lax.psum(x, self.axis_name)

    def index(self) -> jax.Array | int:
        """This part's place in the batch, from 0."""
        return 0 if self.axis_name is None else lax.axis_index(self.axis_name)
