"""The linear baselines, which map each target's own history to its horizon."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from flax import nnx

from autoformer_jax import ops
from autoformer_jax.data.line import steps_seen
from autoformer_jax.data.windows import Inputs, Shapes
from autoformer_jax.errors import require_integer
from autoformer_jax.layers.basic import TimeMap
from autoformer_jax.models.base import Call, Model, ModelConfig, Parts


@dataclasses.dataclass(frozen=True, kw_only=True)
class LineConfig(ModelConfig):
    """The least-squares line. It is solved, so the settings of training do not apply."""

    name: str = "line"

    def build(self, shapes: Shapes, *, rngs: nnx.Rngs) -> "Line":
        return Line(self, shapes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DLinearConfig(ModelConfig):
    """DLinear (Zeng, Chen, Zhang and Xu, AAAI 2023)."""

    name: str = "dlinear"
    window: int = 25
    """Steps in the moving average that splits trend from season."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer("model.window", self.window, 1, 100_000)

    def build(self, shapes: Shapes, *, rngs: nnx.Rngs) -> "DLinear":
        return DLinear(self, shapes, rngs=rngs)


class Line(Model):
    """The history's mean as the trend, plus one map of what is left."""

    def __init__(self, config: LineConfig, shapes: Shapes) -> None:
        self.config, self.shapes = config, shapes
        self.kernel = nnx.Param(jnp.zeros((steps_seen(shapes), shapes.horizon), jnp.float32))

    def _parts(self, inputs: Inputs, call: Call) -> Parts:
        history = inputs.history[np.array(self.shapes.targets), :, -steps_seen(self.shapes) :]
        level = history.mean(axis=-1, keepdims=True)
        rest = (history - level) @ self.kernel[...].astype(history.dtype)
        return level + rest, jnp.broadcast_to(level, rest.shape), []


class DLinear(Model):
    """A map for each part of the history."""

    config: DLinearConfig

    def __init__(self, config: DLinearConfig, shapes: Shapes, *, rngs: nnx.Rngs) -> None:
        self.config, self.shapes = config, shapes
        self.seasonal = TimeMap(shapes.context, shapes.horizon, rngs=rngs)
        self.trend = TimeMap(shapes.context, shapes.horizon, rngs=rngs)

    def _parts(self, inputs: Inputs, call: Call) -> Parts:
        window = self.config.window if call.window is None else call.window
        history = inputs.history[np.array(self.shapes.targets)]
        seasonal, trend = ops.decompose(history, window=window, axis=-1)
        trend = self.trend(trend)
        return trend + self.seasonal(seasonal), trend, []
