"""The losses that training lowers, ours and the user's."""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from autoformer_jax.batch import Batch, Outputs
from autoformer_jax.ops.precision import at_least_float32
from autoformer_jax.ops.quantiles import MEDIAN, QUANTILES, pinball
from autoformer_jax.training.config import Function, Loss

_TINY = 1e-10  # A magnitude has no gradient at zero.


def pinball_loss(outputs: Outputs, batch: Batch) -> jax.Array:
    """Returns the pinball (quantile) loss of each value, averaged over the quantile levels.

    At level ``q``, the loss is ``max(q * e, (q - 1) * e)``, where ``e`` is the target minus the
    forecast quantile.

    Args:
        outputs: The model's outputs. The ``forecast`` counts as the median, unless the
            ``quantiles`` include 0.5.
        batch: The batch with the target.

    Returns:
        An array shaped like the target, which you can use within a loss of your own.

    Example:
        >>> import numpy as np
        >>> import autoformer_jax as af
        >>> one = np.ones((1, 1, 1))
        >>> outputs = af.Outputs(forecast=2 * one, quantiles={0.75: 5 * one})
        >>> batch = af.data.Batch(inputs=None, target=4 * one)
        >>> af.training.pinball_loss(outputs, batch).item()  # (0.5 * 2 + 0.25 * 1) / 2
        0.625
    """
    terms = []
    for level, quantile in ({0.5: outputs.forecast} | outputs.quantiles).items():
        terms.append(pinball(batch.target.astype(quantile.dtype) - quantile, level))
    mean: jax.Array = sum(terms[1:], terms[0]) / len(terms)
    return mean


def _sampled_pinball_loss(outputs: Outputs, batch: Batch) -> jax.Array:
    """Returns the pretrained model's loss at its sampled steps, in units of the error to expect.

    Calm and wild series then count alike. Values are compressed around the median, which moves no
    quantile, so that one outlier does not swamp its batch.
    """
    steps, quantiles, unit = (
        outputs.extras[f"sampled_{x}"] for x in ("steps", "quantiles", "unit")
    )
    target = jnp.take_along_axis(batch.target, steps, axis=1)
    counted = unit > 0  # A history of zeros has no unit.
    if batch.observed is not None:
        counted &= jnp.take_along_axis(batch.observed, steps, axis=1)
    median = jax.lax.stop_gradient(quantiles[..., MEDIAN, None])
    unit = jax.lax.stop_gradient(jnp.where(counted, 4 * unit, 1))[..., None]
    truth, quantiles = (jnp.arcsinh((x - median) / unit) for x in (target[..., None], quantiles))
    losses = pinball(truth - quantiles, jnp.array(QUANTILES, ndmin=4)).mean(axis=-1)
    return jnp.asarray(
        8 * jnp.where(counted, losses, 0).sum() / counted.sum(dtype=losses.dtype).clip(1)
    )


def errors_by_value(name: Loss, outputs: Outputs, batch: Batch) -> jax.Array:
    """Returns the loss of that name for each value of the target, in JAX or in NumPy."""
    if name == "pinball":
        return pinball_loss(outputs, batch)
    error = outputs.forecast - batch.target.astype(outputs.forecast.dtype)
    return error**2 if name == "mse" else abs(error)


def window_losses(
    loss: Loss | Function, outputs: Outputs, batch: Batch, *, spectrum_weight: float = 0.0
) -> jax.Array:
    """Returns each window's loss, as ``[batch]``. A value that was not observed has no error.

    A user's loss gets each window as a batch of one, so that neither padding nor the number of
    devices can change it. The losses mse and mae add the pinball loss of any quantiles.
    """
    chex.assert_equal_shape([outputs.forecast, batch.target])

    def of_window(outputs: Outputs, batch: Batch) -> jax.Array:
        if callable(loss):
            return observed_mean(loss(outputs, batch), batch)
        if "sampled_quantiles" in outputs.extras:
            return _sampled_pinball_loss(outputs, batch)
        values = errors_by_value(loss, outputs, batch)
        if outputs.quantiles and loss != "pinball":
            values += 2 * pinball_loss(outputs, batch)
        return observed_mean(values, batch)

    losses = jax.vmap(of_window)(*jax.tree.map(lambda x: x[:, None], (outputs, batch)))
    if not spectrum_weight or loss not in ("mse", "mae"):
        return losses
    # Errors at neighbouring steps are alike, and their spectrum counts what they share once
    # (Wang et al., "FreDF", 2025).
    error = outputs.forecast - batch.target.astype(outputs.forecast.dtype)
    error = error if batch.observed is None else jnp.where(batch.observed, error, 0)
    spectrum = jnp.fft.rfft(at_least_float32(error).swapaxes(1, 2), norm="ortho")
    magnitudes = jnp.sqrt(spectrum.real**2 + spectrum.imag**2 + _TINY)
    return losses + spectrum_weight * magnitudes.mean(axis=(1, 2)).astype(losses.dtype)


def observed_mean(values: ArrayLike, batch: Batch) -> jax.Array:
    """Returns the mean of ``values``. If they are shaped like the target, gaps are left out."""
    values = jnp.asarray(values)
    if batch.observed is None or values.shape[:3] != batch.target.shape:
        return values.mean()
    values = values.reshape(*batch.target.shape, -1).mean(axis=-1)
    count = jnp.maximum(batch.observed.sum(), 1).astype(values.dtype)
    return jnp.where(batch.observed, values, 0).sum() / count
