"""The one training loop, for a single run and for the members of a sweep. It touches no file."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.errors import DivergenceError, UserError
from autoformer_jax.messages import Metrics
from autoformer_jax.models import Model, ModelConfig
from autoformer_jax.models.weights import with_params
from autoformer_jax.training.callbacks import Callback, Report
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.evaluation import Validation, validate
from autoformer_jax.training.hosts import Hosts
from autoformer_jax.training.prediction import Members
from autoformer_jax.training.programs import jitted_dispatch
from autoformer_jax.training.progress import Progress
from autoformer_jax.training.schedule import StepSchedule
from autoformer_jax.training.sharding import DeviceMesh, stacked
from autoformer_jax.training.snapshot import Snapshot, weights_to_score
from autoformer_jax.training.state import Hyperparams, TrainState
from autoformer_jax.training.step import PADDING

_log = logging.getLogger(__name__)


@dataclasses.dataclass(kw_only=True, eq=False)
class Slot:
    """A run in the trainer, which updates the last two fields.

    Attributes:
        config: Its model's settings. Those in which members differ must be in ``hyperparams``.
        schedule: Its order of windows, and its settings of training.
        hyperparams: Its traced settings.
        member: Its number, if it is part of a sweep.
        snapshot: The last one taken.
        divergence: What went wrong, if it diverged.
    """

    config: ModelConfig
    schedule: StepSchedule
    hyperparams: Hyperparams
    member: int | None = None
    snapshot: Snapshot
    divergence: str | None = None

    @classmethod
    def of(cls, model: Model, dataset: Dataset, config: TrainConfig) -> "Slot":
        """Returns the slot of a single run that starts from the model's weights."""
        return cls(
            config=model.config,
            schedule=StepSchedule(config, dataset.splits.train),
            hyperparams=Hyperparams.from_configs(model.config, config),
            snapshot=Snapshot.first(model, config),
        )

    @property
    def stopped_by(self) -> str | None:
        """Why the run has ended. None: it goes on."""
        reason = self.snapshot.progress.stop_reason(self.schedule.config, self.schedule.per_epoch)
        return "divergence" if self.divergence else reason


@dataclasses.dataclass(frozen=True)
class Dispatch:
    """What one call to the devices came to.

    Attributes:
        metrics: A line for each run that took its steps and did not diverge.
        to_save: The slots, with fresh snapshots, if a checkpoint is due. Otherwise it is empty.
    """

    metrics: list[Metrics]
    to_save: Sequence[Slot]


