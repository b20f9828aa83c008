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
    """Loads the model of a run, with its best weights.

    Args:
        workdir: The run's work folder.
        config: For a model of your own whose class is not defined yet, its `Config` or the path of
            its config file. The file is executed. Only the code is taken from it, and the settings
            come from the work folder.
        member: In a sweep's folder, the number of the member to load, which the sweep must have
            kept. Several numbers give a model that averages those members' forecasts.

    Returns:
        The model, which takes and returns scaled values.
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
                f"{folder} has no folder for member {number}. To load the winner of a finished"
                f" sweep, give {folder / 'best'} and no member. To load any member that did not"
                ' diverge, run the sweep with keep="all" (--sweep.keep=all).'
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
    """Scores the best weights of a run again. The run does not have to be finished.

    Args:
        workdir: The run's work folder, which is not changed.
        plot: A .png, .svg or .pdf file in which to plot some forecasts.
        devices: The devices to split each batch over. None uses all devices.
        config: The config of a model of your own, as in `load_model`. It also supplies the
            `data.SeriesSource` of a run that streamed from one.
        corpus: For a run on a corpus, the corpus's new location, or another corpus to score on.

    Returns:
        The scores, in the form of results.json.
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
    """Shows which lags a trained model chooses on validation windows, and checks it for faults.

    Args:
        workdir: The run's work folder, which is not changed. The run's best weights are used.
        *others: The work folders of runs that differ only in ``train.seed``, to compare their lags.
        table: The table or the corpus that the run was trained on. Give it if it has moved, or if
            it was a DataFrame.
        config: The config of a model of your own, as in `load_model`.

    Returns:
        A report to print. Its ``lags`` has a row for each chosen lag, and its ``blocks`` a summary
        of each auto-correlation block. Its ``periods`` are those of the training rows. Its
        ``warnings`` is a dict of the faults that were found, such as a flat forecast.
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
