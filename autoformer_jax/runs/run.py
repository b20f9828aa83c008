"""A whole run: its data, its model and the trainer, in a work folder or in memory."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.loading import load_dataset
from autoformer_jax.errors import UserError
from autoformer_jax.messages import Metrics
from autoformer_jax.models import BlendConfig, Model, ModelConfig
from autoformer_jax.models.weights import Params, buffers_of, params_of
from autoformer_jax.runs.blending import Blending
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.preparation import Run, prepare, require_marks
from autoformer_jax.runs.procedure import Procedure
from autoformer_jax.runs.stored_config import ANY_PLACE, settings
from autoformer_jax.runs.writer import Writer
from autoformer_jax.storage.files import PathLike
from autoformer_jax.tables.config import IN_MEMORY
from autoformer_jax.training.hosts import Hosts
from autoformer_jax.training.sharding import Device, DeviceMesh, own_meshes
from autoformer_jax.training.trainer import Callback, checked_callbacks

OnMetrics = Callable[[Metrics], None]


@own_meshes()
def train(
    config: Config,
    workdir: PathLike,
    *,
    dataset: Dataset | None = None,
    weights: Params | None = None,
    start_from: Model | None = None,
    devices: Sequence[Device] | None = None,
    tensorboard: bool = False,
    profile: bool = False,
    on_metrics: OnMetrics | None = None,
    callbacks: Iterable[Callback] = (),
) -> dict[str, Any]:
    """Trains a model, and scores its best weights on the validation and test sets.

    If the work folder has an unfinished run with the same settings, initial weights and code, that
    run is resumed. If the run there is finished, its results are returned without training. Under
    `jax.distributed`, every process must call this function, and only process 0 writes.

    Args:
        config: The run's settings. Its ``sweep`` section is ignored.
        workdir: The work folder, which gets the checkpoints, metrics and results. It is local or
            ``gs://``, and is created if it does not exist.
        dataset: The data, if you have loaded it already. Its settings replace ``config.data``.
        weights: The initial weights, in the form that `training.params_of` returns. None draws them
            at random from ``train.seed``.
        start_from: A model whose weights and buffers to start from, such as `load_model` returns.
            Give either this or ``weights``.
        devices: The devices to split each batch over. None uses all devices.
        tensorboard: Whether to write the metrics as TensorBoard events too.
        profile: Whether to record a JAX profile of the first two calls to the device.
        on_metrics: A function that is called with each line of metrics.jsonl. If a checkpoint is
            due at that step, the call comes after it is saved.
        callbacks: Functions that are called with a `training.Report` every
            ``train.steps_per_dispatch`` steps.

    Returns:
        The scores and the other contents of the work folder's results.json.

    Raises:
        UserError: A setting, the data or the folder is wrong.
        DivergenceError: The loss became NaN or infinite. Earlier checkpoints are kept.
        Stopped: SIGTERM or Ctrl-C stopped training, and a checkpoint was saved.

    Example:
        >>> import autoformer_jax as af
        >>> config = af.Config(
        ...     data=af.DataConfig(name="sines", rows=600, context=48, horizon=12),
        ...     model=af.models.DLinearConfig(),
        ...     train=af.TrainConfig(epochs=1, steps_per_epoch=96),
        ... )
        >>> test = af.runs.train(config, "runs/sines")["test"]
        >>> test["mse"] < test["baselines"]["repeat_last"]["mse"]
        True
        >>> af.runs.load_model("runs/sines").shapes.horizon
        12
        >>> af.runs.compare("runs/sines").frame["model"].tolist()
        ['dlinear']
    """
    folder, callbacks = WorkFolder(workdir), checked_callbacks(callbacks)
    if weights is not None and start_from is not None:
        raise UserError("weights and start_from both say where to start. Give one.")
    if not isinstance(start_from, Model | None):
        raise UserError("start_from takes a model. Give af.runs.load_model(folder).")
    arrays = (params_of(start_from), buffers_of(start_from)) if start_from else (weights,)
    run = set_up(config, dataset, DeviceMesh.of(devices), folder, *arrays)
    options = {"tensorboard": tensorboard, "profile": profile}
    with Writer(folder, run.hosts, on_metrics=on_metrics, **options) as writer:
        return procedure_for(config.model).train(run, callbacks, writer).results


def set_up(
    config: Config, data: Dataset | None, mesh: DeviceMesh, folder: WorkFolder | None, *weights: Any
) -> Run:
    """Loads the data if need be, and has every process `prepare` the same run."""
    hosts = Hosts(mesh)
    config = dataclasses.replace(config, data=data.config) if data else config
    config = folder.continued(config, hosts) if folder else config
    if data is None or (config.data != data.config and config.data.path != IN_MEMORY):
        data = hosts.each(lambda: load_dataset(config.data, marks=config.model.marks))
    require_marks(config.model, data)
    config, data = (
        dataclasses.replace(config, data=data.config),
        data.with_needs(config.model.needs),
    )
    hosts.require_same(settings(config) | ANY_PLACE, data.fingerprint())
    model = hosts.each(procedure_for(config.model).resolved, config, data)
    return hosts.each(prepare, dataclasses.replace(config, model=model), data, mesh, *weights)


def procedure_for(model: ModelConfig) -> Procedure:
    """Returns how a model is fitted. Only a blend is fitted otherwise than by one run."""
    return Blending() if isinstance(model, BlendConfig) else Procedure()
