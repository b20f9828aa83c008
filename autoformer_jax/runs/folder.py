"""The files of a work folder. docs/formats.md describes them."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.windows import Shapes
from autoformer_jax.errors import UserError
from autoformer_jax.runs.config import Config, from_json, identity, to_json

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Record:
    """What config.json says of a run."""

    config: Config
    shapes: Shapes
    fingerprint: str


class WorkFolder:
    """Names the files, and reads and writes those that are JSON."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.json"
        self.metrics = self.path / "metrics.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self.plot = self.path / "forecast.png"
        self.results = self.path / "results.json"

    def read_record(self) -> Record:
        """Reads config.json."""
        if not self.config.is_file():
            state = "has no config.json" if self.path.exists() else "does not exist"
            raise UserError(f"{self.path} {state}. Give the work folder of `autoformer train`.")
        try:
            stored = json.loads(self.config.read_bytes())
            if (version := stored["format_version"]) == FORMAT_VERSION:
                return Record(
                    config=from_json(stored),
                    shapes=Shapes(**stored["shapes"]),
                    fingerprint=stored["data_fingerprint"],
                )
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{self.config} is damaged, or is another program's ({error!r}). Restore it, or"
                " use another work folder."
            ) from error
        raise UserError(
            f"{self.path} has format version {version}, and this release reads version"
            f" {FORMAT_VERSION}. Upgrade autoformer_jax."
        )

    def check_fit_for(self, config: Config, dataset: Dataset) -> None:
        """Refuses a folder in which this run would overwrite files or continue another run."""
        if self.path.is_file():
            raise UserError(f"The work folder {self.path} is a file. Give another --workdir.")
        if not self.config.exists():
            for path in (self.metrics, self.checkpoints, self.plot, self.results):
                if path.exists():
                    raise UserError(
                        f"{path} exists, and no config.json says whose it is. Move it, or give"
                        " another --workdir."
                    )
            return
        record = self.read_record()
        if not self.results.exists() and not self.has_checkpoints():
            return  # A run that never saved has nothing to lose.
        there, here = identity(record.config), identity(config)
        if changes := [
            f"{name} is {there[name]!r} there and {here[name]!r} here"
            for name in here
            if there[name] != here[name]
        ]:
            raise UserError(
                f"{self.path} holds a run with other settings: {'; '.join(changes)}. Give the"
                " same settings to resume it, or another --workdir."
            )
        self.check_data(record, dataset)

    def check_data(self, record: Record, dataset: Dataset) -> None:
        """Refuses data other than the run's own."""
        if record.fingerprint != dataset.fingerprint():
            raise UserError(
                f"The rows of {record.config.data.name} are not those that {self.path} was trained"
                " on. Point AUTOFORMER_DATA to that file, or train in another work folder."
            )

    def has_checkpoints(self) -> bool:
        return any(path.name.isdigit() for path in self.checkpoints.glob("*"))

    def write_record(self, config: Config, dataset: Dataset) -> None:
        """Creates the folder, and writes config.json."""
        self.path.mkdir(parents=True, exist_ok=True)
        scaler = dataset.scaler
        stored = {
            "format_version": FORMAT_VERSION,
            **to_json(config),
            "shapes": dataclasses.asdict(dataset.shapes),
            "columns": list(dataset.table.columns),
            "scaler": {"mean": scaler.mean.tolist(), "deviation": scaler.deviation.tolist()},
            "data_fingerprint": dataset.fingerprint(),
        }
        _write(self.config, json.dumps(stored, indent=2) + "\n")

    def append_metrics(self, metrics: dict[str, Any]) -> None:
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics) + "\n")

    def rewind(self, step: int) -> None:
        """Drops what a run wrote after ``step``, as it is about to go on from there."""
        kept = [row for row in _json_objects(self.metrics, by_line=True) if row["step"] <= step]
        _write(self.metrics, "".join(json.dumps(row) + "\n" for row in kept))
        self.results.unlink(missing_ok=True)
        self.plot.unlink(missing_ok=True)

    def read_results(self) -> dict[str, Any]:
        """Reads results.json. It is empty if there is none to read, as it can be made again."""
        return next(iter(_json_objects(self.results, by_line=False)), {})

    def write_results(self, results: dict[str, Any]) -> None:
        _write(self.results, json.dumps(results, indent=2) + "\n")


def _json_objects(path: Path, *, by_line: bool) -> list[dict[str, Any]]:
    """The whole objects in a file. One that a kill cut short is passed over."""
    content = path.read_bytes() if path.exists() else b""
    objects = []
    for text in content.splitlines() if by_line else [content]:
        try:
            objects.append(json.loads(text))
        except ValueError:
            continue
    return objects


def _write(path: Path, text: str) -> None:
    """Replaces a file at once, so that a kill leaves the old one or the new."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)
