"""Scaled rows on the device, and the cutting of windows from them."""

import dataclasses
from typing import Any

import chex
import jax
import numpy as np
from jax import lax

from autoformer_jax.batch import Batch, Inputs, Shapes


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class ScaledRows:
    """Every row of every series, as a model takes it.

    Attributes:
        values: ``[rows, channels]``.
        marks: ``[rows, marks]``.
        observed: ``[rows, targets]``, false for a value that only fills a gap. None: none does.
        channels_observed: The same for all channels.
    """

    values: jax.Array
    marks: jax.Array
    observed: jax.Array | None = None
    channels_observed: jax.Array | None = None


def cut_windows(series: ScaledRows, origins: jax.Array, shapes: Shapes) -> Batch:
    """Cuts a window at each origin. It works under jit, so only origins travel to the device.

    Args:
        series: The rows to cut from, which are a `Dataset`'s ``series``.
        origins: ``[batch]``, the first row of each forecast, within
            ``context..rows - horizon``.
        shapes: The sizes of a window.

    Returns:
        The windows. They are NumPy arrays if both the rows and the origins are.
    """
    chex.assert_rank(origins, 1)
    chex.assert_shape(series.values, (None, shapes.channels))
    chex.assert_shape(series.marks, (len(series.values), shapes.marks))

    def rows(x: Any, offset: int, count: int) -> Any:
        if x is None:
            return None
        if isinstance(x, np.ndarray) and isinstance(origins, np.ndarray):
            return x.take(origins[:, None] + np.arange(offset, offset + count), axis=0, mode="clip")
        return jax.vmap(lambda origin: lax.dynamic_slice_in_dim(x, origin + offset, count))(origins)

    past, future = (-shapes.context, shapes.context), (0, shapes.horizon)
    inputs = Inputs(
        history=rows(series.values, *past),
        history_marks=rows(series.marks, *past),
        future_marks=rows(series.marks, *future),
        observed=rows(series.channels_observed, *past),
    )
    target = shapes.select_targets(rows(series.values, *future))
    return Batch(inputs=inputs, target=target, observed=rows(series.observed, *future))
