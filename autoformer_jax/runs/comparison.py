"""A table for a paper: the test errors of any runs, as means and spreads over their seeds."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from etils import epath

from autoformer_jax.data.config import DataConfig
from autoformer_jax.errors import UserError, require_choice
from autoformer_jax.runs.folder import FORMAT_VERSION, WorkFolder
from autoformer_jax.runs.stored_config import identity, read_record
from autoformer_jax.storage.files import PathLike, as_path, entries, exists, reading, write_output
from autoformer_jax.tables.writing import Grid, latex, markdown, write_table

METRICS = ("mse", "mae", "pinball")
_FORMS = {".md": markdown, ".tex": latex}


class ScoredRun(NamedTuple):
    """What a table needs of a run.

    Attributes:
        settings: Those that tell it from other runs, by dotted name.
        data: The name of its data.
        test: Its test scores, as results.json holds them.
    """

    settings: dict[str, Any]
    data: str
    test: dict[str, Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    """Test errors by data set, horizon and model. Printing it gives the Markdown.

    Attributes:
        frame: A row for each ``data``, ``horizon`` and ``model``, with its count of ``seeds``. For
            each metric it has the ``_mean``, the sample deviation ``_std``, and whether that mean
            is the ``_best`` on its data and horizon.
    """

    frame: pd.DataFrame

    def markdown(self) -> str:
        """Returns a row for each data set and horizon, with the best of each metric in bold."""
        return markdown(self._grid())

    def latex(self) -> str:
        """Returns the same as a ``tabular``, which needs the package booktabs."""
        return latex(self._grid())

    def save(self, path: PathLike) -> None:
        """Writes a .md or a .tex file, or else `frame` as a .csv, .parquet or .xlsx file."""
        if form := _FORMS.get(as_path(path).suffix.lower()):
            write_output(as_path(path), form(self._grid()).encode())
        else:
            write_table(self.frame, path)

    def __repr__(self) -> str:
        return self.markdown().rstrip()

    def _grid(self) -> Grid:
        metrics = [name[:-5] for name in self.frame.columns if name.endswith("_mean")]
        columns = [(model, x) for model in self.frame["model"].unique() for x in metrics]
        names = [f"{model} {x.upper()}" if metrics[1:] else model for model, x in columns]
        rows: Grid = [[(name, False) for name in ("Data", "Horizon", *names)]]
        for (data, horizon), own in self.frame.groupby(["data", "horizon"], sort=False):
            by_model = own.set_index("model").to_dict("index")
            cells = [_cell(by_model.get(model), metric) for model, metric in columns]
            rows.append([(str(data), False), (str(horizon), False), *cells])
        return rows


def compare(
    *folders: PathLike | list[PathLike],
    metrics: Sequence[str] = ("mse", "mae"),
    baselines: Sequence[str] = (),
    original_units: bool = False,
) -> Comparison:
    """Gathers the test errors of finished runs. Those that differ in the seed alone are averaged.

    Args:
        *folders: Work folders, or folders that hold any. A sweep counts with its winning setting.
        metrics: Of mse, mae and pinball.
        baselines: Those to show beside the models, of line, seasonal_naive and repeat_last. Where
            runs differ in one, as the line does with the context, the best is shown.
        original_units: Give the errors in the data's own units, and not on scaled values.
    """
    metrics, baselines = ([x] if isinstance(x, str) else x for x in (metrics, baselines))
    for name in metrics or [""]:
        require_choice("A metric", name, METRICS[:2] if original_units else METRICS)
    for name in baselines:
        require_choice("A baseline", name, ("line", "seasonal_naive", "repeat_last"))
    listed = [x for one in folders for x in (one if isinstance(one, list | tuple) else [one])]
    runs = [run for folder in listed for run in read_runs(as_path(folder))]
    if not runs:
        raise UserError("Give one or more work folders.")
    return comparison_of(runs, metrics, baselines, original_units=original_units)


def comparison_of(
    runs: list[ScoredRun], metrics: Sequence[str], baselines: Sequence[str], *, original_units: bool
) -> Comparison:
    """Does what `compare` does, for runs that have been read."""
    # What tells apart two data sets of one name, and two models of one name on the same data.
    tasks = _labels(runs, lambda run: (run.data, run.settings["data.horizon"]), of_data=True)
    keys = [(task, run.settings["data.horizon"]) for task, run in zip(tasks, runs, strict=True)]
    place = {id(run): key for run, key in zip(runs, keys, strict=True)}
    models = _labels(runs, lambda run: (run.settings["model.name"], place[id(run)]), of_data=False)
    cells = collections.defaultdict[Any, dict[Any, Any]](dict)
    for run, key, model in zip(runs, keys, models, strict=True):
        cells[*key, model].setdefault(run.settings.get("train.seed"), run.test)
    # The line depends on a run's context, so each baseline is shown at its best.
    for name in baselines:
        pairs = [(key, run.test["baselines"][name]) for run, key in zip(runs, keys, strict=True)]
        for key, errors in sorted(pairs, key=lambda pair: pair[1]["mse"]):
            cells[*key, name].setdefault(None, errors)
    return Comparison(_summary(cells, metrics, original_units))


def _summary(cells: dict[Any, dict[Any, Any]], metrics: Sequence[str], units: bool) -> pd.DataFrame:
    rows = []
    for (data, horizon, model), by_seed in cells.items():
        tests = pd.DataFrame([x["original_units"] if units else x for x in by_seed.values()])
        row = {"data": data, "horizon": horizon, "model": model, "seeds": len(tests)}
        for name, errors in tests.reindex(columns=list(metrics)).items():
            row |= {f"{name}_mean": errors.mean(), f"{name}_std": errors.std(), f"{name}_best": 0}
        rows.append(row)
    frame = pd.DataFrame(rows)
    frame = frame.iloc[np.lexsort((frame["horizon"], frame["data"].factorize()[0]))]
    for name in metrics:
        least = frame.groupby(["data", "horizon"])[f"{name}_mean"].transform("min")
        frame[f"{name}_best"] = frame[f"{name}_mean"] == least
    return frame.reset_index(drop=True)


def _labels(runs: list[ScoredRun], group_of: Any, *, of_data: bool) -> list[str]:
    """Names each run's data or model, with the settings in which the runs of a group differ."""
    groups, shown = collections.defaultdict(list), collections.defaultdict[str, set[str]](set)
    for run in runs:
        groups[group_of(run)].append(run.settings)
    for (name, _), own in groups.items():
        differing = {k for x in own for k in x if any(y.get(k) != x[k] for y in own)}
        shown[name] |= {
            key
            for key in differing - {"train.seed"}
            if of_data == (key.startswith("data.") and key != "data.context")
        }

    def label(run: ScoredRun) -> str:
        name = group_of(run)[0]
        # A table's folder is named only if its rows differ, and their hash if nothing else does.
        keys = sorted(shown[name] - {"data.hash" if "data.hash" in shown[name] else "data.folder"})
        keys = keys or sorted(shown[name] & {"data.hash"})
        given = [f"{x.partition('.')[2]}={run.settings[x]}" for x in keys if x in run.settings]
        return f"{name} ({', '.join(given)})" if given else str(name)

    return [label(run) for run in runs]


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
        with reading(own.results):
            runs.append(ScoredRun(settings, DataConfig(**record["data"]).label, results["test"]))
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


def _cell(row: Any, metric: str) -> tuple[str, bool]:
    """Gives three decimals, or four figures for a mean above 1."""
    if row is None or np.isnan(mean := row[f"{metric}_mean"]):
        return "", False
    size = int(np.floor(np.log10(mean))) if mean > 0 else 0
    decimals = max(3 - size, 0) if size >= 0 else max(3, 1 - size)
    spread = "" if row["seeds"] == 1 else f" ± {row[f'{metric}_std']:.{decimals}f}"
    return f"{mean:.{decimals}f}{spread}", bool(row[f"{metric}_best"])
