"""The files of a work folder. docs/formats.md describes them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from etils import epath

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.windows import Shapes
from autoformer_jax.errors import UserError, name_differences
from autoformer_jax.runs.config import Config, from_json, identity, to_json
from autoformer_jax.runs.files import (
    PathLike,
    as_path,
    exists,
    json_objects,
    read_versioned,
    write_json,
)
from autoformer_jax.training.checkpoint import Checkpoint, Checkpoints
from autoformer_jax.training.snapshot import Snapshot

FORMAT_VERSION = 1

_KINDS = {"config.json": "a single run", "sweep.json": "a sweep, whose winner's is best/ inside it"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Record:
    """What config.json says of a run."""

    config: Config
    shapes: Shapes
    fingerprint: str


class Folder:
    """What the folder of a run and that of a sweep have in common."""

    def __init__(self, path: PathLike, *, record: str, results: str, plot: str) -> None:
        self.path = as_path(path)
        self.record = self.path / record
        self.results = self.path / results
        self.plot = self.path / plot
        self.metrics = self.path / "metrics.jsonl"
        self.checkpoints = Checkpoints(self.path / "checkpoints")
        self.tensorboard = self.path / "tensorboard"
        self.profile = self.path / "profile"

    def newest_checkpoint(self) -> Checkpoint | None:
        """The one to go on from. Results are never thrown away to start again."""
        checkpoint = self.checkpoints.newest()
        if checkpoint is None and self.results.exists():
            raise UserError(
                f"{self.path} has results but no checkpoints. Restore them, or give another"
                " --workdir."
            )
        return checkpoint

    def drop_results(self) -> None:
        """Training is about to outdate them."""
        self.results.unlink(missing_ok=True)
        self.plot.unlink(missing_ok=True)

    def _is_claimed(self, *others: epath.Path) -> bool:
        """Whether it has a record. Without one, it must have no file that would be overwritten."""
        if exists(self.path) and self.path.is_file():
            raise UserError(f"The work folder {self.path} is a file. Give another --workdir.")
        if self.record.exists():
            return True
        for record, kind in _KINDS.items():
            if (self.path / record).exists() and self.metrics.exists():
                raise UserError(f"{self.path} is the folder of {kind}. Give another --workdir.")
        for path in (*others, self.metrics, self.checkpoints.folder, self.plot, self.results):
            if path.exists():
                raise UserError(
                    f"{path} exists, and no {self.record.name} says whose it is. Move it, or give"
                    " another --workdir."
                )
        return False

    def _has_saved(self) -> bool:
        return self.results.exists() or bool(self.checkpoints.numbers())

    def _check_settings(self, there: Mapping[str, Any], here: Mapping[str, Any]) -> None:
        if changes := name_differences(there, here, "there", "here"):
            raise UserError(
                f"{self.path} was started with other settings: {changes}. Give the same settings"
                " to resume it, or another --workdir."
            )

    def check_data(self, fingerprint: str, dataset: Dataset) -> None:
        """Refuses data other than that which the folder was started on."""
        if fingerprint != dataset.fingerprint():
            remedy = (
                "Give that table" if dataset.config.path else "Point AUTOFORMER_DATA to that file"
            )
            raise UserError(
                f"The rows of {dataset.config.label} are not those that {self.path} was trained on."
                f" {remedy}, or train in another work folder."
            )


class WorkFolder(Folder):
    """The folder of one run."""

    def __init__(self, path: PathLike) -> None:
        super().__init__(path, record="config.json", results="results.json", plot="forecast.png")

    def read_record(self) -> Record:
        """Reads config.json."""
        if not exists(self.record):
            state = "has no config.json" if self.path.exists() else "does not exist"
            best = self.path / "best"
            hint = f", such as {best}" if (best / self.record.name).exists() else ""
            raise UserError(f"{self.path} {state}. Give the work folder of a run{hint}.")
        return read_versioned(
            self.record,
            FORMAT_VERSION,
            lambda stored: Record(
                config=from_json(stored),
                shapes=Shapes(**stored["shapes"]),
                fingerprint=stored["data_fingerprint"],
            ),
        )

    def check_fit_for(self, config: Config, dataset: Dataset) -> None:
        """Refuses a folder in which this run would overwrite files or continue another run."""
        if not self._is_claimed():
            return
        record = self.read_record()
        if self._has_saved():  # A run that never saved has nothing to lose.
            if config.data.path and record.config.data.path:  # Its rows set what was chosen.
                self.check_data(record.fingerprint, dataset)
            self._check_settings(identity(record.config), identity(config))
            self.check_data(record.fingerprint, dataset)

    def write_record(self, config: Config, dataset: Dataset) -> None:
        """Writes config.json."""
        scaler = dataset.scaler
        stored = {
            "format_version": FORMAT_VERSION,
            **to_json(config),
            "shapes": dataclasses.asdict(dataset.shapes),
            "columns": list(dataset.table.columns),
            "scaler": {"mean": scaler.mean.tolist(), "deviation": scaler.deviation.tolist()},
            "data_fingerprint": dataset.fingerprint(),
        }
        write_json(self.record, stored)

    def save(self, snapshot: Snapshot) -> None:
        """Adds a checkpoint, and keeps the best epoch's."""
        self.checkpoints.save(snapshot.checkpoint(), keep=[snapshot.progress.best_step])

    def read_results(self) -> dict[str, Any]:
        """Reads results.json. It is empty if there is none to read, as it can be made again."""
        return next(iter(json_objects(self.results, by_line=False)), {})
