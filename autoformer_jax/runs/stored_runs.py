"""Opens a work folder: loads, scores or inspects its best weights, and changes nothing in it."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from typing import Any, cast

from etils import epath

from autoformer_jax.analysis.inspection import Inspection, inspect_models
from autoformer_jax.batch import Shapes
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.loading import load_for_model
from autoformer_jax.data.scaling import StaticEncoding
from autoformer_jax.data.sources import SeriesSource
from autoformer_jax.errors import UserError, name_differences, require_integer
from autoformer_jax.models import Model
from autoformer_jax.models.wrappers import average_of
from autoformer_jax.runs.config import Config, ConfigLike, as_config
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.held_out import HeldOutForecasts
from autoformer_jax.runs.migrations import migrated_checkpoint
from autoformer_jax.runs.preparation import build_model
from autoformer_jax.runs.probes import probe, require_unchanged
from autoformer_jax.runs.results import plotter, scores
from autoformer_jax.runs.run import procedure_for
from autoformer_jax.runs.stored_config import Stored, from_json, identity
from autoformer_jax.storage.files import PathLike, as_path, exists, reading
from autoformer_jax.tables.config import IN_MEMORY
from autoformer_jax.tables.files import TableLike
from autoformer_jax.training.progress import Progress
from autoformer_jax.training.sharding import Device, DeviceMesh, own_meshes
from autoformer_jax.training.snapshot import with_chosen_weights

_log = logging.getLogger(__name__)

Members = int | Iterable[int] | None


def load_model(workdir: PathLike, *, config: ConfigLike = None, member: Members = None) -> Model:
    """Returns the model with the best weights of a run. It takes and gives scaled values.

    Args:
        workdir: The run's work folder.
        config: For a model of your own whose class is not yet defined: its `Config`, or its config
            file, which is run. Only code is taken from it, and the settings are the folder's.
        member: For a sweep's folder: the number of a member that it kept, or several numbers for
            the average of their forecasts.
    """
    given = as_config(config)
    return average_of([_load(WorkFolder(x), given)[1] for x in member_folders(workdir, member)])


def member_folders(workdir: PathLike, member: Members) -> list[epath.Path]:
    """Returns the work folders of these members of a sweep, or without any the folder itself."""
    folder = as_path(workdir)
    if member is None:
        return [folder]
    is_list = isinstance(member, Iterable) and not isinstance(member, str)
    numbers: Any = list(cast(Any, member)) if is_list else [member]
    for number in numbers or [member]:
        require_integer("member", number, 0)
        if not exists(folder / "members" / str(number)):
            raise UserError(
                f"{folder} has not kept a member {number}. A finished sweep has its winner in best,"
                ' and with keep="all" (--sweep.keep=all) every member that did not diverge.'
                " In a sweep over data sets, horizons or models, give one combination's folder."
            )
    return [folder / "members" / str(number) for number in numbers]


@own_meshes()
def evaluate(
    workdir: PathLike,
    *,
    plot: PathLike | None = None,
    devices: Sequence[Device] | None = None,
    config: ConfigLike = None,
    corpus: PathLike | SeriesSource | Sequence[PathLike | SeriesSource] = (),
) -> dict[str, Any]:
    """Scores the best weights of a run again, finished or not.

    Args:
        workdir: The run's work folder. It is only read.
        plot: Also draw some forecasts into this .png, .svg or .pdf file.
        devices: Those to split each batch over. None: all.
        config: As in `load_model`. It also gives a source of your own that the run streamed from.
        corpus: For a run on a corpus: where that is now, or another one to score on.

    Returns:
        The scores, as results.json holds them.
    """
    folder, mesh = WorkFolder(workdir), DeviceMesh.of(devices)
    stored, model, progress = _load(folder, as_config(config))
    record, data = folder.read_record(), stored.data
    data = _on_corpus(data, corpus) if corpus else data
    dataset = load_for_model(data, stored.model.needs, _static_of(record))
    if not corpus:
        folder.check_data(record, dataset)
    elif dataset.fingerprint() != record["data_fingerprint"]:
        _log.warning("These scores are on another corpus than %s was trained on.", folder.path)
    if plot is not None:
        plotter(dataclasses.replace(stored, data=data), model, dataset, mesh)(as_path(plot))
    held_out = HeldOutForecasts(dataset, stored.train.batch_size, mesh)
    return scores(stored, model, dataset, progress, held_out)[0]


@own_meshes()
def inspect(
    workdir: PathLike, *others: PathLike, table: TableLike | None = None, config: ConfigLike = None
) -> Inspection:
    """Returns the lags that a run's best weights pick on validation windows, and its faults.

    Args:
        workdir: The run's work folder. It is only read.
        *others: Those of runs that differ from it in ``train.seed`` alone, to compare their lags.
        table: The table or the corpus that it was trained on, if that has moved or was a DataFrame.
        config: As in `load_model`.
    """
    folders, given = [WorkFolder(path) for path in (workdir, *others)], as_config(config)
    records = [folder.read_record() for folder in folders]
    settings = [identity(record) | {"train.seed": None} for record in records]
    for folder, other in zip(folders, settings, strict=True):
        if changes := name_differences(other, settings[0], "there", f"in {folders[0].path}"):
            raise UserError(f"{folder.path} differs in more than train.seed: {changes}.")
    if len({record["train"]["seed"] for record in records}) < len(records):
        raise UserError("Two of the runs have the same train.seed. Give each seed once.")
    configs, models, _ = zip(*(_load(folder, given) for folder in folders), strict=True)
    data, model = configs[0].data, configs[0].model
    if table is not None and data.corpus:
        data, table = _on_corpus(data, table), None
    if table is not None and not data.path:
        raise UserError(f"A table was given, and the run is on {data.label}. Leave it out.")
    if table is None and data.path == IN_MEMORY:
        raise UserError("The run was trained on a DataFrame. Give it as table= (--table=FILE).")
    dataset = load_for_model(data, model.needs, _static_of(records[0]), table)
    for folder, record in zip(folders, records, strict=True):
        folder.check_data(record, dataset)
    return inspect_models(*procedure_for(model).inspected(models, dataset))


def stored_model(record: Stored, path: epath.Path, given: Config | None) -> tuple[Config, Model]:
    """Returns the config of the record at ``path``, and its model before the weights are loaded."""
    with reading(path):
        config, shapes = from_json(record, given), Shapes(**record["shapes"])
    seed = None if config.model.is_built_in else config.train.seed
    model = build_model(config.model, shapes, seed)
    require_unchanged(record["probes"], probe(model), path.parent)
    return config, model


def _on_corpus(data: DataConfig, corpus: Any) -> DataConfig:
    """Returns a run's settings for other sources, whose one target may have another name."""
    if not data.corpus:
        raise UserError(f"A corpus was given, and the run is on {data.label}. Leave it out.")
    moved = dataclasses.replace(data, corpus=corpus, corpus_weights=())
    weights = data.corpus_weights if len(moved.corpus) == len(data.corpus) else ()
    unnamed = len(data.targets) == 1 and all(isinstance(x, str) for x in moved.corpus)
    return dataclasses.replace(
        moved, corpus_weights=weights, targets=() if unnamed else data.targets
    )


def _static_of(record: Stored) -> StaticEncoding:
    return StaticEncoding(record["static"])


def _load(folder: WorkFolder, given: Config | None) -> tuple[Config, Model, Progress]:
    record = folder.read_record()
    config, model = stored_model(record, folder.record, given)
    if (checkpoint := folder.checkpoints.newest()) is None:
        raise UserError(f"{folder.path} has no checkpoint yet. Run its training command again.")
    model = with_chosen_weights(model, migrated_checkpoint(checkpoint, record))
    return config, model, Progress(**checkpoint.metadata)
