"""The files of a work folder. docs/formats.md describes them."""

import dataclasses
import json
from collections.abc import Iterable
from typing import Any

from etils import epath

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.errors import UserError, name_differences
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.migrations import comparable, is_same_data, migrated_checkpoint
from autoformer_jax.runs.preparation import Run
from autoformer_jax.runs.probes import require_unchanged
from autoformer_jax.runs.provenance import provenance
from autoformer_jax.runs.stored_config import (
    Stored,
    from_json,
    identity,
    read_record,
    settings,
    to_json,
)
from autoformer_jax.storage.files import (
    PathLike,
    as_path,
    entries,
    exists,
    json_objects,
    write_json,
    write_text,
)
from autoformer_jax.training.checkpoint import Checkpoint, Checkpoints
from autoformer_jax.training.hosts import Hosts
from autoformer_jax.training.snapshot import Snapshot

FORMAT_VERSION = 4

_KINDS = {"config.json": "a single run", "sweep.json": "a sweep, whose winner's is best/ inside it"}


class Folder:
    """What the folder of a run and that of a sweep have in common."""

    def __init__(self, path: PathLike, *, record: str, results: str, plot: str) -> None:
        self.path = as_path(path)
        self.record = self.path / record
        self.results = self.path / results
        self.plot = self.path / plot
        self.metrics = self.path / "metrics.jsonl"
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.errors = self.path / "errors.parquet"
        self.tensorboard = self.path / "tensorboard"
        self.profile = self.path / "profile"

    def read_record(self) -> dict[str, Any]:
        """Reads the JSON file that says what the folder is."""
        raise NotImplementedError

    def begun_record(self) -> dict[str, Any]:
        """Returns its record, or nothing if its run has saved nothing."""
        return self.read_record() if exists(self.record) and self._has_saved() else {}

    def continued(self, config: Config, hosts: Hosts) -> Config:
        """Returns the config with the folder's value of each setting that it inherits.

        Those are the settings that a migration gave it, and a blend's own choice of candidates.
        """
        record, given = hosts.ask_leader(self.begun_record), settings(config)
        if not record or record["model"]["name"] != config.model.name:
            return config
        inherited: list[tuple[str, Any]] = [("model.candidates", []), *record["inherited"].items()]
        for name in (x for x, unset in inherited if x in given and given[x] == unset):
            section, field = name.split(".")
            value = getattr(getattr(from_json(record, config), section), field)
            part = dataclasses.replace(getattr(config, section), **{field: value})
            config = dataclasses.replace(config, **{section: part})
        return config

    def write(self, record: dict[str, Any], version: int) -> None:
        """Writes its record, keeps the old one's ``inherited``, and adds to its ``code``."""
        begun, now = self.begun_record(), provenance()
        code = begun.get("code", [])
        code = code if code[-1:] == [now] else [*code, now]
        kept = {"inherited": begun.get("inherited", {}), "code": code}
        write_json(self.record, {"format_version": version, **record, **kept})

    def newest_checkpoint(self) -> Checkpoint | None:
        """Returns the one to go on from. Results are never thrown away to start again."""
        checkpoint = self.checkpoints.newest()
        if checkpoint is None and self.results.exists():
            raise UserError(
                f"{self.path} has results but no checkpoints. Restore them, or give another"
                " --workdir."
            )
        return checkpoint and migrated_checkpoint(checkpoint, self.read_record())

    def drop_results(self) -> None:
        """Deletes the results, their plot and the errors, which training is about to outdate."""
        self.results.unlink(missing_ok=True)
        self.plot.unlink(missing_ok=True)
        self.errors.unlink(missing_ok=True)

    def _is_claimed(self, *others: epath.Path) -> bool:
        """Says whether it has a record. Without one, it must have no file to be overwritten."""
        if exists(self.path) and self.path.is_file():
            raise UserError(f"The work folder {self.path} is a file. Give another --workdir.")
        if self.record.exists():
            return True
        for record, kind in _KINDS.items():
            if (self.path / record).exists() and self.metrics.exists():
                raise UserError(f"{self.path} is the folder of {kind}. Give another --workdir.")
        for path in (
            *others,
            self.metrics,
            self.checkpoints.folder,
            self.plot,
            self.errors,
            self.results,
        ):
            if path.exists():
                raise UserError(
                    f"{path} exists, and no {self.record.name} says whose it is. Move it, or give"
                    " another --workdir."
                )
        return False

    def _has_saved(self) -> bool:
        return exists(self.results) or bool(self.checkpoints.numbers())

    def _check_settings(self, record: Stored, there: Stored, here: Stored) -> None:
        if changes := name_differences(
            there, comparable(dict(here), dict(record)), "there", "here"
        ):
            raise UserError(
                f"{self.path} was started with other settings: {changes}. Give the same settings"
                " to resume it, or another --workdir."
            )

    def check_data(self, record: Stored, dataset: Dataset) -> None:
        """Refuses data other than that which the folder was started on."""
        if not is_same_data(dataset, dict(record)):
            remedy = (
                "Give that table" if dataset.config.path else "Point AUTOFORMER_DATA to that file"
            )
            if dataset.config.corpus:
                remedy = (
                    "Give the corpus as it was (or only score on it, with evaluate --data.corpus)"
                )
            raise UserError(
                f"The rows of {dataset.config.label} are not those that {self.path} was trained on."
                f" {remedy}, or train in another work folder."
            )


