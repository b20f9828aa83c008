"""How a model is fitted: by steps, in memory or in a work folder. `blending` has another way."""

import contextlib
import dataclasses
import functools
import logging
import os
import signal
import threading
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, Self, cast

import jax
import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.errors import DivergenceError, Stopped
from autoformer_jax.messages import log_validation
from autoformer_jax.models import Model, ModelConfig
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.preparation import Run, describe
from autoformer_jax.runs.results import Trained, conclude
from autoformer_jax.runs.writer import Writer
from autoformer_jax.tables.panel import Indices
from autoformer_jax.training.hosts import Hosts
from autoformer_jax.training.snapshot import Snapshot, weights_to_score
from autoformer_jax.training.trainer import Callbacks, Slot, Trainer

_log = logging.getLogger(__name__)

# Trains a run's model further. It is told how many steps that model's best weights took.
Further = Callable[[Run, int], Model]


class Procedure:
    """Fits one model by steps of training, or by solving it.

    Attributes:
        refit_share: The steps of a refit, as a share of those that the best weights took.
    """

    refit_share = 1.0

    def resolved(self, config: Config, dataset: Dataset) -> ModelConfig:
        """Returns the model's config with all that it leaves to the data spelt out."""
        config.train.epoch_length(dataset.training_windows)  # It refuses too few windows.
        return config.model

    def train(
        self, run: Run, callbacks: Callbacks, writer: Writer | None = None, *, quiet: bool = False
    ) -> Trained:
        """Takes a run to its end and scores it, in the writer's folder or else in memory.

        ``quiet`` does not say if the folder's run is finished already.
        """
        if writer is None:
            return conclude(run, steps_in_memory(run, callbacks))
        folder = cast(WorkFolder, writer.folder)
        last, first_step = steps_in_folder(run, folder, writer, callbacks)
        results = run.hosts.ask_leader(folder.read_results)
        if results.get("steps") != last.progress.step:
            return conclude(run, last, writer, resumed_from=first_step or None)
        if not quiet:
            say_finished(folder, last.progress.step)
        return Trained(last.chosen_model(run.model), results)

    def held_out_origins(self, run: Run) -> Indices:
        """Returns the windows that training leaves to choose and to calibrate on."""
        return np.asarray(run.dataset.splits.validation)

    def reweighed(
        self, run: Run, model: Model, origins: Indices, unseen: np.ndarray | None = None
    ) -> Model:
        """Returns the model with its parts weighed on these windows. One model stays as it is.

        Given the rows that are ``unseen``, only those count, beside what it chose before.
        """
        return model

    def weighed_like(self, model: Model, other: Model) -> Model:
        """Returns the model with its parts weighed as those of another of its config are."""
        return model

    def with_each_part(
        self, run: Run, model: Model, results: dict[str, Any], further: Further
    ) -> Model:
        """Applies ``further`` to each part, on the run's windows. ``results`` are of its fit."""
        return further(dataclasses.replace(run, model=model), results["best_step"])

    def inspected(self, models: Sequence[Model], data: Dataset) -> tuple[Sequence[Model], Dataset]:
        """Returns the part of each model whose lags to show, and its windows."""
        return models, data


_REMEDY = "Lower train.learning_rate or set train.clip_norm"


def steps_in_memory(run: Run, callbacks: Callbacks = (), *, quiet: bool = False) -> Snapshot:
    """Takes a run to its end, and writes nothing. Unless ``quiet``, it logs its progress."""
    slot = Slot.of(run.model, run.dataset, run.config.train)
    if run.takes_steps:
        if not quiet:
            _announce(run, slot, "memory")
        for dispatch in Trainer(run.model, run.dataset, slot, run.mesh).train([slot], callbacks):
            if dispatch.metrics and not quiet:
                log_validation(dispatch.metrics[0])
    if slot.divergence:
        raise DivergenceError(f"{slot.divergence} {_REMEDY}.")
    return slot.snapshot


