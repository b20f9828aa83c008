"""Mixes sources by weight, and makes batches of their windows through grain."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from autoformer_jax.batch import Batch
from autoformer_jax.data.preprocessor import Preprocessor
from autoformer_jax.data.scaling import beyond_precision
from autoformer_jax.data.streams.sampling import Chunks, Sampler, Split
from autoformer_jax.data.streams.source import Source, value_columns
from autoformer_jax.data.windows import ScaledRows, cut_windows
from autoformer_jax.tables.panel import Indices, Panel

# Reading costs more than cutting, so a chunk gives its position's windows for so many steps.
STEPS_PER_READ = 4
# One that falls in a gap is drawn so many times in all, before it is left to add no loss.
_TRIES = 4
_MOST_STEPS = 2**31


class _Draws(NamedTuple):
    """What chance decides of a block, for each chunk. A position's chunks stand together.

    Attributes:
        sources: Its source.
        points: ``[chunks, tries]`` on that source's line.
        shares: ``[chunks, STEPS_PER_READ]``, how far through its windows each step's one is.
        steps: The block's steps among those that a position's chunks give.
    """

    sources: Indices
    points: np.ndarray
    shares: np.ndarray
    steps: slice


class Stream:
    """The windows of several sources, as a function of the seed and the step alone.

    Each source's training windows are divided into a partition for each position in the batch. So a
    batch draws from all over a source, and a host, which makes only its own positions, reads only
    its own part. No number of hosts changes a batch.

    Attributes:
        sources: Where the series come from.
        preprocessor: It has the settings, the kind of marks and the encoding of static columns.
        targets: The positions of the channels to forecast.
    """

    def __init__(self, sources: Sequence[Source], preprocessor: Preprocessor) -> None:
        self.sources, self.preprocessor, config = sources, preprocessor, preprocessor.config
        self.targets = tuple(range(len(config.targets) or 1))
        weights = np.array(config.corpus_weights or [1] * len(sources), float)
        self._shares = weights / weights.sum()
        self._training = [Sampler(source, "train", config) for source in sources]

    @property
    def sizes(self) -> list[int]:
        """Each source's training windows, or its series if it does not know their lengths."""
        return [sampler.size for sampler in self._training]

    def blocks(self, *, seed: int, batch_size: int, positions: Indices, steps: int) -> Any:
        """Returns a grain data set whose element ``n`` has the steps from ``n * steps`` on.

        An element is a `Batch` of ``[positions, steps, ...]``: those positions of each batch.
        """
        import grain  # It is imported here because the import adds a handler to the root logger.

        partitions = np.array([sampler.partitions(batch_size) for sampler in self._training])
        return (
            grain.MapDataset.range(_MOST_STEPS // steps)
            .map(functools.partial(self._mix, seed, partitions, positions, steps))
            .map(self._read)
            .map(functools.partial(self._cut, len(positions)))
        )

    def sample(
        self, split: Split, count: int, history: int, part: slice = slice(None)
    ) -> tuple[Chunks, Indices]:
        """Returns up to ``count`` fixed windows, or a ``part`` of them, and each one's source."""
        config, random = self.preprocessor.config, np.random.RandomState(0)
        samplers = [Sampler(source, split, config) for source in self.sources]
        shares = self._shares * [sampler.size > 0 for sampler in samplers]
        counts = np.ceil(count * shares / (shares.sum() or 1)).astype(int)
        points = []
        for source, sampler, own in zip(self.sources, samplers, counts, strict=True):
            own = own if source.contents.lengths is None else min(own, sampler.size)
            # One from each of equal stretches. Even steps could all fall at one time of day.
            offsets = 0.5 if own >= sampler.size else random.uniform(size=own)
            points.append((np.arange(own) + offsets) * sampler.size / max(own, 1))
        which = np.repeat(np.arange(len(points)), [len(own) for own in points])[part]
        out = Chunks.empty(len(which), config, history=history, spread=1)
        _read_each(samplers, which, np.concatenate(points)[part], out, np.arange(len(which)))
        usable = np.flatnonzero(out.usable())
        return out.take(usable), which[usable]

    def scales_of(self, chunks: Chunks) -> np.ndarray:
        """Returns ``[chunks, 2, columns]``: what to subtract from each, and to divide it by."""
        mean, deviation = chunks.scales.swapaxes(0, 1)
        centre = (
            beyond_precision(mean, deviation) if self.preprocessor.needs.scales_itself else mean
        )
        return np.stack([centre, deviation], axis=1)

    def scaled(self, chunks: Chunks) -> tuple[Panel, ScaledRows, Indices]:
        """Lays chunks end to end. Returns their panel, scaled rows and first origins."""
        config, rows, scales = self.preprocessor.config, chunks.rows, self.scales_of(chunks)
        scaled = ((rows["values"] - scales[:, :1]) / scales[:, 1:]).reshape(rows.size, -1)
        rows, borders = rows.ravel(), np.arange(len(scales) + 1) * len(rows[0])
        observed = rows["observed"] & ~np.isnan(scaled)
        times = pd.DatetimeIndex(rows["clock"].astype("M8[us]"))
        values = np.where(observed, rows["values"], np.nan)
        names = list(config.static)
        panel = Panel(
            frame=pd.DataFrame(values, times, value_columns(config), copy=False),
            borders=borders,
            ids=pd.Index(chunks.names, dtype=object),
            static=pd.DataFrame(chunks.static, columns=names, dtype=object) if names else None,
        )
        series = self.preprocessor.scaled_rows(panel, scaled, observed, self.targets)
        return panel, series, panel.starts + chunks.history

    def _mix(
        self, seed: int, partitions: np.ndarray, positions: Indices, steps: int, block: int
    ) -> _Draws:
        size, (first, skipped) = partitions.shape[1] - 1, divmod(block * steps, STEPS_PER_READ)
        reads = range(first, first + -(-(skipped + steps) // STEPS_PER_READ))
        # NumPy keeps the raw bits of a generator the same in every version.
        shape = size, 2 + _TRIES + STEPS_PER_READ
        bits = np.stack([np.random.Philox(key=[seed, n]).random_raw(shape) for n in reads], axis=1)
        order, offsets, tries, shares = np.split((bits >> 11) / 2**53, [1, 2, 2 + _TRIES], axis=2)
        # The sources divide each batch by their weights, to within a window, in a random order.
        ranks = (order.argsort(axis=0) + offsets[:1])[positions, :, 0] / size
        sources = np.searchsorted(self._shares.cumsum()[:-1], ranks, side="right")
        low, high = (partitions[sources, positions[:, None] + end, None] for end in (0, 1))
        points = np.minimum(low + tries[positions] * (high - low), np.nextafter(high, 0))
        return _Draws(
            sources=sources.ravel(),
            points=points.reshape(-1, _TRIES),
            shares=shares[positions].reshape(-1, STEPS_PER_READ),
            steps=slice(skipped, skipped + steps),
        )

    def _read(self, draws: _Draws) -> tuple[_Draws, Chunks, np.ndarray]:
        config, wanted = self.preprocessor.config, np.arange(len(draws.sources))
        context, horizon = config.sizes.context, config.sizes.horizon
        out = Chunks.empty(len(wanted), config, history=context, spread=context + horizon)
        for points in draws.points.T:
            _read_each(self._training, draws.sources[wanted], points[wanted], out, wanted)
            usable = out.usable()
            if not len(wanted := np.flatnonzero(~usable.any(axis=1))):
                break
        return draws, out, usable

    def _cut(self, positions: int, read: tuple[_Draws, Chunks, np.ndarray]) -> Batch:
        draws, chunks, usable = read
        _, rows, firsts = self.scaled(chunks)
        counts = usable.cumsum(axis=1, dtype=np.int32)[:, None]
        chosen = (counts > (draws.shares * counts[..., -1]).astype(np.int32)[..., None]).argmax(2)
        origins: Any = (firsts[:, None] + chosen).reshape(positions, -1)[:, draws.steps]
        batch = cut_windows(rows, origins.ravel(), self.preprocessor.shapes_of(rows, self.targets))
        shaped: Batch = jax.tree.map(lambda x: x.reshape(*origins.shape, *x.shape[1:]), batch)
        return shaped


def _read_each(
    samplers: Sequence[Sampler], which: Indices, points: np.ndarray, out: Chunks, numbers: Indices
) -> None:
    for source in np.unique(which):
        samplers[source].read(points[which == source], out, numbers[which == source])


def prefetched(blocks: Any, *, processes: int) -> Any:
    """Returns an iterator that reads ahead, in a thread or in so many processes. Close it."""
    import grain

    if not processes:
        return iter(blocks.to_iter_dataset(grain.ReadOptions(1, prefetch_buffer_size=1)))
    options = grain.MultiprocessingOptions(num_workers=processes, per_worker_buffer_size=1)
    return iter(blocks.to_iter_dataset(grain.ReadOptions(0, 0)).mp_prefetch(options))
