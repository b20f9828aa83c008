"""A device's part of a batch, and the sum over all parts."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
from jax import lax


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shard:
    """Describes one device's part of a batch. By default the part is the whole batch.

    Pass it as ``share_lags`` to `auto_correlation`, which then picks one set of lags from the
    real samples of all parts.

    Attributes:
        mask: ``[batch]``, false for a sample that is only padding. Its values must be finite.
            For one sample without a batch axis, it is a scalar.
        axis_name: The axis of ``shard_map``, ``pmap`` or ``vmap`` over which the batch is split.

    Example:
        >>> import numpy as np
        >>> from autoformer_jax import ops
        >>> shard = ops.Shard(mask=np.array([True, True, False]))
        >>> float(shard.local_sum(np.array([1.0, 2.0, 50.0])))
        3.0
    """

    mask: jax.Array | None = None
    axis_name: str | None = None

    def local_sum(self, x: jax.Array) -> jax.Array:
        """Sums ``[batch, ...]`` over the real samples of this part, and returns ``[...]``."""
        if self.mask is None:
            return x.sum(axis=0)
        mask = jnp.atleast_1d(self.mask)
        chex.assert_shape(mask, x.shape[:1])
        return jnp.where(jnp.expand_dims(mask, tuple(range(1, x.ndim))), x, 0).sum(axis=0)

    def across_devices(self, x: jax.Array) -> jax.Array:
        """Returns the sum of every device's ``x``."""
        return x if self.axis_name is None else lax.psum(x, self.axis_name)

    def index(self) -> jax.Array | int:
        """Returns the position of this part among all parts, counted from 0."""
        return 0 if self.axis_name is None else lax.axis_index(self.axis_name)
