"""Writes the docs' tables from experiments/results, which has one CSV file for each study.

python -m experiments.tables [FOLDER ...]

Each folder holds a study's work folders, and replaces the file of its name. A file has a row for
each run, with its settings and its test scores. Each cell is JSON, and an empty one is absent.
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from autoformer_jax.cli import table
from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.runs.comparison import comparison_of
from autoformer_jax.runs.scored_runs import ScoredRun, read_runs
from autoformer_jax.storage.files import as_path

RESULTS = Path(__file__).parent / "results"


def record(folder: Path) -> None:
    """Writes the file of the study in a folder."""
    rows = []
    for run in read_runs(as_path(folder)):
        test = {name: x for name, x in run.test.items() if name != "by_target"}
        scores: Any = pd.json_normalize({"test": test}).to_dict("records")[0]
        cells = {"data": run.data, "weights": run.weights, **scores, **run.settings}
        rows.append({name: json.dumps(x) for name, x in cells.items()})
    pd.DataFrame(rows).to_csv(RESULTS / f"{folder.name}.csv", index=False, lineterminator="\n")


def runs_of(study: str) -> list[ScoredRun]:
    """Undoes `record`."""
    runs = []
    rows = pd.read_csv(RESULTS / f"{study}.csv", dtype=str, keep_default_na=False)
    for row in rows.to_dict("records"):
        settings = {str(name): json.loads(cell) for name, cell in row.items() if cell}
        data, test = settings.pop("data"), dict[str, Any]()
        for name in [name for name in settings if name.startswith("test.")]:
            _, *parents, last = name.split(".")
            branch = test
            for parent in parents:
                branch = branch.setdefault(parent, {})
            branch[last] = settings.pop(name)
        weights = settings.pop("weights", None)
        runs.append(ScoredRun(settings, data, test, weights))
    return runs


def filled(page: str) -> str:
    """Follows each ``<!-- table ARGUMENTS -->`` line with what `autoformer table` would print."""

    def printed(found: re.Match[str]) -> str:
        asked = parse_flags(table.Arguments, found[2].split(), "autoformer table")
        runs = [run for study in asked.folders for run in runs_of(study)]
        units = asked.original_units
        comparison = comparison_of(runs, asked.metrics, asked.baselines, original_units=units)
        return found[1] + comparison.markdown()

    return re.sub(r"(<!-- table (.*?) -->\n)(?:\|.*\n)*", printed, page)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m experiments.tables", description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    for folder in parser.parse_args().folders:
        record(folder)
    for path in (RESULTS.parents[1] / "docs").glob("*.md"):
        path.write_text(filled(path.read_text(encoding="utf-8")), encoding="utf-8")
