"""What the update step carries and is given, and the optimiser and schedule that change it."""

import dataclasses
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from autoformer_jax.models import Model, ModelConfig
from autoformer_jax.models.weights import Params, buffers_of, params_of
from autoformer_jax.training.config import TrainConfig


def learning_rate_at(
    config: TrainConfig, steps_per_epoch: ArrayLike, step: ArrayLike, base: ArrayLike
) -> jax.Array:
    """Returns the rate of a step, counted from 0. A named schedule starts from ``base``."""
    if callable(config.schedule):
        with jax.numpy_dtype_promotion("standard"):
            return jnp.asarray(config.schedule(step), float)
    if config.warmup_steps:
        base = base * jnp.minimum((jnp.asarray(step, float) + 1) / config.warmup_steps, 1)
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


T = TypeVar("T")

_ADAMW_DECAY = 0.01


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Hyperparams:
    """The settings that the update step takes as arguments.

    You can change them, or map over them with `jax.vmap`, without recompiling the step.

    Attributes:
        learning_rate: The initial learning rate of a named schedule.
        weight_decay: The weight decay of AdamW.
        dropout: The model's dropout rate.
        window: The window of the model's moving average. None uses the value in the model's config.
        lags: The number of lags. None uses the value in the model's config. Build the model with
            the largest number that you will give here.
        settings: The values of other fields that the model's config declares with `traced`.
    """

    learning_rate: ArrayLike
    weight_decay: ArrayLike
    dropout: ArrayLike
    window: ArrayLike | None = None
    lags: ArrayLike | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_configs(cls, model: ModelConfig, train: TrainConfig) -> "Hyperparams":
        """Returns the hyperparameters that a model's config and a training config specify."""
        decay = _ADAMW_DECAY if train.weight_decay is None else train.weight_decay
        return cls(
            learning_rate=float(train.learning_rate),
            weight_decay=float(decay) if train.optimizer == "adamw" else 0.0,
            dropout=model.dropout_rate,
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainState:
    """The complete state of training, as a JAX pytree. `initial_state` creates it.

    Attributes:
        step: The number of steps taken.
        params: The weights, as nested dicts of arrays.
        optimizer_state: The optimiser's state, such as Adam's moments.
        key: The raw data of the run's random key. Each step derives its own key from this one.
        buffers: The model's state that is not weights, in the form that `buffers_of` returns.
        average: The moving average of the weights, or None if ``train.average`` is not set.
    """

    step: jax.Array
    params: Params
    optimizer_state: optax.OptState
    key: jax.Array
    buffers: Params = dataclasses.field(default_factory=dict)
    average: Params | None = None


def initial_state(
    model: Model, *, seed: ArrayLike = 0, config: TrainConfig | None = None
) -> TrainState:
    """Returns the training state before the first step.

    The state has its own copy of each array, so you can donate it to a jitted step.

    Args:
        model: The model, which gives the initial weights and buffers.
        seed: The random seed of dropout.
        config: The config that you give to `make_update`. It is required if it has an optimiser of
            your own or a moving average of the weights.
    """
    config, params = config or TrainConfig(), params_of(model)
    optimizer = make_optimizer(config, config.learning_rate, 0.0)
    if isinstance(config.optimizer, str):  # Its state starts at 0, which needs no programs.
        like = jax.eval_shape(optimizer.init, params)
        moments = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), like)
    else:
        moments = optimizer.init(params)
    state = TrainState(
        step=np.zeros((), np.int32),  # type: ignore[arg-type]
        params=params,
        optimizer_state=moments,
        # Folded, so that dropout shares no stream with weights drawn from the same seed.
        key=jax.random.fold_in(jax.random.key(seed), 2**31 - 1),
        buffers=buffers_of(model),
        average=params if config.average else None,
    )
    copied: TrainState = jax.tree.map(_copied, with_raw_keys(state))
    return copied


def _copied(x: Any) -> Any:
    return jnp.array(x) if isinstance(x, jax.core.Tracer) else jax.device_put(x, may_alias=False)


def with_raw_keys(tree: T) -> T:
    """Replaces each random key by its data, since NumPy can hold no key."""
    raw: T = jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else x, tree)
    return raw


def with_typed_keys(tree: T, like: T) -> T:
    """Undoes `with_raw_keys`, for a tree that had its keys where ``like`` has them."""
    typed: T = jax.tree.map(
        lambda x, y: jax.random.wrap_key_data(x) if _is_key(y) else x, tree, like
    )
    return typed


def _is_key(x: Any) -> bool:
    return hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
