"""The three-tap convolution that embeds values and projects trends."""

import chex
import jax
import jax.numpy as jnp

from autoformer_jax.ops.layout import map_channels


def circular_convolution(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """Computes ``y[t] = x[t - 1] W0 + x[t] W1 + x[t + 1] W2``, where time wraps around.

    Args:
        x: ``[inputs, batch, time]``.
        kernel: ``[3, inputs, outputs]``.

    Returns:
        ``[outputs, batch, time]``.
    """
    chex.assert_rank(x, 3)
    chex.assert_shape(kernel, (3, len(x), None))
    _, inputs, outputs = kernel.shape
    # Both branches take one matrix product. The side with fewer channels is the one rolled.
    if inputs <= outputs:
        taps = [jnp.roll(x, 1, axis=-1), x, jnp.roll(x, -1, axis=-1)]
        return map_channels(kernel.reshape(3 * inputs, outputs), jnp.concatenate(taps))
    before, now, after = jnp.split(map_channels(jnp.concatenate(kernel, axis=-1), x), 3)
    return jnp.roll(before, 1, axis=-1) + now + jnp.roll(after, -1, axis=-1)
