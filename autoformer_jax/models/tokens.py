"""How a batch of windows becomes the sequences of tokens that the network works on."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autoformer_jax.batch import Shapes
from autoformer_jax.layers import ForwardOptions
from autoformer_jax.ops.layout import channels_last
from autoformer_jax.ops.patches import from_patches, to_patches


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
