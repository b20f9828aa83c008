"""Windows of a series: their shapes, and how they are cut on the device."""

import dataclasses

import chex
import jax
import numpy as np
from jax import lax

from autoformer_jax.errors import UserError, require_integer


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shapes:
    """The sizes that the data sets for a model.

    Attributes:
        context: Steps of history in a window.
        horizon: Steps to forecast.
        channels: Series in the history.
        marks: What is known in advance for each step: calendar marks and future covariates.
        targets: Positions of the channels to forecast, in the forecast's order. Left empty,
            it becomes all of them.
    """

    context: int
    horizon: int
    channels: int
    marks: int
    targets: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for name in ("context", "horizon", "channels"):
            require_integer(name, getattr(self, name), 1)
        require_integer("marks", self.marks, 0)
        object.__setattr__(self, "targets", tuple(self.targets or range(self.channels)))
        for target in self.targets:
            require_integer("A position in targets", target, 0, self.channels - 1)
        if len(set(self.targets)) < len(self.targets):
            raise UserError(f"targets is {self.targets}. Give each channel once.")

    def select_targets(self, x: jax.Array) -> jax.Array:
        """``[..., channels] -> [..., targets]``."""
        return x if self.targets == tuple(range(self.channels)) else x[..., np.array(self.targets)]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Inputs:
    """What a model sees.

    Attributes:
        history: ``[batch, context, channels]``.
        history_marks: ``[batch, context, marks]``.
        future_marks: ``[batch, horizon, marks]``.
    """

    history: jax.Array
    history_marks: jax.Array
    future_marks: jax.Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Batch:
    """Windows to train on.

    Attributes:
        inputs: What the model sees.
        target: ``[batch, horizon, targets]``, the values that followed.
        mask: ``[batch]``, false for a window that is only padding. None: there is none.
        observed: Shaped like the target, false for a value that the loss skips. None: none is.
    """

    inputs: Inputs
    target: jax.Array
    mask: jax.Array | None = None
    observed: jax.Array | None = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Series:
    """All rows, on the device.

    Attributes:
        values: ``[rows, channels]``.
        marks: ``[rows, marks]``.
        observed: ``[rows, targets]``, false for a value that only fills a gap. None: none does.
    """

    values: jax.Array
    marks: jax.Array
    observed: jax.Array | None = None


def cut_windows(series: Series, origins: jax.Array, shapes: Shapes) -> Batch:
    """Cuts a window at each origin. Works under jit, so only origins travel to the device.

    Args:
        series: The rows to cut from.
        origins: ``[batch]``, the first row of each forecast, within
            ``context..rows - horizon``.
        shapes: The sizes of a window.
    """
    chex.assert_rank(origins, 1)
    chex.assert_shape(series.values, (None, shapes.channels))
    chex.assert_shape(series.marks, (len(series.values), shapes.marks))

    def rows(x: jax.Array, offset: int, count: int) -> jax.Array:
        return jax.vmap(lambda origin: lax.dynamic_slice_in_dim(x, origin + offset, count))(origins)

    inputs = Inputs(
        history=rows(series.values, -shapes.context, shapes.context),
        history_marks=rows(series.marks, -shapes.context, shapes.context),
        future_marks=rows(series.marks, 0, shapes.horizon),
    )
    target = shapes.select_targets(rows(series.values, 0, shapes.horizon))
    observed = None if series.observed is None else rows(series.observed, 0, shapes.horizon)
    return Batch(inputs=inputs, target=target, observed=observed)
