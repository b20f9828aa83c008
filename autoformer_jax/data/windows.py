"""Scaled rows, the windows that are cut from them, and the way back to original units."""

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
import pandas as pd
from jax import lax
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from autoformer_jax.batch import Batch, Inputs, Needs, Shapes
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.defaults import LONGEST_GAP
from autoformer_jax.data.marks import Lookup
from autoformer_jax.data.scaling import Scaler, StaticEncoding, Transform, Values
from autoformer_jax.errors import UserError
from autoformer_jax.tables.panel import Indices, Panel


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
        clock: ``[rows, 4]``, as in `Inputs.calendar`, if the model takes it.
        peers: ``[rows, targets]``, likewise.
        peer_slopes: ``[rows, targets, future covariates]``, as they were known at each row.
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
    clock: jax.Array | None = None
    peers: jax.Array | None = None
    peer_slopes: jax.Array | None = None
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
    """Cuts a batch of windows out of a data set's rows.

    It works under `jax.jit`, so the rows can stay on the device and only the origins are sent.

    Args:
        series: The rows to cut from, which are ``dataset.series``.
        origins: The first row that each window forecasts, as ``[batch]`` integers from ``context``
            to ``rows - horizon``.
        shapes: The sizes of a window, which are ``dataset.shapes``.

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
    extra = {}
    if series.clock is not None:
        extra["calendar"] = xp.concatenate([past(series.clock), future(series.clock)], axis=1)
    if series.peers is not None and series.peer_slopes is not None:
        has_begun = wanted >= first if series.has_short_histories else np.ones((1, 1), bool)
        extra["peers"] = xp.where(has_begun[..., None], past(series.peers), np.nan)
        calendar = shapes.marks - series.covariates.shape[1]
        extra["peer_slopes"] = xp.pad(
            series.peer_slopes[origins - 1], [(0, 0), (0, 0), (calendar, 0)]
        )
    inputs = Inputs(
        history=history,
        history_marks=_marks(series, past),
        future_marks=_marks(series, future),
        observed=observed,
        static=of_series(series.static),
        categories=of_series(series.categories),
        **extra,
    )
    return Batch(inputs=inputs, target=target, observed=future(series.observed))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ScaledPanel:
    """The rows of one series or many. A window's origin is the row at which its forecast starts.

    Attributes:
        config: The data's settings, including all that were chosen automatically.
        panel: The rows in original units. The channels come first, and then the future covariates.
        series: The scaled values and the marks, on the device.
        shapes: The sizes to build a model with.
        scaler: The scaler, which is fitted to the training rows after any transforms.
        needs: The `Needs` of the model that the data was prepared for.
        static: The encoding of the static columns.
    """

    config: DataConfig
    panel: Panel
    series: ScaledRows
    shapes: Shapes
    scaler: Scaler
    needs: Needs
    static: StaticEncoding = dataclasses.field(default_factory=StaticEncoding)

    @property
    def table(self) -> pd.DataFrame:
        """The rows in original units, indexed by time, with NaN for a missing value."""
        return self.panel.frame

    @property
    def season(self) -> int:
        """The period of the seasonal naive forecast."""
        return self.config.sizes.season

    @property
    def least_history(self) -> int:
        """The rows of its series that must come before an origin."""
        return 1 if self.series.has_short_histories else self.shapes.context

    def seasons(self, origins: ArrayLike) -> Indices:
        """Returns that period for the series of each window."""
        return np.full(np.shape(origins), self.season)

    @property
    def transform(self) -> Transform:
        """The logarithm and the difference that were applied to the targets, if any."""
        return Transform(self.config.transforms)

    @property
    def target_names(self) -> list[str]:
        """The columns that are forecast, in the forecast's order."""
        return [self.table.columns[target] for target in self.shapes.targets]

    def windows(self, origins: ArrayLike) -> Batch:
        """Returns the windows at these origins, on the device. Under jit, use `cut_windows`."""
        batch: Batch = jax.device_put(self.host_windows(self.checked(origins)))
        return batch

    def host_windows(self, origins: Indices) -> Batch:
        """Returns the windows in NumPy arrays, without checking the origins."""
        return cut_windows(self._host_rows, origins, self.shapes)  # type: ignore[arg-type]

    def checked(self, origins: ArrayLike) -> Indices:
        """Returns the origins as an array, and refuses one whose window leaves its series."""
        rows, panel = np.asarray(origins, np.int64), self.panel
        series = panel.series_of(rows).clip(0, len(panel.starts) - 1)
        first = panel.starts[series] + self.least_history
        last = panel.ends[series] - self.shapes.horizon
        if (outside := (rows < first) | (rows > last)).any():
            i = outside.argmax()
            raise UserError(f"No whole window has origin {rows[i]}. Keep to {first[i]}..{last[i]}.")
        return rows

    def unscale(self, forecast: ArrayLike, origins: ArrayLike) -> Values:
        """Returns a model's ``[windows, horizon, targets]`` forecasts in original units."""
        mean, deviation = self.scales(origins)
        values = np.asarray(forecast, np.float64) * deviation + mean
        return self.transform.undo(values, self._last(origins))

    def scale(self, forecast: Values, origins: ArrayLike) -> Values:
        """Returns forecasts in original units as scaled values: the inverse of `unscale`."""
        mean, deviation = self.scales(origins)
        return (self.transform.apply(forecast, self._last(origins)) - mean) / deviation

    def scales(self, origins: ArrayLike) -> tuple[Values, Values]:
        """Returns the targets' mean and deviation for each window, as ``[windows, 1, targets]``."""
        chosen = self.panel.series_of(origins)[:, None, None], np.array(self.shapes.targets)
        return self.scaler.mean[chosen], self.scaler.deviation[chosen]

    def truth(self, origins: Indices) -> Values:
        """Returns what followed each origin, in original units. NaN: not observed, or no past."""
        values = self._targets[origins[:, None] + np.arange(self.shapes.horizon)]
        return np.where(np.isnan(self._last(origins)), np.nan, values)

    def observed_counts(self, origins: Indices) -> Indices:
        """Counts each context's values within `LONGEST_GAP`, as ``[windows, targets]``."""
        starts = self.panel.starts[self.panel.series_of(origins)]
        firsts = np.maximum(origins - min(self.shapes.context, LONGEST_GAP), starts)
        return np.asarray(self._observed_before[origins] - self._observed_before[firsts])

    def naive(self, origins: Indices, season: int | Indices) -> Values:
        """Returns forecasts that repeat the last ``season`` rows, or else the last value."""
        steps, targets = np.arange(self.shapes.horizon), np.array(self.shapes.targets)
        return self.panel.repeated(origins, steps, season, targets)

    @functools.cached_property
    def filled_targets(self) -> Values:
        """``[rows, targets]`` in original units, each gap holding the last value before it."""
        return np.ascontiguousarray(self.panel.filled[:, self.shapes.targets])

    @functools.cached_property
    def _observed_before(self) -> Indices:
        return np.pad((~np.isnan(self._targets)).cumsum(axis=0), [(1, 0), (0, 0)])

    @functools.cached_property
    def _host_rows(self) -> ScaledRows:
        rows: ScaledRows = jax.tree.map(np.asarray, self.series)
        return rows

    @functools.cached_property
    def _targets(self) -> Values:
        return np.ascontiguousarray(self.table.to_numpy()[:, self.shapes.targets])

    def _last(self, origins: ArrayLike) -> Values:
        return np.asarray(self.filled_targets[np.asarray(origins)[:, None] - 1])
