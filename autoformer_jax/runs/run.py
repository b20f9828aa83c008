"""A whole run: its data, its model and the trainer, in a work folder or in memory."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.loading import load_dataset
from autoformer_jax.errors import DivergenceError
from autoformer_jax.messages import Metrics, log_validation
from autoformer_jax.models.weights import Params
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.preparation import Run, describe, prepare, require_marks
from autoformer_jax.runs.results import Trained, conclude
from autoformer_jax.runs.signals import StopRequests
from autoformer_jax.runs.stored_config import ANY_PLACE, settings
from autoformer_jax.runs.writer import Writer
from autoformer_jax.storage.files import PathLike
from autoformer_jax.training.callbacks import Callback, Callbacks, checked_callbacks
from autoformer_jax.training.hosts import Hosts
from autoformer_jax.training.sharding import Device, DeviceMesh
from autoformer_jax.training.snapshot import Snapshot
from autoformer_jax.training.trainer import Slot, Trainer

_log = logging.getLogger(__name__)

OnMetrics = Callable[[Metrics], None]
_REMEDY = "Lower train.learning_rate or set train.clip_norm"


def train(
    config: Config,
    workdir: PathLike,
    *,
    dataset: Dataset | None = None,
    weights: Params | None = None,
    devices: Sequence[Device] | None = None,
    tensorboard: bool = False,
    profile: bool = False,
    on_metrics: OnMetrics | None = None,
    callbacks: Iterable[Callback] = (),
) -> dict[str, Any]:
    """Trains in ``workdir``, scores the best weights, and returns what results.json holds.

    A folder with an unfinished run of the same settings, starting weights and code is resumed. A
    finished one is left as it is, and its results are returned. Under `jax.distributed`, every
    process calls this, and process 0 alone writes.

    Args:
        config: The run's settings. Its ``sweep`` is ignored.
        workdir: The work folder, local or ``gs://``, which is created if need be.
        dataset: The data, if it is loaded already. Its settings then stand for ``config.data``.
        weights: Those to start from, as `params_of` gives them. None: drawn from the seed.
        devices: Those to split each batch over. None: all.
        tensorboard: Also write the metrics as TensorBoard events.
        profile: Record a JAX profile of the first two dispatches.
        on_metrics: Called with each line of metrics.jsonl, once its checkpoint, if any, is saved.
        callbacks: Functions to call with a `training.Report` after each dispatch.

    Raises:
        UserError: A setting, the data or the folder is wrong.
        DivergenceError: The loss stopped being finite. Earlier checkpoints are kept.
        Stopped: SIGTERM or Ctrl-C came during training, and a checkpoint was saved.
    """
    folder, callbacks = WorkFolder(workdir), checked_callbacks(callbacks)
    run = set_up(config, dataset, DeviceMesh.of(devices), folder, weights)
    options = {"tensorboard": tensorboard, "profile": profile}
    with Writer(folder, run.hosts, on_metrics=on_metrics, **options) as writer:
        return train_in_folder(run, folder, writer, callbacks).results


def set_up(
    config: Config, data: Dataset | None, mesh: DeviceMesh, folder: WorkFolder | None, *weights: Any
) -> Run:
    """Loads the data if need be, and has every process `prepare` the same run."""
    hosts = Hosts(mesh)
    data = data or hosts.each(lambda: load_dataset(config.data, marks=config.model.marks))
    require_marks(config.model, data)
    config = dataclasses.replace(config, data=data.config)
    hosts.require_same(settings(config) | ANY_PLACE, data.fingerprint())
    config = folder.continued(config, hosts) if folder else config
    return hosts.each(prepare, config, data, mesh, *weights)


def train_in_memory(run: Run, callbacks: Callbacks = (), *, quiet: bool = False) -> Snapshot:
    """Takes a run to its end, and writes nothing. Unless ``quiet``, it logs its progress."""
    slot = Slot.of(run.model, run.dataset, run.config.train)
    if not run.is_solved:
        if not quiet:
            _announce(run, slot, "memory")
        for dispatch in Trainer(run.model, run.dataset, slot, run.mesh).train([slot], callbacks):
            if dispatch.metrics and not quiet:
                log_validation(dispatch.metrics[0])
    if slot.divergence:
        raise DivergenceError(f"{slot.divergence} {_REMEDY}.")
    return slot.snapshot


def train_in_folder(
    run: Run, folder: WorkFolder, writer: Writer, callbacks: Callbacks, *, quiet: bool = False
) -> Trained:
    """Claims the folder, and takes its run to the end. ``quiet`` does not say if it is finished."""
    slot = Slot.of(run.model, run.dataset, run.config.train)
    if checkpoint := writer.claim(functools.partial(folder.check_fit_for, run)):
        slot.snapshot = slot.snapshot.restored(checkpoint)
    step = slot.snapshot.progress.step
    if not (checkpoint and (run.is_solved or slot.stopped_by)):
        writer.write(folder.write_record, run)
        writer.write(folder.drop_results)
        writer.start_metrics(lambda line: line.get("step", 0) <= step)
        if run.is_solved:
            writer.write(folder.save, slot.snapshot)
        else:
            _take_steps(run, slot, folder, writer, callbacks)
    elif (results := run.hosts.ask_leader(folder.read_results)).get("steps") == step:
        if not quiet:
            _log.info("%s is finished, at step %d. Nothing to train.", folder.path, step)
        return Trained(slot.snapshot.chosen_model(run.model), results)
    return conclude(run, slot.snapshot, writer, resumed_from=step or None)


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
