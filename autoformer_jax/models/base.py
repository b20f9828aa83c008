"""What all models share: a config that builds them, and one way to be called."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import ArrayLike

from autoformer_jax import ops
from autoformer_jax.data.marks import Marks
from autoformer_jax.data.windows import Inputs, Shapes
from autoformer_jax.errors import UserError, require_number
from autoformer_jax.layers.basic import Dropout
from autoformer_jax.models.outputs import Outputs
from autoformer_jax.ops.layout import channels_first, channels_last


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The settings of any model."""

    name: str = ""

    def __post_init__(self) -> None:
        if self.name != type(self).name:
            raise UserError(
                f"model.name is {self.name!r} in a {type(self).__name__}. Leave it out."
            )

    def build(self, shapes: Shapes, *, rngs: nnx.Rngs) -> "Model":
        """The model, with its starting weights."""
        raise NotImplementedError

    @property
    def marks(self) -> Marks:
        """The kind of calendar marks that it takes, for `load_dataset`."""
        kinds: dict[str, Marks] = {"cycles": "cycles", "timeF": "features"}
        return kinds.get(getattr(self, "embedding", "cycles"), "indices")

    def for_other_contexts(self, shapes: Shapes) -> "ModelConfig":
        """The config under which weights trained on ``shapes`` take a context of any length."""
        raise UserError(f"The {self.name} model takes only the context that it was trained on.")

    @property
    def dropout_rate(self) -> float:
        return float(getattr(self, "dropout", 0))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Call:
    """The options of one forward pass. ``shard`` is None in evaluation."""

    key: jax.Array | None
    drop: Dropout
    window: jax.Array | None
    lags: ArrayLike | None
    shard: ops.Shard | None
    remat: bool

    def layer(self, layer: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        """A function of the layer's arrays alone, which is computed again if ``remat`` says so."""
        bound = functools.partial(layer, **options)
        return jax.checkpoint(bound) if self.remat else bound


class Model(nnx.Module):
    """From `Inputs` to `Outputs`. It holds weights only: randomness comes with each call.

    It computes in the wider of the weights' and the history's dtypes.
    """

    config: ModelConfig
    shapes: Shapes

    def __call__(
        self,
        inputs: Inputs,
        *,
        training: bool = False,
        key: jax.Array | None = None,
        dropout: ArrayLike | None = None,
        window: ArrayLike | None = None,
        lags: ArrayLike | None = None,
        shard: ops.Shard | None = None,
        remat: bool = False,
    ) -> Outputs:
        """Forecasts the horizon of each window. An option that a model has no use for is ignored.

        Args:
            inputs: Windows of the model's `Shapes`.
            training: Apply dropout, and let the batch share its lags if the config says so.
                Without it, a window's forecast does not depend on the rest of the batch.
            key: The random key for dropout. Training needs one unless the rate is 0.
            dropout: A rate in place of the config's. It may be traced.
            window: A window in place of the config's. It may be traced.
            lags: A number of lags, or the pair of the encoder's and the decoder's. It may be
                traced. The model is compiled for the config's number, and more gives NaN.
            shard: For training on a batch that is padded or split over devices. The lags and
                the dropout masks are then those that the whole batch gets on one device.
            remat: Have the gradient compute each layer again, in place of keeping its activations.
        """
        rate = self.config.dropout_rate if dropout is None else dropout
        shard = shard or ops.Shard()
        call = Call(
            key=key if training else None,
            drop=_dropout_stream(key, rate if training else 0.0, shard),
            window=None if window is None else jnp.asarray(window),
            lags=lags,
            shard=shard if training else None,
            remat=remat,
        )
        forecast, trend, blocks = self._parts(self._checked(inputs), call)
        forecast, trend = channels_last(forecast), channels_last(trend)
        return Outputs(
            forecast=forecast,
            trend=trend,
            seasonal=forecast - trend,
            lags=tuple(block.lags for block in blocks),
            weights=tuple(block.weights for block in blocks),
            scores=tuple(block.scores for block in blocks),
        )

    def _parts(self, inputs: Inputs, call: Call) -> "Parts":
        """The forecast, its trend and the blocks. Arrays have their channels first."""
        raise NotImplementedError

    def _checked(self, inputs: Inputs) -> Inputs:
        """Asserts the shapes, and brings all inputs to the dtype and the layout to compute in."""
        inputs = jax.tree.map(jnp.asarray, inputs)
        shapes = self.shapes
        chex.assert_shape(inputs.history, (None, shapes.context, shapes.channels))
        batch = inputs.history.shape[0]
        chex.assert_shape(inputs.history_marks, (batch, shapes.context, shapes.marks))
        chex.assert_shape(inputs.future_marks, (batch, shapes.horizon, shapes.marks))
        with jax.numpy_dtype_promotion("standard"):
            dtype = jnp.result_type(inputs.history, jax.tree.leaves(self)[-1])
        ready: Inputs = jax.tree.map(lambda x: channels_first(x.astype(dtype)), inputs)
        return ready


Parts = tuple[jax.Array, jax.Array, list[ops.AutoCorrelation]]


def _dropout_stream(key: jax.Array | None, rate: ArrayLike, shard: ops.Shard) -> Dropout:
    """Returns a function that drops with a fresh mask each time that it is called."""
    if isinstance(rate, int | float):
        require_number("dropout", rate, allow_zero=True, below=1)
        if rate == 0:
            return lambda x: x
    if key is None:
        raise UserError("Training with dropout needs a key: pass key=jax.random.key(0).")
    sites, part = itertools.count(), shard.index()
    return lambda x: ops.dropout(
        x, jax.random.fold_in(key, next(sites)), rate=rate, part=part, axis=1
    )
