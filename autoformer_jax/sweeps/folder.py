"""The files of a sweep's folder. docs/formats.md describes them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import pandas as pd

from autoformer_jax.analysis.plots import plot_sweep
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.runs.config import Config, from_json, identity, to_json
from autoformer_jax.runs.files import PathLike, json_objects, read_versioned, write_json, write_text
from autoformer_jax.runs.folder import Folder, WorkFolder
from autoformer_jax.runs.sweep_config import Range, SweepConfig
from autoformer_jax.sweeps.members import Member

FORMAT_VERSION = 1


def sweep_identity(config: Config) -> dict[str, Any]:
    """The settings that make a sweep the sweep that it is.

    ``max_steps`` is one: members that have ended are not kept, so it cannot be raised later.
    """
    sweep = config.sweep
    shared = identity(config) | {"train.max_steps": config.train.max_steps}
    return {name: value for name, value in shared.items() if name not in sweep.over} | {
        "sweep.over": " ".join(sweep.axes()),
        "sweep.draws": sweep.draws,
        "sweep.seed": sweep.seed if sweep.draws else None,
    }


class SweepFolder(Folder):
    """The folder of a sweep, with the winner's work folder inside."""

    def __init__(self, path: PathLike) -> None:
        super().__init__(path, record="sweep.json", results="results.csv", plot="sweep.png")
        self.best = WorkFolder(self.path / "best")

    def check_fit_for(self, config: Config, dataset: Dataset) -> None:
        """Refuses a folder in which this sweep would overwrite files or continue another."""
        if not self._is_claimed(self.best.path):
            return
        stored, fingerprint = read_versioned(self.record, FORMAT_VERSION, _parse)
        if self._has_saved():
            self._check_settings(sweep_identity(stored), sweep_identity(config))
            self.check_data(fingerprint, dataset)

    def write_record(self, config: Config, members: Sequence[Member], dataset: Dataset) -> None:
        """Writes sweep.json."""
        stored = {
            "format_version": FORMAT_VERSION,
            **to_json(config),
            "sweep": dataclasses.asdict(config.sweep),
            "members": [member.values for member in members],
            "data_fingerprint": dataset.fingerprint(),
        }
        write_json(self.record, stored)

    def read_metrics(self) -> list[dict[str, Any]]:
        return json_objects(self.metrics, by_line=True)

    def has_results(self) -> bool:
        return bool(self.results.exists() and self.plot.exists())

    def write_results(self, table: pd.DataFrame, config: Config) -> None:
        """Writes the plot, then results.csv."""
        title = f"{config.data.label}: {len(table)} members"
        metrics = pd.DataFrame(self.read_metrics())
        scales = {
            name: ("log" if values.log else "linear") if isinstance(values, Range) else None
            for name, values in config.sweep.over.items()
        }
        plot_sweep(table, scales, metrics, self.plot, title=title)
        write_text(self.results, table.to_csv(index=False, lineterminator="\n"))


def _parse(stored: dict[str, Any]) -> tuple[Config, str]:
    over = {
        name: Range(**values) if isinstance(values, dict) else values
        for name, values in stored["sweep"]["over"].items()
    }
    sweep = SweepConfig(**stored["sweep"] | {"over": over})
    return dataclasses.replace(from_json(stored), sweep=sweep), stored["data_fingerprint"]
