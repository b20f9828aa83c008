"""Small layers on ``[channels, batch, time]``, with the starting weights that PyTorch gives."""

import math
from typing import Literal, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx

from autoformer_jax.layers.initial import filled, normal, uniform
from autoformer_jax.ops.convolution import circular_convolution
from autoformer_jax.ops.layout import channels_first, channels_last, map_channels, per_channel
from autoformer_jax.ops.normalization import layer_norm
from autoformer_jax.ops.precision import full_precision

M = TypeVar("M", bound=nnx.Module)


def _uniform(key: jax.Array, shape: tuple[int, ...], fan_in: int) -> nnx.Param[jax.Array]:
    bound = 1 / math.sqrt(max(fan_in, 1))
    return nnx.Param(uniform(key, shape, bound))


def zeroed(module: M) -> M:
    """Returns a module like this one, with every weight zero."""
    zeros: M = jax.tree.map(lambda x: filled(x.shape), module)
    return zeros


class Linear(nnx.Module):
    """A map over channels, ``inputs -> outputs``."""

    def __init__(self, inputs: int, outputs: int, *, bias: bool, rngs: nnx.Rngs) -> None:
        self.kernel = _uniform(rngs.params(), (inputs, outputs), inputs)
        self.bias = _uniform(rngs.params(), (outputs,), inputs) if bias else None

    def __call__(self, x: jax.Array, *, bfloat16: bool = False) -> jax.Array:
        y = map_channels(self.kernel[...], x, bfloat16=bfloat16)
        return y if self.bias is None else y + per_channel(self.bias[...], y)

    def matrix(self) -> jax.Array:
        """Returns the kernel with the bias as its last row, as ``[inputs + 1, outputs]``."""
        assert self.bias is not None
        return jnp.concatenate([self.kernel[...], self.bias[...][None]])


class TimeMap(nnx.Module):
    """A map over time, ``steps -> outputs``, that all channels share."""

    def __init__(self, steps: int, outputs: int, *, rngs: nnx.Rngs) -> None:
        self.kernel = _uniform(rngs.params(), (steps, outputs), steps)
        self.bias = _uniform(rngs.params(), (outputs,), steps)

    @full_precision()
    def __call__(self, x: jax.Array) -> jax.Array:
        return x @ self.kernel[...].astype(x.dtype) + self.bias[...].astype(x.dtype)[None, None]


class CircularConvolution(nnx.Module):
    """Three taps over time, ``inputs -> outputs``, with no bias."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        initializer: Literal["uniform", "normal"],
        rngs: nnx.Rngs,
    ) -> None:
        shape, fan_in = (3, inputs, outputs), 3 * inputs
        if initializer == "uniform":
            self.kernel = _uniform(rngs.params(), shape, fan_in)
        else:
            self.kernel = nnx.Param(normal(rngs.params(), shape, math.sqrt(2 / fan_in)))

    def __call__(self, x: jax.Array) -> jax.Array:
        return circular_convolution(x, self.kernel[...].astype(x.dtype))


class LayerNorm(nnx.Module):
    """Layer norm over the channels of each step."""

    def __init__(self, width: int) -> None:
        self.scale = nnx.Param(filled((width,), 1))
        self.bias = nnx.Param(filled((width,)))

    def __call__(self, x: jax.Array) -> jax.Array:
        return layer_norm(x, self.scale[...], self.bias[...])


class Projection(Linear):
    """A `Linear` map that takes and returns ``[batch, time, channels]``."""

    def __call__(self, x: jax.Array, *, bfloat16: bool = False) -> jax.Array:
        return channels_last(super().__call__(channels_first(x), bfloat16=bfloat16))


class CircularProjection(CircularConvolution):
    """A `CircularConvolution` that takes and returns ``[batch, time, channels]``."""

    def __call__(self, x: jax.Array) -> jax.Array:
        return channels_last(super().__call__(channels_first(x)))