def steps_in_folder(
    run: Run, folder: WorkFolder, writer: Writer, callbacks: Callbacks
) -> tuple[Snapshot, int]:
    """Claims the folder, and takes its run to the end. Returns the step that it began at, too."""
    slot = Slot.of(run.model, run.dataset, run.config.train)
    if checkpoint := writer.claim(functools.partial(folder.check_fit_for, run)):
        slot.snapshot = slot.snapshot.restored(checkpoint)
    step = slot.snapshot.progress.step
    if not (checkpoint and (not run.takes_steps or slot.stopped_by)):
        writer.write(folder.write_record, run)
        writer.write(folder.drop_results)
        writer.start_metrics(lambda line: line.get("step", 0) <= step)
        if not run.takes_steps:
            writer.write(folder.save, slot.snapshot)
        else:
            _take_steps(run, slot, folder, writer, callbacks)
    return slot.snapshot, step


def trained_further(run: Run, steps: int) -> Model:
    """Returns the run's model after so many more steps over its training windows."""
    train = run.config.train
    epochs = -(-steps // train.epoch_length(run.dataset.training_windows))
    train = dataclasses.replace(train, epochs=epochs, patience=None, max_steps=steps)
    run = dataclasses.replace(run, config=dataclasses.replace(run.config, train=train))
    return weights_to_score(steps_in_memory(run, quiet=True).state).put_in(run.model)


def say_finished(folder: WorkFolder, step: int) -> None:
    """Logs that a folder's run needed no training."""
    _log.info("%s is finished, at step %d. Nothing to train.", folder.path, step)


def _announce(run: Run, slot: Slot, where: object) -> None:
    count = sum(leaf.size for leaf in jax.tree.leaves(slot.snapshot.state.params))
    _log.info(describe(run.dataset))
    _log.info(f"Training {count:,} weights on {run.mesh}, in {where}.")
    if step := slot.snapshot.progress.step:
        _log.info("Resuming from step %d.", step)


def _take_steps(
    run: Run, slot: Slot, folder: WorkFolder, writer: Writer, callbacks: Callbacks
) -> None:
    _announce(run, slot, folder.path)
    trainer = Trainer(run.model, run.dataset, slot, run.mesh)
    with StopRequests(writer.hosts) as stop:
        for dispatch in writer.watch(trainer.train([slot], callbacks, stop.requested)):
            save = functools.partial(folder.save, slot.snapshot)
            writer.log(dispatch.metrics, save if dispatch.to_save and not slot.divergence else None)
        saved = slot.snapshot.progress
        if slot.divergence and not saved.step:
            raise DivergenceError(f"{slot.divergence} No checkpoint had been saved. {_REMEDY}.")
        if slot.divergence:
            raise DivergenceError(
                f"{slot.divergence} The last good checkpoint (step {saved.step}) and the best (step"
                f" {saved.chosen_step}) are kept. {_REMEDY}, in a new work folder."
            )
        stop.answer(f"Step {saved.step} is saved.")


class StopRequests(contextlib.AbstractContextManager["StopRequests"]):
    """A context manager that records SIGTERM and Ctrl-C instead of ending the process.

    Python allows signal handlers only in the main thread, so in any other it installs none.
    """

    def __init__(self, hosts: Hosts) -> None:
        self._hosts, self._received, self._agreed = hosts, 0, 0
        self._old_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._old_handlers[number] = signal.signal(number, self._record_signal)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._old_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def requested(self) -> bool:
        """Returns whether any process has received a signal.

        All processes must call it together, so that they all stop at the same step.
        """
        self._agreed = self._hosts.largest(self._received)
        return bool(self._agreed)

    def answer(self, saved: str) -> None:
        """Raises `Stopped` if a stop was requested. Call it only when everything is saved.

        ``saved`` is a sentence for the message that says what was saved.
        """
        if self.requested():
            cause = "Ctrl-C" if self._agreed == signal.SIGINT else "SIGTERM"
            raise Stopped(
                f"Stopped by {cause}. {saved} Run the same command to go on.", self._agreed
            )

    def _record_signal(self, number: int, frame: FrameType | None) -> None:
        if number == self._received == signal.SIGINT:
            raise KeyboardInterrupt
        self._received = int(number)
        if number == signal.SIGINT:
            # This avoids logging, as the signal may have interrupted a write to the same stream.
            os.write(2, b"\nSaving a checkpoint. Press Ctrl-C again to leave without one.\n")
