"""Makes the weights of the pretrained model, from synthetic series alone.

python -m experiments.train --config=experiments/configs/pretrain.py
"""

import jax
import jax.numpy as jnp
import optax

import autoformer_jax as af

MODEL = af.models.PretrainedConfig(sampled_steps=16)


def loss(outputs: af.Outputs, batch: af.data.Batch) -> jax.Array:
    """Returns the pinball loss at the sampled steps, in units of the error to expect there.

    Calm and wild series then count alike. Values are compressed around the median, which moves no
    quantile, so that one outlier does not swamp its batch.
    """
    if "steps" not in outputs.extras:
        return af.training.pinball_loss(outputs, batch)
    steps, quantiles, unit = (outputs.extras[name] for name in ("steps", "quantiles", "unit"))
    target = jnp.take_along_axis(batch.target, steps, axis=1)
    counted = unit > 0  # A history of zeros has no unit.
    if batch.observed is not None:
        counted &= jnp.take_along_axis(batch.observed, steps, axis=1)
    median = jax.lax.stop_gradient(quantiles[..., MODEL.quantiles.index(0.5), None])
    unit = jax.lax.stop_gradient(jnp.where(counted, 4 * unit, 1))[..., None]
    error = jnp.arcsinh((target[..., None] - median) / unit) - jnp.arcsinh(
        (quantiles - median) / unit
    )
    pinball = (jnp.array(MODEL.quantiles, ndmin=4) * error - error.clip(max=0)).mean(axis=-1)
    return 8 * jnp.where(counted, pinball, 0).sum() / counted.sum(dtype=pinball.dtype).clip(1)


def muon(learning_rate: float) -> optax.GradientTransformation:
    """Returns the optimiser: Muon for the matrices, and Adam for the rest."""
    return optax.contrib.muon(learning_rate, beta=0.9, weight_decay=0.03, consistent_rms=0.2)


def get_config() -> af.Config:
    return af.Config(
        data=af.DataConfig(
            corpus=("synthetic",),
            context=1024,
            horizon=720,
            past=("past",),
            future=("future_1", "future_2"),
        ),
        model=MODEL,
        train=af.TrainConfig(
            loss=loss,
            spectrum_weight=0,
            select_by="pinball",
            optimizer=muon,
            learning_rate=3e-3,
            batch_size=128,
            epochs=1,
            steps_per_epoch=10_000,
            steps_per_dispatch=8,
        ),
    )
