"""Brings each dispatch's windows to the devices: as origins, from a stream, or as seeds."""

import contextlib
import dataclasses
import functools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from autoformer_jax.batch import Batch
from autoformer_jax.data.config import SYNTHETIC
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.generator.series import synthetic_window
from autoformer_jax.data.splits import shuffled_origins
from autoformer_jax.data.streams.dataset import StreamedDataset
from autoformer_jax.data.streams.stream import prefetched
from autoformer_jax.errors import UserError
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.hosts import Hosts
from autoformer_jax.training.progress import StepSchedule
from autoformer_jax.training.sharding import DeviceMesh, stacked
from autoformer_jax.training.step import PADDING

# The synthetic windows that are drawn at once on an accelerator, and in a CPU's cache.
_DRAWN_AT_ONCE = (4096, 8)


class NextSteps(NamedTuple):
    """A run's next dispatch: so many steps from this one on."""

    schedule: StepSchedule
    step: int
    steps: int

    @classmethod
    def at(cls, schedule: StepSchedule, step: int) -> "NextSteps":
        """Returns the dispatch that a run takes from this step."""
        return cls(schedule, step, schedule.steps_from(step))


class ResidentFeed:
    """The rows go to each device once, and a dispatch gets ``[batch, steps]`` origins in them."""

    def __init__(self, dataset: Dataset, mesh: DeviceMesh, width: int | None) -> None:
        self.rows, self._origins = mesh.replicate(dataset.series), dataset.splits.train
        self._mesh, self._width = mesh, width
        self._orders = weakref.WeakKeyDictionary[StepSchedule, Any]()

    def windows(self, plans: Sequence[NextSteps]) -> Any:
        """Returns the windows of one run, or of the members, on the devices."""
        origins = [self._next_origins(*plan) for plan in plans]
        if self._width:
            return self._mesh.split(stacked(origins, self._width))
        return self._mesh.join(self._mesh.own_rows(origins[0], fill=PADDING))

    def prepare_after(self, plans: Sequence[NextSteps]) -> None:
        """Does nothing, since origins cost little."""

    def close(self) -> None:
        """Does nothing, since nothing is read ahead."""

    def _next_origins(self, schedule: StepSchedule, step: int, steps: int) -> np.ndarray:
        config = schedule.config
        if schedule not in self._orders:
            names = ("batch_size", "epochs", "seed", "steps_per_epoch")
            options = {name: getattr(config, name) for name in names}
            self._orders[schedule] = shuffled_origins(self._origins, **options)
        origins = np.stack([self._orders[schedule][step + i] for i in range(steps)], axis=1)
        return np.pad(origins, [(0, 0), (0, config.steps_per_dispatch - steps)])


