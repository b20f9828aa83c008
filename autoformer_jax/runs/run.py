"""A whole run: its data, its model and the trainer, in a work folder or in memory."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.loading import load_dataset
from autoformer_jax.errors import DivergenceError
from autoformer_jax.messages import Metrics
from autoformer_jax.models import Model
from autoformer_jax.models.weights import Params, with_params
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.files import PathLike
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.preparation import Run, describe, prepare, require_marks, solved
from autoformer_jax.runs.results import conclude
from autoformer_jax.runs.signals import StopRequests
from autoformer_jax.runs.stored_config import settings
from autoformer_jax.runs.writer import Writer
from autoformer_jax.training.callbacks import Callback, checked_callbacks
from autoformer_jax.training.hosts import Hosts
from autoformer_jax.training.sharding import Device, DeviceMesh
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
    options: dict[str, Any] = {
        "tensorboard": tensorboard,
        "profile": profile,
        "on_metrics": on_metrics,
    }
    with finished_run(
        config, workdir, dataset, (weights, None), devices=devices, callbacks=callbacks, **options
    ) as finished:
        return finished.results


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class FinishedRun:
    """A run that has ended.

    Attributes:
        run: What it was.
        model: With its best weights.
        results: What results.json holds.
        mesh: Its devices.
        writer: It still holds the work folder. None: the run was in memory.
    """

    run: Run
    model: Model
    results: dict[str, Any]
    mesh: DeviceMesh
    writer: Writer | None


@contextlib.contextmanager
def finished_run(
    config: Config,
    workdir: PathLike | None,
    dataset: Dataset | None,
    weights: tuple[Params | None, Params | None] = (None, None),
    *,
    devices: Sequence[Device] | None = None,
    callbacks: Iterable[Callback] = (),
    on_metrics: OnMetrics | None = None,
    say_if_finished: bool = True,
    **writing: Any,
) -> Iterator[FinishedRun]:
    """Does what `train` does, and holds the folder meanwhile. With none, it writes nothing.

    ``weights`` are the starting weights and buffers, and ``writing`` has the options of `Writer`.
    """
    mesh, callbacks = DeviceMesh.of(devices), checked_callbacks(callbacks)
    hosts, folder = Hosts(mesh), None if workdir is None else WorkFolder(workdir)
    dataset = dataset or hosts.each(lambda: load_dataset(config.data, marks=config.model.marks))
    require_marks(config.model, dataset)
    config = dataclasses.replace(config, data=dataset.config)
    hosts.require_same(settings(config) | {"data.path": None}, dataset.fingerprint())
    run = hosts.each(
        prepare, folder.continued(config, hosts) if folder else config, dataset, *weights
    )
    line = solved(run.model, run.dataset, run.dataset.splits.train)
    slot = Slot.of(line or run.model, run.dataset, config.train)

    with contextlib.ExitStack() as stack:
        writer, results = None, {}
        if folder:
            writer = stack.enter_context(Writer(folder, hosts, on_metrics=on_metrics, **writing))
            if checkpoint := writer.claim(functools.partial(folder.check_fit_for, run)):
                slot.snapshot = slot.snapshot.restored(checkpoint)
                results = hosts.ask_leader(folder.read_results)
            elif line:
                _begin(run, folder, writer, step=0)
                writer.write(folder.save, slot.snapshot)
        step = slot.snapshot.progress.step
        if not (line or slot.stopped_by):
            count = sum(leaf.size for leaf in jax.tree.leaves(slot.snapshot.state.params))
            _log.info(describe(run.dataset))
            _log.info(
                f"Training {count:,} weights on {mesh}, in {folder.path if folder else 'memory'}."
            )
            if folder and writer:
                _train_in_folder(run, slot, mesh, callbacks, folder, writer)
            else:
                train_in_memory(run.model, run.dataset, slot, mesh, callbacks, on_metrics)

        model, last = with_params(run.model, *jax.device_put(slot.snapshot.chosen)), slot.snapshot
        if not results.get("steps") == step == last.progress.step:
            results = conclude(run, model, last.progress, mesh, writer, resumed_from=step or None)
        elif say_if_finished:
            _log.info("%s is finished, at step %d. Nothing to train.", workdir, step)
        yield FinishedRun(run=run, model=model, results=results, mesh=mesh, writer=writer)


def train_in_memory(
    model: Model,
    dataset: Dataset,
    slot: Slot,
    mesh: DeviceMesh,
    callbacks: Sequence[Callback] = (),
    on_metrics: OnMetrics | None = None,
) -> None:
    """Takes ``slot`` to its end, and writes nothing."""
    for dispatch in Trainer(model, dataset, slot, mesh).train([slot], callbacks):
        if on_metrics and dispatch.metrics:
            on_metrics(dispatch.metrics[0])
    if slot.divergence:
        raise DivergenceError(f"{slot.divergence} {_REMEDY}.")


def _begin(run: Run, folder: WorkFolder, writer: Writer, *, step: int) -> None:
    """Makes the folder ready for the steps after this one."""
    writer.write(folder.write_record, run)
    writer.write(folder.drop_results)
    writer.start_metrics(lambda line: line.get("step", 0) <= step)


def _train_in_folder(
    run: Run,
    slot: Slot,
    mesh: DeviceMesh,
    callbacks: Sequence[Callback],
    folder: WorkFolder,
    writer: Writer,
) -> None:
    if step := slot.snapshot.progress.step:
        _log.info("Resuming from step %d.", step)
    _begin(run, folder, writer, step=step)
    trainer = Trainer(run.model, run.dataset, slot, mesh)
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
