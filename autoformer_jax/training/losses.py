"""What training lowers."""

import chex
import jax
import jax.numpy as jnp

from autoformer_jax.ops.precision import at_least_float32
from autoformer_jax.training.config import Loss

_TINY = 1e-10  # A magnitude has no gradient at zero.


def window_losses(
    forecast: jax.Array,
    target: jax.Array,
    kind: Loss,
    observed: jax.Array | None = None,
    *,
    spectrum_weight: float = 0.0,
) -> jax.Array:
    """``[batch]``: each window's mean squared or absolute error. It refuses to broadcast.

    Errors at neighbouring steps are alike, and their spectrum counts what they share once (Wang
    et al., "FreDF", 2025). A value that was not observed has no error, there too.
    """
    chex.assert_equal_shape([forecast, target])
    error = forecast - target.astype(forecast.dtype)
    error = error if observed is None else jnp.where(observed, error, 0)
    losses = (error**2 if kind == "mse" else jnp.abs(error)).mean(axis=(1, 2))
    if observed is not None:
        losses *= error[0].size / jnp.maximum(observed.sum(axis=(1, 2)), 1).astype(losses.dtype)
    if not spectrum_weight:
        return losses
    spectrum = jnp.fft.rfft(at_least_float32(error).swapaxes(1, 2), norm="ortho")
    magnitudes = jnp.sqrt(spectrum.real**2 + spectrum.imag**2 + _TINY)
    return losses + spectrum_weight * magnitudes.mean(axis=(1, 2)).astype(losses.dtype)
