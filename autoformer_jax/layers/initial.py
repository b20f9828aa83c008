"""Starting weights, made without compiling a program for each of their shapes.

With plain calls of `jax.random`, building the default model takes 7 CPU-seconds in place of 0.8.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

Shape = tuple[int, ...]
_SIZES = 2**15, 2**18


class Undrawn(nnx.Rngs):
    """Stands for the random streams of a model whose weights are about to be replaced."""

    def params(self) -> None:
        """Returns no key, for which `uniform` and `normal` give zeros."""


def filled(shape: Shape, value: float = 0.0) -> jax.Array:
    """Returns a float32 array of one value."""
    return _placed(np.full(shape, value, np.float32))


def uniform(key: jax.Array | None, shape: Shape, bound: float) -> jax.Array:
    """Returns float32 values between ``-bound`` and ``bound``."""
    return _drawn(key, shape, 1, jax.random.uniform, -bound, bound)


def normal(key: jax.Array | None, shape: Shape, deviation: float = 1.0) -> jax.Array:
    """Returns normal float32 values."""
    return _drawn(key, shape, deviation, jax.random.normal)


def dense(inputs: int, outputs: int, gain: float = 1.0, *, rngs: nnx.Rngs) -> nnx.Linear:
    """Returns a linear layer that multiplies the size of its input by about ``gain``."""
    return nnx.Linear(
        inputs,
        outputs,
        kernel_init=lambda key, shape, *_: normal(key, tuple(shape), gain / math.sqrt(inputs)),
        bias_init=lambda _, shape, *__: filled(tuple(shape)),
        rngs=rngs,
    )


def _drawn(
    key: Any, shape: Shape, scale: float, draw: Callable[..., Any], *ends: float
) -> jax.Array:
    """A longer draw begins with the same numbers as a shorter one, so a few sizes serve all."""
    if key is None or not scale:
        return filled(shape)
    if isinstance(key, jax.core.Tracer):
        return jnp.asarray(draw(key, shape, jnp.float32, *ends) * scale)
    size = math.prod(shape)
    values = np.asarray(draw(key, (min([x for x in _SIZES if x >= size] or [size]),), "f4", *ends))
    return _placed(values[:size].reshape(shape) * np.float32(scale))


def _placed(values: np.ndarray) -> jax.Array:
    placed: jax.Array = jax.device_put(values)
    return placed
