"""Takes the steps of one model's run, in memory or in a work folder."""

import dataclasses
import functools
import logging

import jax

from autoformer_jax.errors import DivergenceError
from autoformer_jax.messages import log_validation
from autoformer_jax.models import Model
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.preparation import Run, describe
from autoformer_jax.runs.signals import StopRequests
from autoformer_jax.runs.writer import Writer
from autoformer_jax.training.callbacks import Callbacks
from autoformer_jax.training.snapshot import Snapshot, weights_to_score
from autoformer_jax.training.trainer import Slot, Trainer

_log = logging.getLogger(__name__)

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
