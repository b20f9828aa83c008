"""Which windows a source has in each split, and the rows of those that are drawn."""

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


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Excerpts:
    """The rows around the origins of some windows. Rows that a series lacks are NaN.

    Attributes:
        rows: ``[windows, history + horizon]``, in the layout of `row_dtype`.
        scales: ``[windows, 2, columns]``, the mean and the deviation of each one's series.
        seasons: The seasonal period of each one's series.
        names: Those series' names.
        static: ``[windows, static columns]``.
    """

    rows: np.ndarray
    scales: np.ndarray
    seasons: Indices
    names: np.ndarray
    static: np.ndarray

    @classmethod
    def empty(cls, count: int, history: int, config: DataConfig) -> "Excerpts":
        """Returns room for so many windows, of which nothing is observed."""
        columns = len(value_columns(config))
        return cls(
            rows=np.zeros((count, history + config.sizes.horizon), row_dtype(columns)),
            scales=np.ones((count, 2, columns)),
            seasons=np.ones(count, np.int64),
            names=np.full(count, "", object),
            static=np.full((count, len(config.static)), None, object),
        )

    @functools.cached_property
    def row_bytes(self) -> memoryview:
        """The rows as one buffer, which is many times quicker to write to."""
        return self.rows.reshape(-1).view(np.uint8).data

    @functools.cached_property
    def scale_bytes(self) -> memoryview:
        """The scales, likewise."""
        return self.scales.reshape(-1).view(np.uint8).data

    def take(self, windows: Indices) -> "Excerpts":
        """Returns those at these positions."""
        return Excerpts(
            **{x.name: getattr(self, x.name)[windows] for x in dataclasses.fields(self)}
        )

    def usable(self, config: DataConfig) -> np.ndarray:
        """Marks the windows with an observed target both in their context and in their horizon."""
        sizes, targets = config.sizes, slice(len(config.targets) or 1)
        seen = self.rows["observed"][..., targets] & ~np.isnan(self.scales[:, :1, targets])
        past, ahead = np.split(seen[:, -sizes.context - sizes.horizon :], [sizes.context], axis=1)
        return np.asarray(past.any(axis=(1, 2)) & ahead.any(axis=(1, 2)))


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

    def lanes(self, count: int) -> np.ndarray:
        """Returns the borders of so many near-equal stretches. Few series or none cross one."""
        even = np.linspace(0, self.size, count + 1)
        groups, series = self._locate(even[:-1])
        nearest = self._borders[groups] + series.round() * self._each[groups]
        near = np.abs(nearest - even[:-1]) < 0.499 * self.size / count
        return np.append(np.where(near, nearest, even[:-1]), self.size)

    def read(self, points: np.ndarray, out: Excerpts, windows: Indices, *, once: bool) -> None:
        """Reads the windows at these points of the line into these positions of ``out``.

        With ``once``, a window that an earlier point gave is not read again.
        """
        groups, series = self._locate(np.minimum(points, np.nextafter(self.size, 0)))
        positions = np.minimum(series.astype(np.int64), self._source.contents.counts[groups] - 1)
        keys, seen = list(zip(groups.tolist(), positions.tolist(), strict=True)), set()
        for start in range(0, len(points), _SERIES_AT_ONCE):
            part = slice(start, start + _SERIES_AT_ONCE)
            found = {key: self._source.series(*key) for key in set(keys[part])}
            lengths = np.array([found[key].length for key in keys[part]])
            spans = spans_of(lengths, self._split, self._config)
            steps = ((series - positions)[part] * spans.windows).astype(np.int64)
            origins = spans.first + np.minimum(steps, spans.windows - 1)
            numbers = [spans.windows, origins, spans.end, spans.training_rows, windows[part]]
            jobs = []
            for key, (count, origin, *rest) in zip(
                keys[part], np.transpose(numbers).tolist(), strict=True
            ):
                if count and not (once and (key, origin) in seen):
                    jobs.append(functools.partial(self._fill, out, found[key], origin, *rest))
                    seen.add((key, origin))
            _run(jobs, at_once=self._source.contents.is_remote)

    def _locate(self, points: np.ndarray) -> tuple[Indices, np.ndarray]:
        """Returns each point's group, and how many of its series come before, with a fraction."""
        groups = np.searchsorted(self._borders, points, side="right") - 1
        return groups, (points - self._borders[groups]) / self._each[groups]

    def _fill(
        self,
        out: Excerpts,
        series: OneSeries,
        origin: int,
        end: int,
        training_rows: int,
        window: int,
    ) -> None:
        horizon, length, size = self._config.horizon or 0, out.rows.shape[1], out.rows.itemsize
        start = origin + horizon - length
        first, stop = max(start, 0), min(origin + horizon, end)
        rows, scale, out.names[window], static = series.excerpt(first, stop, training_rows)
        at = (window * length + first - start) * size
        out.row_bytes[at : at + len(rows)] = rows
        out.scale_bytes[window * len(scale) : (window + 1) * len(scale)] = scale
        out.seasons[window] = self._config.season or series.frequency.season
        if static:
            out.static[window] = static
        if stop - first < length:
            _pad(out.rows[window], slice(first - start, stop - start), series.frequency.length)


def _run(jobs: Sequence[Callable[[], None]], *, at_once: bool) -> None:
    if at_once:
        with ThreadPoolExecutor(_REMOTE_THREADS) as pool:
            list(pool.map(operator.call, jobs))
    else:
        for job in jobs:
            job()


def _pad(rows: np.ndarray, inside: slice, step: float | None) -> None:
    """Makes the rows around these gaps, on a clock that runs on."""
    steps = np.arange(len(rows))
    nearest = steps.clip(inside.start, inside.stop - 1)
    beyond = ((steps - nearest) * (step or 0)).astype(np.int64)
    rows["clock"] = rows["clock"][nearest] + beyond if step else UNDATED
    rows["values"][steps != nearest], rows["observed"][steps != nearest] = np.nan, False
