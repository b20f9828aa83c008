"""Which windows a source has in each split, and which of them a point of a line stands for."""

import functools
import operator
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal, NamedTuple

import numpy as np

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.splits import table_counts
from autoformer_jax.data.streams.chunks import Chunks
from autoformer_jax.data.streams.source import Source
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