class WorkFolder(Folder):
    """The folder of one run."""

    def __init__(self, path: PathLike) -> None:
        super().__init__(path, record="config.json", results="results.json", plot="forecast.png")

    def read_record(self) -> dict[str, Any]:
        """Reads config.json."""
        if not exists(self.record):
            state = "has no config.json" if exists(self.path) else "does not exist"
            best = self.path / "best"
            hint = f", such as {best}" if exists(best / self.record.name) else ""
            raise UserError(f"{self.path} {state}. Give the work folder of a run{hint}.")
        return read_record(self.record, FORMAT_VERSION, "shapes", "data_fingerprint")

    def candidate(self, name: str) -> "WorkFolder":
        """Returns the folder in which a blend trains its candidate of that name."""
        return WorkFolder(self.path / "candidates" / name)

    def gather_metrics(self, names: Iterable[str]) -> None:
        """Writes the lines of every candidate into metrics.jsonl, each with its name."""
        lines = [
            json.dumps({"candidate": name, **line}) + "\n"
            for name in names
            for line in json_objects(self.candidate(name).metrics, by_line=True)
        ]
        write_text(self.metrics, "".join(lines))

    def _has_saved(self) -> bool:
        begun = (WorkFolder(x).checkpoints.numbers() for x in entries(self.path / "candidates"))
        return super()._has_saved() or any(begun)

    def check_fit_for(self, run: Run) -> None:
        """Refuses a folder in which this run would overwrite files or continue another run."""
        record = self.read_record() if self._is_claimed() else None
        if not (record and self._has_saved()):  # A run that never saved has nothing to lose.
            return
        if run.config.data.is_own and DataConfig(**record["data"]).is_own:  # Rows set the sizes.
            self.check_data(record, run.dataset)
        self._check_settings(record, identity(record), identity(run.config))
        self.check_data(record, run.dataset)
        if record.get("starting_weights", run.starting_weights) != run.starting_weights:
            raise UserError(
                f"{self.path} was started from other weights. Give the same start_from or weights"
                " to resume it, or another work folder."
            )
        require_unchanged(record["probes"], run.probes, self.path)

    def write_record(self, run: Run) -> None:
        """Writes config.json."""
        dataset, scaler = run.dataset, {k: x.tolist() for k, x in vars(run.dataset.scaler).items()}
        stored = {
            **to_json(run.config),
            "shapes": dataclasses.asdict(dataset.shapes),
            "columns": list(dataset.table.columns),
            "scaler": None if dataset.config.corpus else scaler,
            "static": dataset.static.columns,
            "data_fingerprint": dataset.fingerprint(),
            "targets_fingerprint": dataset.targets_fingerprint(),
            "starting_weights": run.starting_weights,
            "probes": run.probes,
        }
        self.write(stored, FORMAT_VERSION)

    def save(self, snapshot: Snapshot) -> None:
        """Adds a checkpoint, and keeps the best epoch's."""
        self.checkpoints.save(snapshot.checkpoint(), keep=[snapshot.progress.best_step])

    def read_results(self) -> dict[str, Any]:
        """Reads results.json. It is empty if there is none to read, as it can be made again."""
        return next(iter(json_objects(self.results, by_line=False)), {})
