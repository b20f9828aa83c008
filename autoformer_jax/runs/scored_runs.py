"""Finds the finished runs in some folders, and names them by the settings that tell them apart."""

import collections
import io
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

import pandas as pd
from etils import epath

from autoformer_jax.data.config import DataConfig
from autoformer_jax.errors import UserError
from autoformer_jax.runs.folder import FORMAT_VERSION, WorkFolder
from autoformer_jax.runs.stored_config import identity, read_record
from autoformer_jax.storage.files import entries, exists, reading

# The settings of the data that change what a model is shown, and not what it is scored on.
_INPUTS = (
    *("context", "past", "future", "static", "categorical", "cross_series"),
    *("calendar", "calendar_step", "harmonics", "holidays", "weekend"),
)


class ScoredRun(NamedTuple):
    """What a table needs of a run.

    Attributes:
        settings: Those that tell it from other runs, by dotted name.
        data: The name of its data.
        test: Its test scores, as results.json holds them.
        weights: The count of its model's weights, if it was recorded.
        errors: Its errors.parquet, if it has one.
        targets: A hash of its targets' rows, if it was recorded.
    """

    settings: dict[str, Any]
    data: str
    test: dict[str, Any]
    weights: int | None = None
    errors: epath.Path | None = None
    targets: str | None = None

    def by_window(self, method: str, metric: str) -> pd.DataFrame | None:
        """Returns the ``windows`` of `Trials`, for the model or a baseline."""
        if self.errors is None:
            return None
        with reading(self.errors):
            frame = pd.read_parquet(
                io.BytesIO(self.errors.read_bytes()), filters=[("method", "==", method)]
            )
        columns = frame.reindex(columns=["series", "start", "end", "values", metric])
        return columns.rename(columns={metric: "error"}).set_index(["series", "start"])


def read_runs(folder: epath.Path) -> list[ScoredRun]:
    """Returns the finished runs in a folder, as `compare` finds them."""
    runs = []
    for path in _work_folders(folder):
        own = WorkFolder(path)
        if not (results := own.read_results()):
            raise UserError(f"{path} has not finished. Run its command again, or move it aside.")
        record = read_record(own.record, FORMAT_VERSION, "train")
        settings = identity(record) | {"data.hash": record.get("data_fingerprint", "")[:8]}
        # A run that was cut short is another model than one that was not.
        settings |= {"train.max_steps": record["train"]["max_steps"]}
        if results.get("stopped_by") == "solved":
            settings = {k: x for k, x in settings.items() if not k.startswith("train.")}
        settings["data.folder"] = PurePath(record["data"]["path"] or "").parent.name
        if digest := record.get("starting_weights"):
            settings["train.start_from"] = digest[:8]
        label, errors = (
            DataConfig(**record["data"]).label,
            own.errors if exists(own.errors) else None,
        )
        with reading(own.results):
            runs.append(
                ScoredRun(
                    settings,
                    label,
                    results["test"],
                    results.get("weights"),
                    errors,
                    record.get("targets_fingerprint"),
                )
            )
    if not runs:
        raise UserError(f"{folder} holds no work folder of a run or a sweep.")
    return runs


def _work_folders(folder: epath.Path) -> Iterator[epath.Path]:
    if exists(folder / "sweep.json"):
        if not exists(table := folder / "results.csv"):
            raise UserError(f"{folder} has not finished. Run its command again, or move it aside.")
        with reading(table), table.open("rb") as file:
            winners = pd.read_csv(file).query("rank == 1")["member"].tolist()
        yield from (
            [folder / "members" / str(x) for x in winners] if winners[1:] else [folder / "best"]
        )
    elif exists(folder / "config.json"):
        yield folder
    elif exists(folder) and folder.is_dir():
        for entry in sorted(entries(folder), key=str):
            yield from _work_folders(entry)


def labels(runs: list[ScoredRun], group_of: Any, *, of_data: bool) -> list[str]:
    """Names each run's data or model, with the settings in which the runs of a group differ."""
    groups, shown = collections.defaultdict(list), collections.defaultdict[str, set[str]](set)
    for run in runs:
        groups[group_of(run)].append(run.settings)
    for (name, _), own in groups.items():
        differing = {k for x in own for k in x if any(y.get(k) != x[k] for y in own)}
        shown[name] |= {
            key
            for key in differing - {"train.seed"}
            if of_data == (key.startswith("data.") and key[5:] not in _INPUTS)
        }

    def label(run: ScoredRun) -> str:
        name = group_of(run)[0]
        # A table's folder is named only if its rows differ, and their hash if nothing else does.
        keys = sorted(shown[name] - {"data.hash" if "data.hash" in shown[name] else "data.folder"})
        keys = keys or sorted(shown[name] & {"data.hash"})
        given = [f"{x.partition('.')[2]}={run.settings[x]}" for x in keys if x in run.settings]
        return f"{name} ({', '.join(given)})" if given else str(name)

    return [label(run) for run in runs]
