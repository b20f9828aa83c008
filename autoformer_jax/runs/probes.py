"""Tells whether a user's own code has changed, by what it computes from fixed random numbers.

Unlike a hash of the source, that sees a change in a helper, a global or an argument of an optax
optimiser, and passes over a new comment.
"""

import importlib.metadata
import logging
import math
import platform
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from autoformer_jax.batch import Batch, Inputs, Shapes
from autoformer_jax.errors import UserError
from autoformer_jax.models import Model
from autoformer_jax.models.weights import params_of, with_params
from autoformer_jax.runs.stored_values import stored_value
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.objective import observed_mean, window_losses
from autoformer_jax.training.state import make_optimizer

_log = logging.getLogger(__name__)

Probes = dict[str, Any]

_WINDOWS, _NUMBERS, _TOLERANCE = 4, 8, 2e-4
_FORMS = {
    "loss": "a function (outputs, batch) of JAX arrays, such as"
    " `optax.huber_loss(outputs.forecast, batch.target)`, where batch.observed may be None",
    "select_by": "a function (outputs, batch) that returns a number, the lower the better",
    "optimizer": "an optax optimiser, or a function from the learning rate to one",
    "schedule": "a function of JAX arrays from the step to the learning rate",
}


def probe(model: Model, train: TrainConfig | None = None) -> Probes:
    """Returns a few numbers for the model and for each part of training, if it is the user's own.

    The model must be as it was built, since its buffers count.

    Raises:
        UserError: A part cannot be called as training will call it.
    """
    models, found = list(model.parts.values()), Probes()
    # The user's parts of training are tried on the last model that has weights.
    trained = [each for each in models if params_of(each)][-1:] or models[:1]
    for each in models:
        found |= _probe(each, train.own_parts() if train and each is trained[0] else {})
    return {"environment": _environment()} | found if found else {}


def _probe(model: Model, parts: dict[str, Any]) -> Probes:
    own_model = not model.config.is_built_in
    if not (parts or own_model):
        return {}
    found, inputs, params = {}, random_inputs(model.shapes), _noise_like(params_of(model))
    forward = jax.jit(lambda params: with_params(model, params)(inputs))
    # A precision that the user sets for one command must not look like a change of code.
    with jax.default_matmul_precision("highest"):
        if own_model:
            outputs = forward(
                jax.tree.map(lambda x: x / math.sqrt(x[..., :1].size) if x.ndim else x, params)
            )
            found[f"The model {type(model.config).__name__}"] = outputs.forecast, outputs.quantiles
        outputs = _noise_like(jax.eval_shape(forward, params))
        batch = Batch(inputs=inputs, target=3 * _noise_like(outputs.forecast, seed=1))
        for name, part in parts.items():
            label = f"train.{name} ({stored_value(part)})"
            try:
                with jax.numpy_dtype_promotion("standard"):
                    found[label] = _run(name, part, params, outputs, batch)
            except UserError:
                raise
            except Exception as error:
                raise UserError(
                    f"{label} failed with {type(error).__name__}: {error}. Give {_FORMS[name]}."
                ) from error
    return {name: _summary(x) for name, x in found.items()}


def require_unchanged(stored: Mapping[str, Any], now: Probes, folder: object) -> None:
    """Refuses code that gives other numbers than it did. Under other software, it only warns."""
    for name in sorted(stored.keys() & now.keys() - {"environment"}):
        then = np.array(stored[name])
        if np.abs(then - now[name]).max() <= _TOLERANCE * np.abs(then).max():
            continue
        cause = f"{name} does not compute what it did when {folder} was written."
        if stored["environment"] == now["environment"]:
            raise UserError(f"{cause} Restore its code, or train in another work folder.")
        _log.warning("%s Its code has changed, or else the libraries or the devices.", cause)


def random_inputs(shapes: Shapes) -> Inputs:
    """Returns a fixed batch of inputs. Marks are 0 or 1, which every embedding takes."""
    random, fields = np.random.RandomState(0), dict[str, Any]()
    for name, (shape, dtype) in shapes.of_inputs().items():
        x = random.normal(size=(_WINDOWS, *shape))
        fields[name] = (x if name in ("history", "static") else x > -0.5).astype(dtype)
    if shapes.categories:
        fields["categories"] %= np.array(shapes.categories, np.int32)
    return Inputs(**fields)


def _run(name: str, part: Any, params: Any, outputs: Any, batch: Batch) -> Any:
    if name == "loss":
        return jax.jit(lambda outputs, batch: window_losses(part, outputs, batch))(outputs, batch)
    if name == "select_by":
        return observed_mean(part(outputs, batch), batch)
    if name == "schedule":
        steps = np.append(np.arange(2**17), np.geomspace(2**17, 2**24, 2**12)).astype(np.int32)
        return jax.jit(jax.vmap(lambda step: jnp.asarray(part(step), float)))(steps)
    return _updates(make_optimizer(TrainConfig(optimizer=part, clip_norm=None), 0.01, 0.0), params)


def _updates(optimizer: Any, params: Any) -> Any:
    """Returns an optimiser's changes to the weights, over random gradients of many sizes."""

    def step(carry: Any, gradients: Any) -> Any:
        changes, state = optimizer.update(gradients, carry[1], carry[0], value=1.0)
        return (optax.apply_updates(carry[0], changes), state), changes

    def steps(params: Any, gradients: Any) -> Any:
        return jax.lax.scan(step, (params, optimizer.init(params)), gradients)[1]

    sizes = enumerate((0.01, 1, 1, 0.3, 0.1, 30))
    draws = [jax.tree.map(lambda x, s=size: s * x, _noise_like(params, i)) for i, size in sizes]
    return jax.jit(steps)(params, jax.tree.map(lambda *xs: np.stack(xs), *draws))


def _noise_like(tree: Any, seed: int = 0) -> Any:
    random = np.random.RandomState(seed)  # NumPy keeps this stream the same in every version.
    return jax.tree.map(lambda x: np.asarray(random.normal(size=x.shape)).astype(x.dtype), tree)


def _summary(tree: Any) -> list[float]:
    """Returns random projections of all the numbers in a tree."""
    values = np.concatenate([np.asarray(x, float).ravel() for x in jax.tree.leaves(tree)])
    values, random = np.nan_to_num(values, posinf=0, neginf=0), np.random.RandomState(1)
    return [float(values @ random.normal(size=len(values))) for _ in range(_NUMBERS)]


def _environment() -> str:
    versions = map(importlib.metadata.version, ("autoformer_jax", "jax", "flax", "optax"))
    return " ".join([*versions, platform.machine(), jax.local_devices()[0].device_kind])
