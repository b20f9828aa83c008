"""What the update step carries and what it is given, as plain pytrees."""

import dataclasses
from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.typing import ArrayLike

from autoformer_jax.models import Model, ModelConfig
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.optimizer import make_optimizer

Params = dict[str, Any]

_ADAMW_DECAY = 0.01


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Hyperparams:
    """The settings that are traced, so that changing or vmapping them compiles nothing.

    ``window`` and ``lags`` go to the model's call, and None leaves them to its config. Give the
    model the largest number of lags that will be asked for.
    """

    learning_rate: ArrayLike
    weight_decay: ArrayLike
    dropout: ArrayLike
    window: ArrayLike | None = None
    lags: ArrayLike | None = None

    @classmethod
    def from_configs(cls, model: ModelConfig, train: TrainConfig) -> "Hyperparams":
        """The values that these configs set."""
        decay = _ADAMW_DECAY if train.weight_decay is None else train.weight_decay
        return cls(
            learning_rate=float(train.learning_rate),
            weight_decay=float(decay) if train.optimizer == "adamw" else 0.0,
            dropout=model.dropout_rate,
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainState:
    """All that the next step depends on.

    Attributes:
        step: The count of steps taken.
        params: The weights, as nested dicts of arrays.
        optimizer_state: Adam's moments.
        key: The raw data of the run's random key. Each step folds its number into it.
    """

    step: jax.Array
    params: Params
    optimizer_state: optax.OptState
    key: jax.Array


def initial_state(model: Model, *, seed: ArrayLike = 0) -> TrainState:
    """The state before the first step. It has its own copy of the weights, fit to donate."""
    params = jax.tree.map(jnp.copy, params_of(model))
    # Folded, so that dropout shares no stream with weights drawn from the same seed.
    key = jax.random.fold_in(jax.random.key(seed), 2**31 - 1)
    return TrainState(
        step=jnp.zeros((), jnp.int32),
        params=params,
        optimizer_state=make_optimizer(0.0, 0.0, None).init(params),
        key=jax.random.key_data(key),
    )


def params_of(model: Model) -> Params:
    """The weights that training changes."""
    return nnx.to_pure_dict(nnx.state(model, nnx.Param))


def with_params(model: Model, params: Params) -> Model:
    """A model like this one, with those weights. It is pure, and works under jit and grad."""
    weights, fixed = nnx.state(model, nnx.Param), nnx.state(model, nnx.Not(nnx.Param))
    chex.assert_trees_all_equal_shapes(nnx.to_pure_dict(weights), params)
    weights = jax.tree.unflatten(jax.tree.structure(weights), jax.tree.leaves(params))
    merged: Model = nnx.merge(nnx.graphdef(model), weights, fixed)
    return merged