class StreamFeed:
    """A dispatch gets a `Batch` of ``[batch, steps, ...]``, of which each process reads its part.

    That is its positions in the batch, or in a sweep its members. Steps are read ahead in blocks of
    ``steps_per_dispatch``, which no dispatch crosses. Members with one seed share their blocks.
    """

    rows = None

    def __init__(
        self, dataset: StreamedDataset, config: TrainConfig, mesh: DeviceMesh, width: int | None
    ) -> None:
        self._stream, self._config, self._mesh, self._width = dataset.stream, config, mesh, width
        self._hosts, every = Hosts(mesh), np.arange(config.batch_size)
        self._positions = every if width else mesh.own_rows(every, fill=-1)
        # By seed and block: the block, and the iterator that gives those after it.
        self._open: dict[tuple[int, int], tuple[Batch, Any]] = {}
        self._prepared: tuple[list[NextSteps], Any] = [], None

    def windows(self, plans: Sequence[NextSteps]) -> Any:
        """Returns the windows of one run, or of the members, on the devices."""
        expected, ready = self._prepared
        self._prepared = [], None
        return self._hosts.each(lambda: ready if expected == plans else self._placed(plans))

    def prepare_after(self, plans: Sequence[NextSteps]) -> None:
        """Places the windows that follow these, while the devices are busy."""
        following = [NextSteps.at(plan.schedule, plan.step + plan.steps) for plan in plans]
        if all(plan.steps for plan in following):
            with contextlib.suppress(UserError):  # `windows` meets it again, and tells all hosts.
                self._prepared = following, self._placed(following)

    def close(self) -> None:
        """Stops reading ahead."""
        while self._open:
            self._open.popitem()[1][1].close()

    def _placed(self, plans: Sequence[NextSteps]) -> Any:
        if not self._width:
            return jax.tree.map(self._mesh.join, self._blocks(plans)[0])
        members = self._mesh.own_rows(np.arange(self._width))
        blocks = self._blocks([plans[i] if i < len(plans) else plans[0] for i in members])
        return jax.tree.map(self._mesh.join, stacked(blocks, len(blocks)))

    def _blocks(self, plans: Sequence[NextSteps]) -> list[Batch]:
        size = self._config.steps_per_dispatch
        keys = [(plan.schedule.config.seed, plan.step // size) for plan in plans]
        for (seed, block), plan in zip(keys, plans, strict=True):
            if (seed, block) not in self._open:
                before = (seed, block - 1)
                follows = before in self._open and before not in keys
                iterator = self._open.pop(before)[1] if follows else self._start(plan)
                with contextlib.ExitStack() as on_failure:
                    on_failure.callback(iterator.close)
                    self._open[seed, block] = next(iterator), iterator
                    on_failure.pop_all()
        for key in self._open.keys() - set(keys):
            self._open.pop(key)[1].close()
        mask: Any = np.repeat(self._positions[:, None] >= 0, size, axis=1)
        blocks = [dataclasses.replace(self._open[key][0], mask=mask) for key in keys]
        return [
            _from_step(block, plan.step % size) for block, plan in zip(blocks, plans, strict=True)
        ]

    def _start(self, plan: NextSteps) -> Any:
        config, size = plan.schedule.config, self._config.steps_per_dispatch
        # A position that is only padding repeats another, since a loss may need observed values.
        positions = np.where(self._positions < 0, self._positions.max(initial=0), self._positions)
        blocks = self._stream.blocks(
            seed=config.seed, batch_size=config.batch_size, positions=positions, steps=size
        )
        return prefetched(blocks[plan.step // size :], processes=config.reader_processes)


class SyntheticFeed:
    """Each device draws its own synthetic windows from their seeds, so no host holds it up."""

    rows = None

    def __init__(self, dataset: StreamedDataset, config: TrainConfig, mesh: DeviceMesh) -> None:
        data, self._config, self._mesh = dataset.config, config, mesh
        sizes: Any = {"context": data.sizes.context, "horizon": data.sizes.horizon}
        window = functools.partial(
            synthetic_window, **sizes, past=len(data.past), future=len(data.future)
        )

        def drawn(seeds: jax.Array, mask: jax.Array) -> Batch:
            batch = jax.lax.map(
                window,
                seeds.ravel(),
                batch_size=min(seeds.size, _DRAWN_AT_ONCE[mesh.devices[0].platform == "cpu"]),
            )
            shaped: Batch = jax.tree.map(lambda x: x.reshape(*seeds.shape, *x.shape[1:]), batch)
            return dataclasses.replace(shaped, mask=mask)

        self._drawn = mesh.jit(drawn, split=(True, True), split_result=True)

    def windows(self, plans: Sequence[NextSteps]) -> Any:
        """Returns the windows of one run, on the devices."""
        ((schedule, step, _),), size = plans, self._config.batch_size
        steps = range(step, step + self._config.steps_per_dispatch)
        bits = [np.random.Philox(key=[schedule.config.seed, n]).random_raw(size) for n in steps]
        seeds = np.stack(bits, axis=1).astype(np.uint32)
        own = self._mesh.own_rows(seeds), self._mesh.own_rows(np.ones(seeds.shape, bool))
        return self._drawn(*map(self._mesh.join, own))

    def prepare_after(self, plans: Sequence[NextSteps]) -> None:
        """Does nothing, since the devices do all the work."""

    def close(self) -> None:
        """Does nothing, since nothing is read ahead."""


def _from_step(block: Batch, step: int) -> Batch:
    rolled: Batch = jax.tree.map(lambda x: np.roll(x, -step, axis=1), block) if step else block
    return rolled


def feed_for(
    dataset: Dataset, config: TrainConfig, mesh: DeviceMesh, width: int | None
) -> ResidentFeed | StreamFeed | SyntheticFeed:
    """Returns the feed of a data set. ``width`` is as in `Trainer`."""
    if isinstance(dataset, StreamedDataset):
        # The generator's windows are as a model of any history and scale takes them.
        is_raw = dataset.needs.marks == "step" and dataset.needs.scales_itself
        if is_raw and dataset.config.corpus == (SYNTHETIC,) and not width:
            return SyntheticFeed(dataset, config, mesh)
        return StreamFeed(dataset, config, mesh, width)
    return ResidentFeed(dataset, mesh, width)
