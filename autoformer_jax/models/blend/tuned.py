"""The tuned candidate: the pretrained model, with new weights for what only a table can teach."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import nnx

from autoformer_jax import layers
from autoformer_jax.batch import Inputs, Shapes
from autoformer_jax.config_fields import document_inherited_fields
from autoformer_jax.layers.initial import dense, filled
from autoformer_jax.models.zero_shot.model import ANY_HISTORY, Pretrained, PretrainedConfig
from autoformer_jax.ops.normalization import limited

# The new weights are multiplied by this, so that they learn faster than the pretrained ones.
_GAIN, _STATIC_GAIN = 10.0, 3.0
_WIDTH, _RECENT_ROWS = 64, 6


@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True)
class TunedConfig(PretrainedConfig):
    """The pretrained model with an `Adapter`, to fine-tune on one table.

    Attributes:
        step: The days from one row to the next, or 0 without dates.
        future: How many of the last marks are future covariates.
    """

    name: str = "tuned"
    sampled_steps: int | None = 16
    step: float = 0.0
    future: int = 0
    needs = ANY_HISTORY
    ignores = ()
    is_trained = False
    is_fine_tuned = True

    def build(self, shapes: Shapes, *, rngs: nnx.Rngs) -> "Tuned":
        return Tuned(self, shapes, rngs=rngs)


class Adapter(nnx.Module):
    """Tells the network what no single series could: the calendar, covariates and static columns.

    Its output starts at 0, so fine-tuning starts from the pretrained forecast.
    """

    def __init__(self, config: TunedConfig, shapes: Shapes, *, rngs: nnx.Rngs) -> None:
        self.future, inputs = config.future, shapes.marks + 2 * config.future
        self.marks = dense(inputs, _WIDTH, 1 / _GAIN, rngs=rngs) if inputs else None
        self.targets = nnx.Param(filled((len(shapes.targets), _WIDTH)))
        self.static = (
            layers.StaticEmbedding(shapes.static, shapes.categories, _WIDTH, rngs=rngs)
            if shapes.static or shapes.categories
            else None
        )
        self.out = dense(_WIDTH, config.width, 0, rngs=rngs)

    def __call__(self, inputs: Inputs, steps: jax.Array) -> jax.Array:
        """Returns ``[series, steps, width]`` for these steps of each target of each window."""
        batch, horizon, count = inputs.future_marks.shape
        hidden = jnp.zeros((batch, horizon, _WIDTH), inputs.history.dtype)
        if self.marks is not None:
            marks = jnp.concatenate(
                [inputs.history_marks[:, -_RECENT_ROWS:], inputs.future_marks], 1
            )
            covariates = limited(marks[..., count - self.future :])
            latest = covariates[:, :-horizon].mean(axis=1, keepdims=True).repeat(horizon, axis=1)
            # The mean of the rows before each step, since effects follow their causes.
            recent = jax.lax.cumsum(jnp.pad(covariates, [(0, 0), (_RECENT_ROWS, 0), (0, 0)]), 1)
            recent = (recent[:, _RECENT_ROWS:] - recent[:, :-_RECENT_ROWS]) / _RECENT_ROWS
            parts = [limited(inputs.future_marks), recent[:, -horizon:], latest]
            hidden += _GAIN * self.marks(jnp.concatenate(parts, axis=-1))
        if self.static is not None:
            hidden += _STATIC_GAIN * self.static(inputs)[:, None]
        targets = jnp.tile(self.targets[...].astype(hidden.dtype), (batch, 1))
        hidden = jnp.take_along_axis(hidden.repeat(len(targets) // batch, 0), steps[..., None], 1)
        return _GAIN * self.out(jax.nn.gelu(hidden + _GAIN * targets[:, None]))


class Tuned(Pretrained):
    """Takes the length of a step from its config, since a table has only one."""

    config: TunedConfig

    def __init__(self, config: TunedConfig, shapes: Shapes, *, rngs: nnx.Rngs) -> None:
        super().__init__(config, shapes, rngs=rngs)
        self.adapter = Adapter(config, shapes, rngs=rngs)

    def _step_and_future(self, inputs: Inputs) -> tuple[jax.Array, int]:
        step = jnp.full(len(inputs.history), self.config.step, inputs.history.dtype)
        return step, self.config.future

    def _added(self, inputs: Inputs, steps: jax.Array) -> jax.Array:
        return self.adapter(inputs, steps)
