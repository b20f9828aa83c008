"""The optimiser and the schedule of its learning rate, ours and the user's."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from autoformer_jax.training.config import TrainConfig


def learning_rate_at(
    config: TrainConfig, steps_per_epoch: ArrayLike, step: ArrayLike, base: ArrayLike
) -> jax.Array:
    """Returns the rate of a step, counted from 0. A named schedule starts from ``base``."""
    if callable(config.schedule):
        with jax.numpy_dtype_promotion("standard"):
            return jnp.asarray(config.schedule(step), float)
    if config.schedule == "cosine":
        done = jnp.asarray(step, float) / jnp.asarray(steps_per_epoch, float) / config.epochs
        return 0.5 * (1 + jnp.cos(jnp.pi * jnp.minimum(done, 1))) * base
    if config.schedule == "halving":
        halvings = jnp.maximum(jnp.asarray(step) // steps_per_epoch - 1, 0)
        return 0.5 ** halvings.astype(float) * base
    return jnp.asarray(base)


def make_optimizer(
    config: TrainConfig, learning_rate: ArrayLike, weight_decay: ArrayLike
) -> optax.GradientTransformationExtraArgs:
    """Returns the optimiser at these rates, which may be traced.

    The rates are no part of its state, so it is built anew at each step. Checkpoints store that
    state under the names of the links.
    """
    norm, own = config.clip_norm, config.optimizer
    clip = "clip", optax.identity() if norm is None else optax.clip_by_global_norm(norm)
    if not isinstance(own, str):
        return optax.named_chain(clip, ("own", own(learning_rate) if callable(own) else own))
    return optax.named_chain(
        clip,
        ("adam", optax.scale_by_adam()),
        ("decay", optax.add_decayed_weights(weight_decay)),
        ("rate", optax.scale_by_learning_rate(learning_rate)),
    )


def with_current_rates(state: Any, fresh: Any) -> Any:
    """Returns an optimiser's state with the injected hyperparameters of a ``fresh`` one.

    `optax.inject_hyperparams` keeps the rate in the state, where it would stay the first step's.
    """

    def is_injected(node: Any) -> bool:
        return isinstance(node, optax.InjectStatefulHyperparamsState)

    def renewed(old: Any, new: Any) -> Any:
        return old._replace(hyperparams=new.hyperparams) if is_injected(old) else old

    return jax.tree.map(renewed, state, fresh, is_leaf=is_injected)
