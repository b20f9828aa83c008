"""Which windows a source has in each split, and the padded chunks of rows that hold them."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple

import numpy as np

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.marks import UNDATED
from autoformer_jax.data.splits import table_counts
from autoformer_jax.data.streams.source import OneSeries, Source, row_dtype, value_columns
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


Split = Literal["train", "validation", "test"]

_SERIES_AT_ONCE, _REMOTE_THREADS = 256, 64


class Spans(NamedTuple):
    """For each series: a split's first origin, its windows and its end, and the training rows."""

    first: Indices
    windows: Indices
    end: Indices
    training_rows: Indices


def spans_of(lengths: Indices, split: Split, config: DataConfig) -> Spans:
    """Splits series of these lengths in time order. One too short for that is all training rows."""
    context, horizon = config.sizes.context, config.sizes.horizon
    ends = table_counts(lengths, config).cumsum(axis=1)
    ends = np.where(ends[:, :1] >= max(horizon, 2), ends, lengths[:, None])
    training = ends[:, 0]
    if split == "train":
        # A short series lends half its rows to the horizon, and both sides are padded.
        last = np.maximum(training - horizon, training // 2)
        first = np.clip((last + 1) // 2, 1, context)
        return Spans(first, np.maximum(last + 1 - first, 0), training, training)
    first, end = (training, ends[:, 1]) if split == "validation" else (ends[:, 1], lengths)
    return Spans(first, np.maximum(end - horizon + 1 - first, 0), end, training)


class Sampler:
    """Lays the windows of one split of a source out on a line, series after series.

    A window has a stretch of length 1. If the source does not know its series' lengths, each series
    has such a stretch, which its windows share.

    Attributes:
        size: The length of the line.
    """

    def __init__(self, source: Source, split: Split, config: DataConfig) -> None:
        self._source, self._split, self._config = source, split, config
        counts, lengths = source.contents.counts, source.contents.lengths
        self._each = (
            np.ones_like(counts) if lengths is None else spans_of(lengths, split, config).windows
        )
        self._borders = np.append(0, (self._each * counts).cumsum())
        self.size = int(self._borders[-1])

    def partitions(self, count: int) -> np.ndarray:
        """Returns the borders of so many near-equal stretches. Few series or none cross one."""
        even = np.linspace(0, self.size, count + 1)
        groups, series = self._locate(even[:-1])
        nearest = self._borders[groups] + series.round() * self._each[groups]
        width = self.size / count
        moved = np.append(
            np.where(abs(nearest - even[:-1]) < width / 2, nearest, even[:-1]), self.size
        )
        narrow = np.diff(moved) < width / 2  # Its windows would be drawn over twice too often.
        return np.where(np.append(narrow, False) | np.append(False, narrow), even, moved)

    def read(self, points: np.ndarray, out: Chunks, numbers: Indices) -> None:
        """Fills the chunks of these ``numbers`` with the windows at and around these points.

        A series' windows are cut into runs of ``out.spread``, and a point stands for its run. For a
        spread of 1, a window that an earlier point gave is not read again.
        """
        groups, series = self._locate(np.minimum(points, np.nextafter(self.size, 0)))
        positions = np.minimum(series.astype(np.int64), self._source.contents.counts[groups] - 1)
        every, seen = list(zip(groups.tolist(), positions.tolist(), strict=True)), set()
        for start in range(0, len(points), _SERIES_AT_ONCE):
            part = slice(start, start + _SERIES_AT_ONCE)
            keys = every[part]
            found = {key: self._source.series(*key) for key in set(keys)}
            spans = spans_of(
                np.array([found[key].length for key in keys]), self._split, self._config
            )
            drawn = np.minimum((series - positions)[part] * spans.windows, spans.windows - 1)
            skipped = drawn.astype(np.int64).clip(0) // out.spread * out.spread
            counts = np.minimum(spans.windows - skipped, out.spread)
            columns = numbers[part], counts, spans.first + skipped, spans.end, spans.training_rows
            jobs = []
            for key, row in zip(keys, np.transpose(columns).tolist(), strict=True):
                number, count, origin, *ends = row
                if count and (out.spread > 1 or (key, origin) not in seen):
                    jobs.append(functools.partial(out.fill, number, found[key], origin, *ends))
                    out.origins[number] = count
                    seen.add((key, origin))
            _run(jobs, at_once=self._source.contents.is_remote)

    def _locate(self, points: np.ndarray) -> tuple[Indices, np.ndarray]:
        """Returns each point's group, and how many of its series come before, with a fraction."""
        groups = np.searchsorted(self._borders, points, side="right") - 1
        return groups, (points - self._borders[groups]) / self._each[groups]


def _run(jobs: Sequence[Callable[[], None]], *, at_once: bool) -> None:
    if at_once:
        with ThreadPoolExecutor(_REMOTE_THREADS) as pool:
            list(pool.map(operator.call, jobs))
    else:
        for job in jobs:
            job()
