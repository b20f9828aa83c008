"""Stretches of rows that were read from many series, padded to one length."""

import dataclasses
import functools

import numpy as np

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.marks import UNDATED
from autoformer_jax.data.streams.source import OneSeries, row_dtype, value_columns
from autoformer_jax.tables.panel import Indices

_ARRAYS = ("rows", "scales", "origins", "seasons", "names", "static")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Chunks:
    """Each holds the windows at up to ``spread`` consecutive origins. Rows that it lacks are NaN.

    Attributes:
        config: The settings.
        history: The rows before the first origin.
        spread: The most origins that one has.
        rows: ``[chunks, history + spread - 1 + horizon]``, in the layout of `row_dtype`.
        scales: ``[chunks, 2, columns]``, the mean and the deviation of each one's series.
        origins: The count of each one's origins.
        seasons: The seasonal period of each one's series.
        names: Those series' names.
        static: ``[chunks, static columns]``.
    """

    config: DataConfig
    history: int
    spread: int
    rows: np.ndarray
    scales: np.ndarray
    origins: Indices
    seasons: Indices
    names: np.ndarray
    static: np.ndarray

    @classmethod
    def empty(cls, count: int, config: DataConfig, *, history: int, spread: int) -> "Chunks":
        """Returns room for so many, with no windows in them."""
        columns = len(value_columns(config))
        return cls(
            config=config,
            history=history,
            spread=spread,
            rows=np.zeros((count, history + spread - 1 + config.sizes.horizon), row_dtype(columns)),
            scales=np.ones((count, 2, columns)),
            origins=np.zeros(count, np.int64),
            seasons=np.ones(count, np.int64),
            names=np.full(count, "", object),
            static=np.full((count, len(config.static)), None, object),
        )

    def fill(
        self, number: int, series: OneSeries, origin: int, end: int, training_rows: int
    ) -> None:
        """Reads one chunk from its first origin on. No row from ``end`` on is read."""
        length, start = self.rows.shape[1], origin - self.history
        first, stop = max(start, 0), min(start + length, end)
        rows, scale, self.names[number], static = series.chunk(first, stop, training_rows)
        at = (number * length + first - start) * self.rows.itemsize
        self._row_bytes[at : at + len(rows)] = rows
        self._scale_bytes[number * len(scale) : (number + 1) * len(scale)] = scale
        self.seasons[number] = self.config.season or series.frequency.season
        if static:
            self.static[number] = static
        if first > start:
            _pad(self.rows[number, first - start :: -1], -(series.frequency.length or 0))
        if stop < start + length:
            _pad(self.rows[number, stop - start - 1 :], series.frequency.length or 0)

    def usable(self) -> np.ndarray:
        """Marks ``[chunks, spread]`` windows with an observed target in context and horizon."""
        sizes, targets = self.config.sizes, slice(len(self.config.targets) or 1)
        seen = self.rows["observed"][..., targets] & ~np.isnan(self.scales[:, :1, targets])
        before = np.pad(seen.any(axis=2).cumsum(axis=1, dtype=np.int32), [(0, 0), (1, 0)])
        first, origin, last = (
            before[:, self.history + offset :][:, : self.spread]
            for offset in (-sizes.context, 0, sizes.horizon)
        )
        exists = np.arange(self.spread) < self.origins[:, None]
        return np.asarray(exists & (first < origin) & (origin < last))

    def take(self, numbers: Indices) -> "Chunks":
        """Returns those at these positions."""
        return dataclasses.replace(self, **{x: getattr(self, x)[numbers] for x in _ARRAYS})

    def followed_by(self, other: "Chunks") -> "Chunks":
        """Returns these and some more."""
        arrays = {x: np.concatenate([getattr(self, x), getattr(other, x)]) for x in _ARRAYS}
        return dataclasses.replace(self, **arrays)  # type: ignore[arg-type]

    # A buffer of bytes is many times quicker to write to than an array with fields.
    @functools.cached_property
    def _row_bytes(self) -> memoryview:
        return self.rows.reshape(-1).view(np.uint8).data

    @functools.cached_property
    def _scale_bytes(self) -> memoryview:
        return self.scales.reshape(-1).view(np.uint8).data


def _pad(rows: np.ndarray, step: float) -> None:
    """Makes gaps of all rows but the first, on a clock that runs on from it."""
    clock = rows["clock"]
    clock[:] = clock[0] + round(step) * np.arange(len(rows)) if step else UNDATED
    rows["values"][1:], rows["observed"][1:] = np.nan, False
