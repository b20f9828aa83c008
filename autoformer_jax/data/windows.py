"""Scaled rows on the device, and the cutting of windows from them."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view

from autoformer_jax.batch import Batch, Inputs, Shapes
from autoformer_jax.data.marks import Lookup


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class ScaledRows:
    """Every row of every series, as a model takes it. Calendar marks are looked up by window.

    Attributes:
        values: ``[rows, channels]``.
        calendar: The calendar marks, in groups.
        covariates: ``[rows, future covariates]``, the marks that follow those.
        observed: ``[rows, targets]``, false for a value that only fills a gap. None: none does.
        channels_observed: The same for all channels.
        starts: ``[series]``, the first row of each series, if there are static columns or short
            histories.
        static: ``[series, static]`` numbers, if there are any.
        categories: ``[series, categories]`` codes, if there are any.
        has_short_histories: Whether a window may begin before its series. It then repeats the
            series' first row, as not observed.
        centres_windows: Whether each window's targets have their history's mean taken from them.
    """

    values: jax.Array
    calendar: tuple[Lookup, ...]
    covariates: jax.Array
    observed: jax.Array | None = None
    channels_observed: jax.Array | None = None
    starts: jax.Array | None = None
    static: jax.Array | None = None
    categories: jax.Array | None = None
    has_short_histories: bool = dataclasses.field(default=False, metadata={"static": True})
    centres_windows: bool = dataclasses.field(default=False, metadata={"static": True})

    @property
    def marks(self) -> jax.Array:
        """``[rows, marks]``, made anew at each call."""
        return jnp.asarray(_marks(self, lambda x: x))

    @property
    def mark_count(self) -> int:
        """The marks that a row has."""
        return sum(x.shape[1] for x in (*(part.table for part in self.calendar), self.covariates))

    def padded(self) -> "ScaledRows":
        """Returns these rows and more, up to a power of two, so that tables share a program."""

        def longer(x: jax.Array) -> np.ndarray:
            added = (1 << (len(x) - 1).bit_length()) - len(x)
            return np.pad(np.asarray(x), [(0, added)] + [(0, 0)] * (x.ndim - 1))

        by_series = {name: getattr(self, name) for name in ("starts", "static", "categories")}
        rows: ScaledRows = dataclasses.replace(jax.tree.map(longer, self), **by_series)
        return rows


def _marks(series: ScaledRows, rows: Callable[[Any], Any]) -> Any:
    """Returns the marks of the rows that ``rows`` picks from an array."""
    covariates = rows(series.covariates)
    lookups = [(table.astype(covariates.dtype), rows(at)) for table, at in series.calendar]
    if not isinstance(covariates, np.ndarray):
        parts = [jnp.take(table, at, axis=0, mode="clip") for table, at in lookups]
        return jnp.concatenate([*parts, covariates], axis=-1)
    if not lookups:
        return covariates
    # The first table is mostly the widest. Made as wide as the result, it is copied only once.
    (table, at), *others = lookups
    marks = aligned((*at.shape, series.mark_count), table.dtype)
    np.pad(table, [(0, 0), (0, series.mark_count - table.shape[1])]).take(at, 0, marks, "clip")
    column = table.shape[1]
    for part in (*(table.take(at, axis=0) for table, at in others), covariates):
        marks[..., column : (column := column + part.shape[-1])] = part
    return marks


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    """Returns an empty array at a multiple of 64 bytes, which a CPU device takes without a copy."""
    room = np.empty(math.prod(shape) * dtype.itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % 64)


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
    chex.assert_equal(series.mark_count, shapes.marks)
    on_host = isinstance(series.values, np.ndarray) and isinstance(origins, np.ndarray)
    xp = np if on_host else jnp

    def rows(offset: int, count: int, x: Any) -> Any:
        if x is None:
            return None
        if on_host:
            every = np.moveaxis(sliding_window_view(x, count, axis=0), -1, 1)
            return every[(origins + offset).clip(0, len(every) - 1)]
        return jax.vmap(lambda origin: lax.dynamic_slice_in_dim(x, origin + offset, count))(origins)

    def of_series(x: Any) -> Any:
        return None if x is None else x[xp.searchsorted(series.starts, origins, side="right") - 1]

    past: Callable[[Any], Any] = functools.partial(rows, -shapes.context, shapes.context)
    if series.has_short_histories:
        wanted = origins[:, None] + np.arange(-shapes.context, 0, dtype=origins.dtype)[None]
        first = of_series(series.starts)[:, None].astype(origins.dtype)
        past = operator.itemgetter(xp.maximum(wanted, first))
        observed = xp.repeat((wanted >= first)[..., None], shapes.channels, axis=-1)
        if series.channels_observed is not None:
            observed &= past(series.channels_observed)
    else:
        observed = past(series.channels_observed)
    future = functools.partial(rows, 0, shapes.horizon)
    history, target = past(series.values), shapes.select_targets(future(series.values))
    if series.centres_windows:
        history, level = shapes.centred(history)
        target = target - level
    inputs = Inputs(
        history=history,
        history_marks=_marks(series, past),
        future_marks=_marks(series, future),
        observed=observed,
        static=of_series(series.static),
        categories=of_series(series.categories),
    )
    return Batch(inputs=inputs, target=target, observed=future(series.observed))
