"""The three-tap convolution that embeds values and projects trends."""

import chex
import jax
import jax.numpy as jnp


def circular_convolution(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """``y[t] = x[t - 1] W0 + x[t] W1 + x[t + 1] W2``, with time wrapping round.

    Args:
        x: ``[batch, time, inputs]``.
        kernel: ``[3, inputs, outputs]``.

    Returns:
        ``[batch, time, outputs]``.
    """
    chex.assert_rank(x, 3)
    chex.assert_shape(kernel, (3, x.shape[-1], None))
    _, inputs, outputs = kernel.shape
    # One matrix product either way, with the rolls on whichever side is narrower.
    if inputs <= outputs:
        taps = [jnp.roll(x, 1, axis=1), x, jnp.roll(x, -1, axis=1)]
        return jnp.concatenate(taps, axis=-1) @ kernel.reshape(3 * inputs, outputs)
    before, now, after = jnp.split(x @ jnp.concatenate(kernel, axis=-1), 3, axis=-1)
    return jnp.roll(before, 1, axis=1) + now + jnp.roll(after, -1, axis=1)
