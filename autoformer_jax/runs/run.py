"""Wires the data, the model, the loop and the work folder together."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import jax

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.errors import DivergenceError
from autoformer_jax.models.network import NetworkConfig
from autoformer_jax.runs.config import Config, settings
from autoformer_jax.runs.files import PathLike
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.parts import dataset_of, describe, solved, start_of
from autoformer_jax.runs.results import conclude
from autoformer_jax.runs.signals import StopRequests
from autoformer_jax.runs.writer import Writer
from autoformer_jax.training.hosts import Hosts
from autoformer_jax.training.loop import Loop
from autoformer_jax.training.progress import Progress
from autoformer_jax.training.sharding import Device, DeviceMesh
from autoformer_jax.training.state import Params

_log = logging.getLogger(__name__)


def train(
    config: Config,
    workdir: PathLike,
    *,
    dataset: Dataset | None = None,
    weights: Params | None = None,
    devices: Sequence[Device] | None = None,
    tensorboard: bool = False,
    profile: bool = False,
    on_metrics: Callable[[dict[str, Any]], None] | None = None,
) -> dict[str, Any]:
    """Trains in ``workdir``, scores the best weights, and returns what results.json holds.

    A folder with an unfinished run of the same settings is resumed. A finished one is left as
    it is, and its results are returned. Under `jax.distributed`, every process calls this, and
    process 0 alone writes.

    Args:
        config: The run's settings. Its ``sweep`` is ignored.
        workdir: The work folder, local or ``gs://``, which is created if need be.
        dataset: The data, if it is loaded already. Its settings then stand for ``config.data``.
        weights: Those to start from, as `params_of` gives them. None: drawn from the seed.
        devices: Those to split each batch over. None: all.
        tensorboard: Also write the metrics as TensorBoard events.
        profile: Record a JAX profile of the first two dispatches.
        on_metrics: Called with each line of metrics.jsonl, once its checkpoint, if any, is saved.

    Raises:
        UserError: A setting, the data or the folder is wrong.
        DivergenceError: The loss stopped being finite. Earlier checkpoints are kept.
        Stopped: SIGTERM or Ctrl-C came during training, and a checkpoint was saved.
    """
    mesh, folder = DeviceMesh.of(devices), WorkFolder(workdir)
    hosts = Hosts(mesh)
    dataset = dataset or hosts.each(dataset_of, config.data, config.model.marks)
    config = dataclasses.replace(config, data=dataset.config)
    hosts.require_same(settings(config) | {"data.path": None}, dataset.fingerprint())
    per_epoch = config.train.epoch_length(len(dataset.splits.train))
    if (config.data.past or config.data.future) and not isinstance(config.model, NetworkConfig):
        _log.warning("The model %r ignores covariates: leave them out.", config.model.name)
    solution = solved(config, dataset, dataset.splits.train)
    model, last = start_of(config, dataset.shapes, solution or weights)

    writer = Writer(folder, hosts, tensorboard=tensorboard, profile=profile, on_metrics=on_metrics)
    with writer:
        if checkpoint := writer.claim(lambda: folder.check_fit_for(config, dataset)):
            last = last.resumed(checkpoint)
        step = last.progress.step
        if solution and not checkpoint:
            writer.write(folder.write_record, config, dataset)
            writer.start_metrics(lambda row: False)
            writer.write(folder.save, last)
        elif not (solution or last.progress.stop_reason(config.train, per_epoch)):
            count = sum(leaf.size for leaf in jax.tree.leaves(last.best))
            _log.info(describe(dataset))
            _log.info(f"Training {count:,} weights on {mesh}, in {folder.path}.")
            if step:
                _log.info("Resuming from step %d.", step)
            writer.write(folder.write_record, config, dataset)
            writer.write(folder.drop_results)
            writer.start_metrics(lambda row: row.get("step", 0) <= step)
            loop = Loop(model, dataset, config.train, mesh, last)
            _run_to_the_end(loop, folder, writer)
            last = loop.snapshot
        elif (results := hosts.ask_leader(folder.read_results)).get("steps") == step:
            _log.info("%s is finished, at step %d. Nothing to train.", folder.path, step)
            return dict(results)
        return conclude(
            config, model, dataset, last, writer, devices=mesh.devices, resumed_from=step or None
        )


def _run_to_the_end(loop: Loop, folder: WorkFolder, writer: Writer) -> None:
    with StopRequests(writer.hosts) as stop:
        try:
            for report in writer.watch(loop.run(stop.requested)):
                save = functools.partial(folder.save, loop.snapshot)
                writer.log([report.metrics], save if report.checkpoint_due else None)
        except DivergenceError as error:
            raise DivergenceError(f"{error} {_after_divergence(loop.snapshot.progress)}") from None
        stop.answer(f"Step {loop.snapshot.progress.step} is saved.")


def _after_divergence(saved: Progress) -> str:
    remedy = "Lower train.learning_rate or set train.clip_norm"
    if not saved.step:
        return f"No checkpoint had been saved. {remedy}."
    return (
        f"The last good checkpoint (step {saved.step}) and the best (step {saved.chosen_step})"
        f" are kept. {remedy}, in a new work folder."
    )
