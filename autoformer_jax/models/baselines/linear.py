"""The linear baselines, which map each target's own history to its horizon."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from autoformer_jax import ops
from autoformer_jax.batch import Inputs, Outputs, Shapes
from autoformer_jax.config_fields import document_inherited_fields, traced
from autoformer_jax.errors import require_integer
from autoformer_jax.layers import ForwardOptions
from autoformer_jax.layers.basic import TimeMap
from autoformer_jax.layers.initial import filled
from autoformer_jax.models.base import Model, ModelConfig
from autoformer_jax.models.registry import register
from autoformer_jax.ops.layout import channels_first, channels_last
from autoformer_jax.ops.ridge import steps_seen


@register
@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True)
class LineConfig(ModelConfig):
    """A linear baseline, called the line: one linear map from the history to the horizon.

    The history's mean is subtracted before the map, and added back after it. The weights are solved
    by least squares, so the training settings do not apply.
    """

    name: str = "line"
    takes_steps = False
    ignores = ("covariates", "static")

    def build(self, shapes: Shapes, *, rngs: nnx.Rngs) -> "Line":
        """Returns the model for windows of these shapes. Its weights are zero until solved."""
        return Line(self, shapes)


@register
@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True)
class DLinearConfig(ModelConfig):
    """The DLinear baseline (Zeng, Chen, Zhang and Xu, AAAI 2023).

    It has one linear map for the trend of the history, and one for the seasonal part.

    Attributes:
        window: The number of steps in the moving average that separates the trend from the seasonal
            part.
    """

    name: str = "dlinear"
    window: int = traced(25)
    ignores = ("covariates", "static")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("model.window", self.window, 1, 100_000)

    def build(self, shapes: Shapes, *, rngs: nnx.Rngs) -> "DLinear":
        """Returns the model for windows of these shapes, with weights drawn from ``rngs``."""
        return DLinear(self, shapes, rngs=rngs)


class Line(Model):
    """The history's mean as the trend, plus one map of what is left."""

    def __init__(self, config: LineConfig, shapes: Shapes) -> None:
        self.config, self.shapes = config, shapes
        sizes = steps_seen(shapes.context), shapes.horizon
        self.kernel = nnx.Param(filled(sizes))

    def solved(self, line: Callable[[], np.ndarray], share: float = 1.0) -> "Line":
        copy = nnx.clone(self)
        move_towards(copy.kernel, line(), share)
        return copy

    def forward(self, inputs: Inputs, options: ForwardOptions) -> Outputs:
        return line_outputs(self.kernel[...], self.shapes.select_targets(inputs.history))


def move_towards(kernel: nnx.Variable[jax.Array], line: np.ndarray, share: float) -> None:
    """Sets a line's weights to this ``share`` of the way from what they are to ``line``."""
    moved = share * line + (1 - share) * np.asarray(kernel[...])
    kernel.set_value(jax.device_put(moved.astype(kernel.dtype)))


def line_outputs(kernel: jax.Array, history: jax.Array) -> Outputs:
    """Returns the line's forecast of ``[batch, context, targets]`` values."""
    history, kernel = history[:, -len(kernel) :], kernel.astype(history.dtype)
    level = history.mean(axis=1, keepdims=True)
    if history.shape[2] > 16:  # A product for each window spares moving the targets' axis.
        rest = jnp.broadcast_to(kernel.T, (len(history), *kernel.T.shape)) @ (history - level)
    else:
        rest = channels_last(channels_first(history - level) @ kernel)
    return Outputs(forecast=level + rest, trend=jnp.broadcast_to(level, rest.shape))


class DLinear(Model):
    """One map for the history's trend, and one for its seasonal part."""

    def __init__(self, config: DLinearConfig, shapes: Shapes, *, rngs: nnx.Rngs) -> None:
        self.config, self.shapes = config, shapes
        self.seasonal = TimeMap(shapes.context, shapes.horizon, rngs=rngs)
        self.trend = TimeMap(shapes.context, shapes.horizon, rngs=rngs)

    def forward(self, inputs: Inputs, options: ForwardOptions) -> Outputs:
        history = channels_first(self.shapes.select_targets(inputs.history))
        seasonal, trend = ops.decompose(history, window=options.settings["window"], axis=-1)
        trend = self.trend(trend)
        forecast = trend + self.seasonal(seasonal)
        return Outputs(forecast=channels_last(forecast), trend=channels_last(trend))
