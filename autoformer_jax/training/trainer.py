"""The one training loop, for a run and for a sweep, with its callbacks. It touches no file."""

import contextlib
import dataclasses
import functools
import inspect
import itertools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.errors import DivergenceError, UserError
from autoformer_jax.messages import Metrics
from autoformer_jax.models import Model, ModelConfig
from autoformer_jax.models.weights import with_params
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.evaluation import Validation, validate
from autoformer_jax.training.feeds import NextSteps, feed_for
from autoformer_jax.training.hosts import Hosts
from autoformer_jax.training.memory import require_room_for_step
from autoformer_jax.training.prediction import Members
from autoformer_jax.training.progress import Progress, StepSchedule
from autoformer_jax.training.sharding import DeviceMesh, stacked
from autoformer_jax.training.snapshot import Snapshot, weights_to_score
from autoformer_jax.training.state import Hyperparams, TrainState
from autoformer_jax.training.step import jitted_dispatch

_log = logging.getLogger(__name__)


@dataclasses.dataclass(kw_only=True, eq=False)
class Report:
    """The progress of a run, which each callback gets every ``train.steps_per_dispatch`` steps.

    A callback is a function that takes a report. In a run on several processes, every process calls
    the callbacks.

    Attributes:
        step: The number of steps taken.
        metrics: The latest line of metrics.jsonl, as a dict. In a sweep it names its ``member``.
        state: The weights, the buffers and the optimiser's state, as NumPy arrays.
        stop_requested: Whether `stop` has been called.
    """

    step: int
    metrics: Metrics
    state: TrainState = dataclasses.field(repr=False)
    stop_requested: bool = False
    _make_model: Callable[[], Model] = dataclasses.field(repr=False)

    @functools.cached_property
    def model(self) -> Model:
        """The model at this step, with its averaged weights if it has any."""
        return self._make_model()

    def stop(self) -> None:
        """Ends the run, or this member of a sweep, which is then validated, saved and scored."""
        self.stop_requested = True


Callback = Callable[[Report], object]
Callbacks = tuple[Callback, ...]


def checked_callbacks(callbacks: Iterable[Callback]) -> Callbacks:
    """Returns the callbacks as a tuple, and refuses anything but functions."""
    try:
        for callback in (given := tuple(callbacks)):
            with contextlib.suppress(ValueError):  # Some built-in functions have no signature.
                inspect.signature(callback).bind(Report)
    except TypeError as error:
        raise UserError(
            f"callbacks is {callbacks!r}. Give a list of functions that take one Report."
        ) from error
    return given


@dataclasses.dataclass(kw_only=True, eq=False)
class Slot:
    """A run in the trainer, which updates the last three fields.

    Attributes:
        config: Its model's settings. Those in which members differ must be in ``hyperparams``.
        schedule: Its plan of steps, and its settings of training.
        hyperparams: Its traced settings.
        member: Its number, if it is part of a sweep.
        pause: The end of an epoch at which it leaves the trainer, though it has not ended.
        snapshot: The last one taken.
        progress: Where it stands, which may be past that snapshot.
        divergence: What went wrong, if it diverged.
    """

    config: ModelConfig
    schedule: StepSchedule
    hyperparams: Hyperparams
    member: int | None = None
    pause: float = math.inf
    snapshot: Snapshot
    progress: Progress = dataclasses.field(default_factory=Progress)
    divergence: str | None = None

    @classmethod
    def of(cls, model: Model, dataset: Dataset, config: TrainConfig) -> "Slot":
        """Returns the slot of a single run that starts from the model's weights."""
        return cls(
            config=model.config,
            schedule=StepSchedule(config, dataset.training_windows),
            hyperparams=Hyperparams.from_configs(model.config, config),
            snapshot=Snapshot.first(model, config),
        )

    @property
    def stopped_by(self) -> str | None:
        """Why the run has ended. None: it goes on."""
        reason = self.snapshot.progress.stop_reason(self.schedule.config, self.schedule.per_epoch)
        return "divergence" if self.divergence else reason

    def advance(
        self, before: Progress, losses: np.ndarray, finite: bool, validations: Callable[[], Any]
    ) -> Metrics | None:
        """Takes stock after a dispatch, and returns its line of metrics unless it has diverged."""
        if self.divergence:
            return None
        try:
            after = self.schedule.advance(before, losses, finite, lambda: validations()[self])
        except DivergenceError as error:
            self.divergence = str(error)
            return None
        self.progress, line = after
        return line if self.member is None else {"member": self.member, **line}


