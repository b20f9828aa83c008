"""Inside a layer, arrays are ``[channels, batch, time]``, and a token may be a patch of steps.

A map over channels is then one matrix product, as are both of its gradients, and FFTs and moving
averages run along the last axis. With channels last, a CPU spends a third of a training step on
transposes. Public layers take and return ``[batch, time, channels]`` all the same: XLA cancels the
transpose that ends one layer against the one that begins the next.
"""

import jax
import jax.numpy as jnp
from jax import lax

from autoformer_jax.ops.precision import full_precision, rounded_product
from autoformer_jax.ops.shard import Shard, on_each_part


def channels_first(x: jax.Array) -> jax.Array:
    """``[batch, time, channels] -> [channels, batch, time]``."""
    return jnp.moveaxis(x, -1, 0)


def channels_last(x: jax.Array) -> jax.Array:
    """The inverse of `channels_first`."""
    return jnp.moveaxis(x, 0, -1)


def per_channel(vector: jax.Array, like: jax.Array) -> jax.Array:
    """A bias or a scale, ready to meet ``like``."""
    return vector.astype(like.dtype)[:, None, None]


@full_precision()
def map_channels(kernel: jax.Array, x: jax.Array, *, bfloat16: bool = False) -> jax.Array:
    """Applies an ``[inputs, outputs]`` kernel. With ``bfloat16``, the factors are rounded to it."""

    def of_part(x: jax.Array, kernel: jax.Array, _: Shard) -> tuple[jax.Array, None]:
        matrix, flat = kernel.astype(x.dtype).T, lax.collapse(x, 1)
        if bfloat16:
            # Within `shard_map`, this zero makes the kernel's gradient a sum over devices.
            mapped = rounded_product(matrix + jnp.zeros_like(flat, shape=()), flat)
        else:
            mapped = matrix @ flat
        return mapped.reshape(len(matrix), *x.shape[1:]), None

    result: jax.Array = on_each_part(of_part, x, kernel, axis=1)[0]
    return result


def to_patches(x: jax.Array, patch: int, *, before: int = 0) -> jax.Array:
    """Turns ``[channels, batch, time]`` into ``[channels * patch, batch, tokens]``.

    The first value is repeated ``before`` times, and the last until the last token is whole.
    """
    after = -(before + x.shape[-1]) % patch
    if before or after:
        x = jnp.pad(x, [(0, 0), (0, 0), (before, after)], mode="edge")
    channels, batch, length = x.shape
    tokens = x.reshape(channels, batch, length // patch, patch)
    return jnp.moveaxis(tokens, -1, 1).reshape(channels * patch, batch, length // patch)


def from_patches(x: jax.Array, patch: int) -> jax.Array:
    """Undoes `to_patches`, but keeps the padding that it added."""
    width, batch, tokens = x.shape
    steps = jnp.moveaxis(x.reshape(width // patch, patch, batch, tokens), 1, -1)
    return steps.reshape(width // patch, batch, tokens * patch)
