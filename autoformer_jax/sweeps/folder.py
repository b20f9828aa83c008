"""The files of a sweep's folder. docs/formats.md describes them."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from autoformer_jax.analysis.plots import plot_sweep
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.errors import UserError
from autoformer_jax.messages import Metrics
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.folder import Folder, WorkFolder
from autoformer_jax.runs.probes import Probes, require_unchanged
from autoformer_jax.runs.stored_config import Stored, identity, read_record, settings, to_json
from autoformer_jax.runs.stored_values import stored_value
from autoformer_jax.runs.sweep_config import Range
from autoformer_jax.storage.files import (
    PathLike,
    entries,
    exists,
    json_objects,
    reading,
)
from autoformer_jax.sweeps.members import Member
from autoformer_jax.tables.writing import write_table

FORMAT_VERSION = 4


def sweep_to_json(config: Config) -> dict[str, Any]:
    """Returns a sweep's settings as sweep.json holds them."""
    over = {name: vars(x) if isinstance(x, Range) else x for name, x in config.sweep.over.items()}
    return to_json(config) | {"sweep": stored_value(vars(config.sweep) | {"over": over})}


def sweep_identity(stored: Stored) -> dict[str, Any]:
    """Returns the settings that make a sweep the sweep that it is, from `sweep_to_json`'s.

    ``max_steps`` is one: members that have ended are not kept, so it cannot be raised later.
    """
    sweep = stored["sweep"]
    shared = identity(stored) | {"train.max_steps": stored["train"]["max_steps"]}
    axes = (
        f"{name}={Range(**x) if isinstance(x, dict) else ','.join(map(str, x))}"
        for name, x in sweep["over"].items()
    )
    return {name: value for name, value in shared.items() if name not in sweep["over"]} | {
        "sweep.over": " ".join(axes),
        "sweep.draws": sweep["draws"],
        "sweep.seed": sweep["seed"] if sweep["draws"] else None,
        **{f"sweep.{name}": sweep[name] for name in ("repeats", "keep", "prune", "points")},
    }


class SweepFolder(Folder):
    """The folder of a sweep, with the winner's work folder inside."""

    def __init__(self, path: PathLike) -> None:
        super().__init__(path, record="sweep.json", results="results.csv", plot="sweep.png")
        self.best = WorkFolder(self.path / "best")

    def member(self, number: int) -> WorkFolder:
        """Returns the work folder of a member that is kept."""
        return WorkFolder(self.path / "members" / str(number))

    def begun_settings(self) -> int:
        """Counts the settings that it was begun with, or 0 if it has saved nothing."""
        record = self.begun_record()
        return len(record["members"]) // int(record["sweep"]["repeats"]) if record else 0

    def earlier_repeats(self, repeats: int) -> list[int]:
        """Returns the counts of seeds below this one that it has had, in their order."""
        record = self.begun_record()
        had = [*record.get("earlier_repeats", ()), record["sweep"]["repeats"]] if record else []
        return [count for count in had if count < repeats]

    def clear_best_for(self, winner: Member) -> None:
        """Sets aside the folder of a winner that more seeds have overturned."""
        record, values = self.best.begun_record(), stored_value(winner.values)
        if record and any(settings(record)[name] != x for name, x in values.items()):
            former = self.path / "former_best"
            former.mkdir(exist_ok=True)
            self.best.path.rename(former / str(len(entries(former))))

    def read_record(self) -> dict[str, Any]:
        """Reads sweep.json."""
        return read_record(self.record, FORMAT_VERSION, "sweep", "data_fingerprint")

    def check_fit_for(self, config: Config, dataset: Dataset, probes: Sequence[Probes]) -> None:
        """Refuses a folder in which this sweep would overwrite files or continue another."""
        record = (
            self.read_record()
            if self._is_claimed(self.best.path, self.path / "summary.csv")
            else None
        )
        if not (record and self._has_saved()):
            return
        with reading(self.record):
            there = sweep_identity(record)
        if there["sweep.repeats"] < config.sweep.repeats:
            if config.sweep.prune:
                raise UserError(
                    f"{self.path} has pruned its settings on fewer seeds, and cannot take more."
                    " Sweep the winning setting by itself, in another --workdir."
                )
            there["sweep.repeats"] = config.sweep.repeats
        self._check_settings(record, there, sweep_identity(sweep_to_json(config)))
        self.check_data(record, dataset)
        for then, now in zip(record["probes"], probes, strict=False):
            require_unchanged(then, now, self.path)

    def write_record(
        self, config: Config, members: Sequence[Member], dataset: Dataset, probes: Sequence[Probes]
    ) -> None:
        """Writes sweep.json. ``probes`` has those of each group."""
        stored = {
            **sweep_to_json(config),
            "members": stored_value([member.values for member in members]),
            "earlier_repeats": self.earlier_repeats(config.sweep.repeats),
            "data_fingerprint": dataset.fingerprint(),
            "probes": probes,
        }
        self.write(stored, FORMAT_VERSION)

    def read_metrics(self) -> list[Metrics]:
        """Reads metrics.jsonl."""
        return json_objects(self.metrics, by_line=True)

    def has_results(self) -> bool:
        """Says whether results.csv and its plot are written."""
        return exists(self.results) and exists(self.plot)

    def write_results(self, table: pd.DataFrame, summary: pd.DataFrame, config: Config) -> None:
        """Writes the plot and summary.csv, and then results.csv."""
        title = f"{config.data.label}: {len(table)} members"
        metrics = pd.DataFrame(self.read_metrics())
        ranges = {name: x for name, x in config.sweep.over.items() if isinstance(x, Range)}
        scales = {name: None for name in table.columns if "." in name} | {
            name: "log" if x.log else "linear" for name, x in ranges.items()
        }
        plot_sweep(table, scales, metrics, self.plot, title=title)
        write_table(summary, self.path / "summary.csv")
        write_table(table, self.results)
