"""Adam and AdamW, and the schedules of their learning rate."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from autoformer_jax.training.config import TrainConfig


def make_schedule(config: TrainConfig, steps_per_epoch: int) -> Callable[[ArrayLike], jax.Array]:
    """Returns the share of the base learning rate at each step, counted from 0."""

    def share(step: ArrayLike) -> jax.Array:
        if config.schedule == "cosine":
            cosine = optax.cosine_decay_schedule(1.0, config.epochs * steps_per_epoch)
            return jnp.asarray(cosine(jnp.asarray(step, float)))
        if config.schedule == "halving":
            halvings = jnp.maximum(jnp.asarray(step) // steps_per_epoch - 1, 0)
            return 0.5 ** halvings.astype(float)
        return jnp.ones(())

    return share


def make_optimizer(
    learning_rate: ArrayLike, weight_decay: ArrayLike, clip_norm: float | None
) -> optax.GradientTransformation:
    """AdamW at these rates, which may be traced. With no decay, it is Adam.

    Its state is Adam's alone, whatever the arguments, so it can be built anew at each step.
    The names of the links are those under which checkpoints store that state.
    """
    return optax.named_chain(
        ("clip", optax.identity() if clip_norm is None else optax.clip_by_global_norm(clip_norm)),
        ("adam", optax.scale_by_adam()),
        ("decay", optax.add_decayed_weights(weight_decay)),
        ("rate", optax.scale_by_learning_rate(learning_rate)),
    )
