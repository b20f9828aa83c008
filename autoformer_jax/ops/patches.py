"""Patches, which join consecutive steps into one token."""

import jax
import jax.numpy as jnp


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