class Trainer:
    """Making one compiles the step.

    Args:
        model: Gives the architecture. The weights come from the slots.
        dataset: The data.
        example: Any one of the slots that it will train.
        mesh: The devices.
        width: The members that step together under vmap, which the devices share out and must
            divide. None: there is no member axis, and the devices share out each batch.
    """

    def __init__(
        self,
        model: Model,
        dataset: Dataset,
        example: Slot,
        mesh: DeviceMesh,
        *,
        width: int | None = None,
    ) -> None:
        self._model, self._dataset, self._width = model, dataset, width
        self._config, self._scoring_mesh = example.schedule.config, mesh
        self._mesh = _without_padding(mesh, self._config, width) if _has_statistics(model) else mesh
        self._rows = self._mesh.replicate(dataset.series)
        step = jitted_dispatch(model, self._config, self._mesh, has_members=bool(width))
        state, traced = self._place_slots([example])
        origins = self._place_origins([example.schedule.next_origins(0)])
        self.compiled = step.lower(state, self._rows, *origins, traced).compile()

    def train(
        self,
        slots: Iterable[Slot],
        callbacks: Sequence[Callback] = (),
        interrupted: Callable[[], bool] = lambda: False,
    ) -> Iterator[Dispatch]:
        """Trains each slot to its end. One that ends makes room for the next at a checkpoint.

        Args:
            slots: Runs that have not ended. Each is taken from the iterable when there is room.
            callbacks: The user's, which are called after each dispatch.
            interrupted: Asked after each dispatch. If it says so, a checkpoint is due there and
                training ends.
        """
        waiting, active, stopping = iter(slots), list[Slot](), False
        while not stopping:
            active = [slot for slot in active if not slot.stopped_by]
            active += itertools.islice(waiting, (self._width or 1) - len(active))
            if not active:
                return
            state, traced = self._place_slots(active)
            progress, due = {slot: slot.snapshot.progress for slot in active}, False
            while not due:
                plans = [slot.schedule.next_origins(progress[slot].step) for slot in active]
                origins = self._place_origins(plans)
                state, *outcome = self.dispatch(state, self._rows, *origins, traced)
                states = functools.cache(functools.partial(self._fetch, state, active))
                counts = [count for _, count in plans]
                metrics = self._take_stock(progress, counts, outcome, states, callbacks)
                healthy, stopping = [slot for slot in active if not slot.divergence], interrupted()
                due = stopping or not healthy
                due |= any(slot.schedule.is_checkpoint(progress[slot]) for slot in healthy)
                if due:
                    for slot in healthy:
                        slot.snapshot = slot.snapshot.advanced(states()[slot], progress[slot])
                yield Dispatch(metrics, active if due else [])

    def dispatch(self, *arguments: object) -> Any:
        """Takes several steps on the devices."""
        return self.compiled(*arguments)

    def _take_stock(
        self,
        progress: dict[Slot, Progress],
        counts: list[int],
        outcome: Any,
        states: Callable[[], dict[Slot, TrainState]],
        callbacks: Sequence[Callback],
    ) -> list[Metrics]:
        """Advances ``progress`` past a dispatch, and returns its lines of metrics."""
        validations, lines = functools.cache(lambda: self._validate(states())), []

        def advance(slot: Slot, before: Progress, *steps: Any) -> Metrics:
            losses, finite = steps
            progress[slot], line = slot.schedule.advance(
                before, losses, finite, lambda: validations()[slot]
            )
            return line if slot.member is None else {"member": slot.member, **line}

        outcomes = self._fetch(outcome, list(progress)).items()
        for (slot, (losses, finite)), count in zip(outcomes, counts, strict=True):
            if slot.divergence:
                continue
            before, steps = progress[slot], (losses[:count], finite)
            try:
                line = advance(slot, before, *steps)
                if callbacks and self._asks_to_stop(callbacks, slot, states()[slot], line):
                    line = advance(slot, dataclasses.replace(before, stop_requested=True), *steps)
                lines.append(line)
            except DivergenceError as error:
                slot.divergence = str(error)
        return lines

    def _asks_to_stop(
        self, callbacks: Sequence[Callback], slot: Slot, state: TrainState, line: Metrics
    ) -> bool:
        def model() -> Model:
            own = slot.config.build(self._model.shapes, rngs=nnx.Rngs(0))
            return with_params(own, *jax.device_put(weights_to_score(state)))

        report = Report(step=line["step"], metrics=dict(line), state=state, _make_model=model)
        hosts = Hosts(self._mesh)
        for callback in callbacks:
            hosts.each(callback, report)
        return bool(hosts.largest(report.stop_requested))

    def _validate(self, states: dict[Slot, TrainState]) -> dict[Slot, Validation]:
        models = [with_params(self._model, *weights_to_score(state)) for state in states.values()]
        settings = [slot.hyperparams.settings for slot in states]
        members = Members(models, settings, self._width)
        found = validate(members, self._dataset, self._config, self._scoring_mesh)
        return dict(zip(states, found, strict=False))

    def _place(self, trees: Sequence[Any]) -> Any:
        """Puts a tree for each slot on the devices."""
        if self._width:
            return self._mesh.split(stacked(trees, self._width))
        return self._mesh.replicate(jax.tree.map(lambda x: x[0], stacked(trees, 1)))

    def _place_slots(self, slots: Sequence[Slot]) -> Any:
        return self._place([(s.snapshot.state, (s.hyperparams, s.schedule.period)) for s in slots])

    def _place_origins(self, plans: Sequence[tuple[np.ndarray, int]]) -> Any:
        if self._width:
            return self._place(plans)
        origins, count = plans[0]
        return self._mesh.join(self._mesh.own_rows(origins, fill=PADDING)), self._place([count])

    def _fetch(self, tree: Any, slots: Sequence[Slot]) -> dict[Slot, Any]:
        """Undoes `_place`, into NumPy arrays."""
        whole = self._mesh.fetch(tree)
        if not self._width:
            return {slots[0]: whole}
        return {s: jax.tree.map(lambda x, i=i: x[i].copy(), whole) for i, s in enumerate(slots)}


def _has_statistics(model: Model) -> bool:
    return bool(nnx.state(model, nnx.BatchStat))


def _without_padding(mesh: DeviceMesh, config: TrainConfig, width: int | None) -> DeviceMesh:
    """Returns devices that divide each microbatch, since padding would enter batch statistics."""
    size, parts = config.batch_size, config.microbatches
    needed = parts if width or mesh.processes == 1 else parts * len(mesh)
    if size % needed:
        raise UserError(
            f"train.batch_size is {size}, and a model with batch statistics cannot take a padded"
            f" batch. Give a multiple of {needed}, for the microbatches and the devices."
        )
    count = max(n for n in range(1, len(mesh) + 1) if width or size % (n * parts) == 0)
    if count < len(mesh):
        _log.info("Steps use %d devices, which divide the batch, for its statistics.", count)
    return DeviceMesh(mesh.devices[:count])