# Each slot's state on the host. Fetching them is costly, so it waits until one is asked for.
States = Callable[[], dict[Slot, TrainState]]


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
        data: The data set.
        example: Any one of the slots that it will train.
        mesh: The devices.
        width: The members that step together under vmap, which the devices share out and must
            divide. None: there is no member axis, and the devices share out each batch.
    """

    def __init__(
        self, model: Model, data: Dataset, example: Slot, mesh: DeviceMesh, width: int | None = None
    ) -> None:
        self._model, self._dataset, self._width = model, data, width
        self._config, self._scoring_mesh = example.schedule.config, mesh
        statistics = nnx.state(model, nnx.BatchStat)
        self._mesh = _without_padding(mesh, self._config, width) if statistics else mesh
        self._feed = feed_for(data, self._config, self._mesh, width)
        step = jitted_dispatch(model, self._config, self._mesh, has_members=bool(width))
        state, traced = self._place_slots([example])
        inputs = self._inputs([NextSteps(example.schedule, example.snapshot.progress.step, 1)])
        self.compiled = step.lower(state, *inputs, traced).compile()
        if not width:  # A sweep narrows itself.
            require_room_for_step(self.compiled, self._mesh)

    def train(
        self,
        slots: Iterable[Slot],
        callbacks: Callbacks = (),
        interrupted: Callable[[], bool] = lambda: False,
    ) -> Iterator[Dispatch]:
        """Trains each slot to its end. One that ends makes room for the next at a checkpoint.

        Args:
            slots: Runs that have not ended. Each is taken from the iterable when there is room.
            callbacks: The user's, which are called after each dispatch.
            interrupted: Asked after each dispatch. If it says so, a checkpoint is due there and
                training ends.
        """
        with contextlib.closing(self._feed):
            yield from self._train(iter(slots), callbacks, interrupted)

    def _train(
        self, waiting: Iterator[Slot], callbacks: Callbacks, interrupted: Callable[[], bool]
    ) -> Iterator[Dispatch]:
        active, stopping = list[Slot](), False
        while not stopping:
            active = [
                slot for slot in active if not slot.stopped_by and slot.progress.step < slot.pause
            ]
            active += itertools.islice(waiting, (self._width or 1) - len(active))
            if not active:
                return
            for slot in active:
                slot.progress = slot.snapshot.progress
            (state, traced), due = self._place_slots(active), False
            while not due:
                plans = [NextSteps.at(slot.schedule, slot.progress.step) for slot in active]
                state, *outcome = self.dispatch(state, *self._inputs(plans), traced)
                self._feed.prepare_after(plans)
                states = functools.cache(functools.partial(self._fetch, state, active))
                counts = [plan.steps for plan in plans]
                lines = self._take_stock(self._fetch(outcome, active), counts, states, callbacks)
                healthy, stopping = [slot for slot in active if not slot.divergence], interrupted()
                due = stopping or not healthy
                due |= any(slot.schedule.is_checkpoint(slot.progress) for slot in healthy)
                for slot in healthy if due else ():
                    slot.snapshot = slot.snapshot.advanced(states()[slot], slot.progress)
                yield Dispatch(lines, active if due else [])

    def dispatch(self, *arguments: object) -> Any:
        """Takes several steps on the devices."""
        return self.compiled(*arguments)

    def _take_stock(
        self, outcomes: dict[Slot, Any], counts: list[int], states: States, callbacks: Callbacks
    ) -> list[Metrics]:
        """Advances each slot past a dispatch, and returns the lines of those that are sound."""
        validations, lines = functools.cache(functools.partial(self._validate, states)), []
        for (slot, (losses, finite)), count in zip(outcomes.items(), counts, strict=True):
            before, steps = slot.progress, (losses[:count], finite, validations)
            line = slot.advance(before, *steps)
            if line and callbacks and self._asks_to_stop(callbacks, slot, states, line):
                line = slot.advance(dataclasses.replace(before, stop_requested=True), *steps)
            lines.append(line)
        return [line for line in lines if line]

    def _asks_to_stop(
        self, callbacks: Callbacks, slot: Slot, states: States, line: Metrics
    ) -> bool:
        state, hosts = states()[slot], Hosts(self._mesh)

        def model() -> Model:
            own = slot.config.build(self._model.shapes, rngs=nnx.Rngs(0))
            return weights_to_score(state).put_in(own)

        report = Report(step=line["step"], metrics=dict(line), state=state, _make_model=model)
        for callback in callbacks:
            hosts.each(callback, report)
        return bool(hosts.largest(report.stop_requested))

    def _validate(self, states: States) -> Mapping[Slot, Validation | None]:
        if not len(self._dataset.splits.validation):
            return dict.fromkeys(states())
        models = [with_params(self._model, *weights_to_score(state)) for state in states().values()]
        members = Members(models, [slot.hyperparams.settings for slot in states()], self._width)
        found = validate(members, self._dataset, self._config, self._scoring_mesh)
        return dict(zip(states(), found, strict=True))

    def _place(self, trees: Sequence[Any]) -> Any:
        """Puts a tree for each slot on the devices."""
        if self._width:
            return self._mesh.split(stacked(trees, self._width))
        return self._mesh.replicate(jax.tree.map(lambda x: x[0], stacked(trees, 1)))

    def _place_slots(self, slots: Sequence[Slot]) -> Any:
        return self._place([(s.snapshot.state, (s.hyperparams, s.schedule.period)) for s in slots])

    def _inputs(self, plans: Sequence[NextSteps]) -> tuple[Any, Any, Any]:
        """Returns a dispatch's rows, windows and counts of steps, on the devices."""
        counts = self._place([plan.steps for plan in plans])
        return self._feed.rows, self._feed.windows(plans), counts

    def _fetch(self, tree: Any, slots: Sequence[Slot]) -> dict[Slot, Any]:
        """Undoes `_place`, into NumPy arrays."""
        whole = self._mesh.fetch(tree)
        if not self._width:
            return {slots[0]: whole}
        return {s: jax.tree.map(lambda x, i=i: x[i].copy(), whole) for i, s in enumerate(slots)}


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
