"""Small layers, with the starting weights that PyTorch gives the original."""

import math
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
from flax import nnx

from autoformer_jax import ops

Activation = Literal["gelu", "relu"]
Dropout = Callable[[jax.Array], jax.Array]


def _uniform(key: jax.Array, shape: tuple[int, ...], fan_in: int) -> nnx.Param[jax.Array]:
    bound = 1 / math.sqrt(max(fan_in, 1))
    return nnx.Param(jax.random.uniform(key, shape, jnp.float32, -bound, bound))


class Linear(nnx.Module):
    """A map over the last axis, ``inputs -> outputs``."""

    def __init__(self, inputs: int, outputs: int, *, bias: bool, rngs: nnx.Rngs) -> None:
        self.kernel = _uniform(rngs.params(), (inputs, outputs), inputs)
        self.bias = _uniform(rngs.params(), (outputs,), inputs) if bias else None

    def __call__(self, x: jax.Array) -> jax.Array:
        y = x @ self.kernel[...].astype(x.dtype)
        if self.bias is None:
            return y
        return y + jnp.broadcast_to(self.bias[...].astype(x.dtype), y.shape)

    def matrix(self) -> jax.Array:
        """``[inputs + 1, outputs]``: the kernel, with the bias as its last row."""
        assert self.bias is not None
        return jnp.concatenate([self.kernel[...], self.bias[...][None]])


class CircularConvolution(nnx.Module):
    """Three taps over time, ``inputs -> outputs``, with no bias."""

    def __init__(
        self, inputs: int, outputs: int, *, start: Literal["uniform", "normal"], rngs: nnx.Rngs
    ) -> None:
        shape, fan_in = (3, inputs, outputs), 3 * inputs
        if start == "uniform":
            self.kernel = _uniform(rngs.params(), shape, fan_in)
        else:
            noise = jax.random.normal(rngs.params(), shape, jnp.float32)
            self.kernel = nnx.Param(noise * math.sqrt(2 / fan_in))

    def __call__(self, x: jax.Array) -> jax.Array:
        return ops.circular_convolution(x, self.kernel[...].astype(x.dtype))


class SeasonalNorm(nnx.Module):
    """The weights of `ops.seasonal_norm`."""

    def __init__(self, width: int) -> None:
        self.scale = nnx.Param(jnp.ones(width, jnp.float32))
        self.bias = nnx.Param(jnp.zeros(width, jnp.float32))

    def __call__(self, x: jax.Array) -> jax.Array:
        return ops.seasonal_norm(x, self.scale[...], self.bias[...])


class FeedForward(nnx.Module):
    """``width -> hidden -> width`` at each step, with no bias."""

    def __init__(self, width: int, hidden: int, activation: Activation, *, rngs: nnx.Rngs) -> None:
        self.expand = Linear(width, hidden, bias=False, rngs=rngs)
        self.contract = Linear(hidden, width, bias=False, rngs=rngs)
        self.activation = activation

    def __call__(self, x: jax.Array, drop: Dropout) -> jax.Array:
        x = self.expand(x)
        x = _gelu(x) if self.activation == "gelu" else jax.nn.relu(x)
        return drop(self.contract(drop(x)))


def _gelu(x: jax.Array) -> jax.Array:
    """The exact GELU of the original. `jax.nn.gelu` is an approximation by default."""
    return 0.5 * x * (1 + jax.lax.erf(x * math.sqrt(0.5)))
