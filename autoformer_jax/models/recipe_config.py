"""The settings that our recipe adds to the paper's Autoformer, and the tokens that they make."""

import dataclasses
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from autoformer_jax.batch import Shapes
from autoformer_jax.config_fields import document_inherited_fields
from autoformer_jax.errors import (
    UserError,
    require_boolean,
    require_choice,
    require_integer,
    require_number,
)
from autoformer_jax.layers import ForwardOptions
from autoformer_jax.layers.encoder_decoder import FeedForwardSlot
from autoformer_jax.models.autoformer import PaperConfig
from autoformer_jax.models.base import ModelConfig
from autoformer_jax.ops.layout import channels_last, from_patches, to_patches


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tokens:
    """A token is ``patch`` steps, counted outwards from the forecast's origin.

    A window is one sequence, or with ``separate`` one for each target. Those of a window lie
    together, so a batch that is split over devices keeps its order.

    Attributes:
        shapes: Of the windows.
        patch: Steps in a token.
        overlap: Tokens of history that the decoder starts from.
        separate: Whether a sequence holds one target, with the channels that are no target.
    """

    shapes: Shapes
    patch: int
    overlap: int
    separate: bool

    @property
    def context(self) -> int:
        return -(-self.shapes.context // self.patch)

    @property
    def horizon(self) -> int:
        return -(-self.shapes.horizon // self.patch)

    @property
    def sequences(self) -> int:
        """The count of sequences in a window."""
        return len(self.shapes.targets) if self.separate else 1

    @property
    def outputs(self) -> int:
        """The count of the targets' values in a token."""
        return self.patch * len(self.shapes.targets) // self.sequences

    @property
    def inputs(self) -> int:
        """The count of all values in a token."""
        return self.outputs + self.patch * (self.shapes.channels - len(self.shapes.targets))

    def window(self, steps: Any) -> Any:
        """Returns the centred window of tokens that reaches as far as one of so many steps."""
        return steps if self.patch == 1 else 2 * -(-(steps // 2) // self.patch) + 1

    def options(self, options: ForwardOptions) -> ForwardOptions:
        """Returns the options for layers that work on these sequences."""
        window, shard = self.window(options.settings["window"]), options.shard
        if shard.mask is not None:
            shard = dataclasses.replace(shard, mask=jnp.repeat(shard.mask, self.sequences))
        return dataclasses.replace(options, shard=shard).with_settings(window=window)

    def of_values(self, values: jax.Array, ahead: bool) -> jax.Array:
        """``[channels, batch, time] -> [batch * sequences, tokens, inputs]``.

        ``ahead`` says that the steps are the decoder's, and not the context.
        """
        if self.separate:
            targets, length = self.shapes.targets, values.shape[-1]
            others = np.setdiff1d(np.arange(self.shapes.channels), targets)
            own = values[np.array(targets)].swapaxes(0, 1).reshape(1, -1, length)
            values = jnp.concatenate([own, jnp.repeat(values[others], len(targets), axis=1)])
        return self.of_marks(values, ahead=ahead)

    def of_marks(self, marks: jax.Array, ahead: bool) -> jax.Array:
        """``[marks, batch, time] -> [batch, tokens, marks * patch]``."""
        before = 0 if ahead else -self.shapes.context % self.patch
        return channels_last(to_patches(marks, self.patch, before=before))

    def to_steps(self, x: jax.Array) -> jax.Array:
        """``[outputs, batch * sequences, the horizon's tokens] -> [targets, batch, horizon]``."""
        steps = from_patches(x, self.patch)[..., : self.shapes.horizon]
        return self.by_window(steps[0]).swapaxes(0, 1) if self.separate else steps

    def by_window(self, x: jax.Array) -> jax.Array:
        """``[batch * sequences, ...] -> [batch, targets, ...]`` if they are separate."""
        return x.reshape(-1, self.sequences, *x.shape[1:]) if self.separate else x


Channels = Literal["auto", "separate", "mixed"]

# A step's cost grows with the number of separate targets.
_MOST_SEPARATE = 16
_LONGEST_PATCH, _FEWEST_TOKENS = 12, 8
_SIZED_BY_CONTEXT = ("linear_start", "positions", "bridge")

# The value of each of these settings that leaves the paper's model as it is.
NO_ADDITIONS = {
    **{"channels": "mixed", "patch": 1, "circular": True, "network": True, "quantiles": ()},
    **dict.fromkeys(("mark_effects", "normalize", "keep_levels", *_SIZED_BY_CONTEXT), False),
    "line_share": 0.0,
}


@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True)
class RecipeConfig(PaperConfig):
    """The additions, each of which can be turned off.

    Attributes:
        mark_effects: Whether to learn a linear effect of the calendar and the future covariates.
            The effect is subtracted from the targets' history, and added to their forecast.
        normalize: Whether to standardise each target by its mean and deviation within the window.
            The forecast is scaled back.
        linear_start: Whether the decoder starts from a linear forecast. If false, it starts from
            the history's mean, as in the paper.
        channels: With separate, each target passes through the same weights by itself. With mixed,
            all targets share one pass. With auto, up to 16 targets are separate.
        patch: The number of steps in a token. None chooses up to 12, so that the context has at
            least 8 tokens.
        circular: Whether to embed values and project trends by a circular convolution of size 3, as
            the authors' code does. If false, each token is mapped by itself.
        positions: Whether to add a learned embedding of each token's position, and of each separate
            target.
        keep_levels: Whether each feed-forward block sees the trend as well as the seasonal part.
            This also removes the layer normalisation.
        bridge: Whether to map the encoder's output linearly over time, and add it to the decoder's
            input.
        network: Whether the model has an encoder and a decoder. If false, the linear forecast of
            linear_start is the result.
        line_share: The weight of a least-squares linear model that is averaged into the forecast. A
            run solves that linear model, and trains the network without it.
        quantiles: The quantile levels to forecast as well, such as 0.1 and 0.9. The quantiles never
            cross. They need the pinball loss.
    """

    mark_effects: bool = True
    normalize: bool = True
    linear_start: bool = True
    channels: Channels = "auto"
    patch: int | None = None
    circular: bool = False
    positions: bool = True
    keep_levels: bool = True
    bridge: bool = True
    network: bool = True
    line_share: float = 0.0
    quantiles: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.patch is not None:
            require_integer("model.patch", self.patch, 1)
        require_choice("model.channels", self.channels, get_args(Channels))
        for field in dataclasses.fields(self):
            if field.type is bool:
                require_boolean(f"model.{field.name}", getattr(self, field.name))
        require_number("model.line_share", self.line_share, allow_zero=True, below=1)
        if not (self.network or self.linear_start):
            raise UserError("model.network and model.linear_start are both off. Keep one on.")
        levels = self.quantiles if isinstance(self.quantiles, tuple) else (self.quantiles,)
        for level in levels:
            require_number("A level in model.quantiles", level, below=1)
        object.__setattr__(self, "quantiles", tuple(sorted(set(levels))))
        if self.quantiles and not self.network:
            raise UserError("model.quantiles come from the decoder. Keep model.network on.")

    @property
    def ignores(self) -> tuple[str, ...]:
        """Static columns enter through the network alone."""
        return () if self.network else ("static",)

    def make_feed_forward(self, *, rngs: nnx.Rngs) -> FeedForwardSlot:
        """Returns a layer's feed-forward block. Override it to use another."""
        return self._feed_forward(rngs, sees_trend=self.keep_levels)

    def for_other_contexts(self, shapes: Shapes) -> ModelConfig:
        """Returns the config under which weights trained on ``shapes`` take any context."""
        sized = [name for name in _SIZED_BY_CONTEXT if getattr(self, name)]
        if self.line_share:
            raise UserError("With model.line_share, the model takes only its own context.")
        if sized:
            raise UserError(
                f"The model takes only its own context of {shapes.context:,} steps, because of"
                f" {', '.join(f'model.{name}' for name in sized)}, whose weights have that length."
                f" To use others, train it with {' '.join(f'--model.no_{name}' for name in sized)}."
            )
        return dataclasses.replace(self, patch=self.tokens_for(shapes).patch)

    def tokens_for(self, shapes: Shapes) -> Tokens:
        """Returns the layout of the network's sequences for windows of these shapes."""
        if (patch := self.patch or _patch_for(shapes.context)) > shapes.context:
            raise UserError(
                f"model.patch is {patch:,}, but the context is {shapes.context:,}. Lower"
                " model.patch or raise data.context."
            )
        few = self.channels == "auto" and len(shapes.targets) <= _MOST_SEPARATE
        return Tokens(
            shapes=shapes,
            patch=patch,
            overlap=self.overlap_for(shapes) // patch,
            separate=few or self.channels == "separate",
        )

    def lengths_for(self, shapes: Shapes) -> tuple[int, int]:
        """Returns the tokens in the encoder's sequence, and in the decoder's."""
        tokens = self.tokens_for(shapes)
        return tokens.context, tokens.overlap + tokens.horizon


def _patch_for(context: int) -> int:
    """Returns a divisor of the context if one is near, since contexts tend to be whole periods."""
    most = min(max(context // _FEWEST_TOKENS, 1), _LONGEST_PATCH)
    return next((patch for patch in range(most, most // 2, -1) if context % patch == 0), most)
