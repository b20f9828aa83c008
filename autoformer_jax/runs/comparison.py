"""A table for a paper: any runs' test errors over their seeds, and which differences are real."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from autoformer_jax.errors import UserError, require_choice, require_number
from autoformer_jax.evaluation.metrics import MODEL
from autoformer_jax.evaluation.significance import Trials, paired_test
from autoformer_jax.runs.scored_runs import ScoredRun, labels, read_runs
from autoformer_jax.storage.files import PathLike, as_path, write_output
from autoformer_jax.tables.writing import Grid, latex, markdown, write_table
from autoformer_jax.training.scores import ORIGINAL

_log = logging.getLogger(__name__)

# Each with its heading.
METRICS = {"mse": "MSE", "mae": "MAE", "mase": "MASE", "quantile_loss": "QL", "pinball": "pinball"}
LEVEL = 0.05
_FORMS = {".md": markdown, ".tex": latex}


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    """The result of `compare`: test errors by data set, horizon and model.

    Print it to get a Markdown table.

    Attributes:
        frame: A row for each ``data``, ``horizon`` and ``model``, with the numbers of ``seeds`` and
            ``weights``. Each metric has four columns, such as ``mse_mean``, ``mse_std``, ``mse_p``
            and ``mse_best``. ``_std`` is the sample standard deviation. ``_p`` is the p-value of a
            paired test against the model with the lowest mean, which itself gets the largest of
            those p-values. ``_best`` is true if a model has the lowest mean and passes every test.
        means: The same columns for the mean over the horizons, for each data set that has several.
        level: The significance level of the tests.
    """

    frame: pd.DataFrame
    means: pd.DataFrame
    level: float

    def markdown(self) -> str:
        """Returns a Markdown table by data set and horizon, with the best errors in bold."""
        return markdown(self._grid())

    def latex(self) -> str:
        """Returns the table as a LaTeX ``tabular``, which needs the package booktabs."""
        return latex(self._grid())

    def save(self, path: PathLike) -> None:
        """Saves the table as a .md or .tex file, or `frame` as a .csv, .parquet or .xlsx file."""
        if form := _FORMS.get(as_path(path).suffix.lower()):
            write_output(as_path(path), form(self._grid()).encode())
        else:
            write_table(self.frame, path)

    def __repr__(self) -> str:
        if self.frame["model"].nunique() < 2:
            return self.markdown().rstrip()
        note = f"Bold: lower than every other by a paired test, at the level {self.level:g}."
        if any((self.frame[f"{x}_p"].isna() & self._lowest(x)).any() for x in self._metrics):
            note += (
                " Not all could be tested. That takes two seeds of each trained model, test windows"
                " that start over three horizons, and each run's errors.parquet."
            )
        return f"{self.markdown()}\n{note}"

    @property
    def _metrics(self) -> list[str]:
        return [name.removesuffix("_mean") for name in self.frame.columns if name.endswith("_mean")]

    def _lowest(self, metric: str) -> pd.Series:
        """Marks the rows that have a rival, and no rival with a lower mean."""
        rivals = self.frame.groupby(["data", "horizon"])[f"{metric}_mean"]
        is_lowest = self.frame[f"{metric}_mean"] == rivals.transform("min")
        return is_lowest & (rivals.transform("count") > 1)

    def _grid(self) -> Grid:
        frame, metrics = self.frame, self._metrics
        columns = list(itertools.product(frame["model"].unique(), metrics))
        names = [f"{model} {METRICS[x]}" if metrics[1:] else model for model, x in columns]
        rows: Grid = [[(name, False) for name in ("Data", "Horizon", *names)]]
        for data, part in itertools.product(frame["data"].unique(), (frame, self.means)):
            for horizon, own in part[part["data"] == data].groupby("horizon"):
                by_model = own.set_index("model").to_dict("index")
                cells = [_cell(by_model.get(model), metric) for model, metric in columns]
                rows.append([(str(data), False), (str(horizon), False), *cells])

        def counts(marked: dict[str, pd.Series]) -> list[str]:
            return [str(marked[x][frame["model"] == model].sum()) for model, x in columns]

        totals = {}
        if rows[2:] and frame["model"].nunique() > 1:
            totals["Lowest"] = counts({x: self._lowest(x) for x in metrics})
            if frame[[f"{x}_p" for x in metrics]].notna().any(axis=None):
                totals["Wins"] = counts({x: frame[f"{x}_best"] for x in metrics})
        if frame["weights"].notna().any():
            spans = frame.groupby("model")["weights"].agg(_span)
            totals["Weights"] = [spans[model] if x == metrics[0] else "" for model, x in columns]
        return rows + [[(x, False) for x in (name, "", *own)] for name, own in totals.items()]


def compare(
    *folders: PathLike | list[PathLike],
    metrics: Sequence[str] = ("mse", "mae"),
    baselines: Sequence[str] = (),
    original_units: bool = False,
    level: float = LEVEL,
) -> Comparison:
    """Compares the test errors of finished runs, averaging those that differ only in the seed.

    A model is marked as the best only if a paired test finds its error lower than that of every
    other model. The test accounts for overlapping windows and for the variation between seeds, so
    it needs at least two seeds of each trained model.

    Args:
        *folders: Work folders, or folders that contain work folders. A sweep is represented by its
            best setting.
        metrics: The metrics to show, out of ``mse``, ``mae``, ``mase``, ``quantile_loss`` and
            ``pinball``.
        baselines: The baselines to show beside the models, out of ``line`` (the least-squares
            linear model), ``seasonal_naive`` and ``repeat_last``. If a baseline's error differs
            between runs, for example because their contexts differ, the best is shown.
        original_units: Whether to give the errors in the data's units, and not on scaled values.
        level: The significance level of the tests.

    Returns:
        The table of errors.
    """
    metrics, baselines = ([x] if isinstance(x, str) else x for x in (metrics, baselines))
    for name in metrics or [""]:
        require_choice("A metric", name, list(METRICS)[: -1 if original_units else None])
    for name in baselines:
        require_choice("A baseline", name, ("line", "seasonal_naive", "repeat_last"))
    require_number("level", level, below=1)
    listed = [x for one in folders for x in (one if isinstance(one, list | tuple) else [one])]
    runs = [run for folder in listed for run in read_runs(as_path(folder))]
    if not runs:
        raise UserError("Give one or more work folders.")
    if all(run.targets for run in runs):
        runs = [x._replace(settings=x.settings | {"data.hash": str(x.targets)[:8]}) for x in runs]
    table = comparison_of(runs, metrics, baselines, original_units=original_units, level=level)
    if lacking := [name for name in metrics if table.frame[f"{name}_mean"].isna().all()]:
        _log.warning(
            f"No run has {lacking[0]}. The MASE needs a table or a benchmark, and pinball a model"
            " with quantiles. Runs of an earlier release lack the MASE and the quantile loss."
        )
    return table


class _Entry(NamedTuple):
    """One model on one data set: its count of weights, and its errors by metric."""

    weights: int | None
    trials: dict[str, Trials]


def comparison_of(
    runs: list[ScoredRun],
    metrics: Sequence[str],
    baselines: Sequence[str],
    *,
    original_units: bool,
    level: float = LEVEL,
) -> Comparison:
    """Does what `compare` does, for runs that have been read."""

    def entry(seeds: Sequence[ScoredRun], method: str) -> _Entry:
        trials = {
            x: Trials.of_seeds([_trials(run, method, x, original_units) for run in seeds])
            for x in metrics
        }
        return _Entry(seeds[0].weights if method == MODEL else None, trials)

    # What tells apart two data sets of one name, and two models of one name on the same data.
    tasks = labels(runs, lambda run: (run.data, run.settings["data.horizon"]), of_data=True)
    keys = [(task, run.settings["data.horizon"]) for task, run in zip(tasks, runs, strict=True)]
    place = {id(run): key for run, key in zip(runs, keys, strict=True)}
    models = labels(runs, lambda run: (run.settings["model.name"], place[id(run)]), of_data=False)
    by_seed = collections.defaultdict[Any, dict[Any, ScoredRun]](dict)
    for run, key, model in zip(runs, keys, models, strict=True):
        by_seed[key, model].setdefault(run.settings.get("train.seed"), run)
    cells: dict[Any, dict[str, _Entry]] = {
        key: {} for key in sorted(keys, key=lambda key: (tasks.index(key[0]), key[1]))
    }
    for (key, model), seeds in by_seed.items():
        cells[key][model] = entry(list(seeds.values()), MODEL)
    # The line depends on a run's context, so each baseline is shown at its best.
    for name, (key, entries) in itertools.product(baselines, cells.items()):
        own = [run for run in runs if place[id(run)] == key]
        best = min(own, key=lambda run: run.test["baselines"][name]["mse"])
        if all(run.settings["model.name"] != name for run in own):
            entries[name] = entry([best], name)
    frame = _frame(cells, level)
    return Comparison(
        frame, _frame(_over_horizons(cells), level).reindex(columns=frame.columns), level
    )


def _trials(run: ScoredRun, method: str, metric: str, original_units: bool) -> Trials:
    scores = run.test if method == MODEL else run.test["baselines"][method]
    if is_original := original_units and metric != "mase":
        scores = scores["original_units"]
    seed = run.settings.get("train.seed") if method == MODEL else None
    means = pd.Series([scores.get(metric)], [seed or 0], float)
    return Trials(means, seed is not None, run.by_window(method, ORIGINAL * is_original + metric))


def _over_horizons(cells: dict[Any, dict[str, _Entry]]) -> dict[Any, dict[str, _Entry]]:
    """Averages each model that has all horizons of its data set."""
    means: dict[Any, dict[str, _Entry]] = collections.defaultdict(dict)
    for data, keys in itertools.groupby(cells, lambda key: key[0]):
        first, *others = (cells[key] for key in keys)
        for model in (x for x in first if others and all(x in own for own in others)):
            each = [own[model].trials for own in (first, *others)]
            trials = {x: Trials.of_horizons([own[x] for own in each]) for x in each[0]}
            means[data, "Mean"][model] = _Entry(None, trials)
    return means


def _frame(cells: dict[Any, dict[str, _Entry]], level: float) -> pd.DataFrame:
    rows = []
    for (data, horizon), entries in cells.items():
        metrics = next(iter(entries.values())).trials
        figures = [
            _figures({model: own.trials[x] for model, own in entries.items()}, level).add_prefix(
                f"{x}_"
            )
            for x in metrics
        ]
        sizes = {
            "seeds": [max(len(x.means) for x in own.trials.values()) for own in entries.values()],
            "weights": pd.array([own.weights for own in entries.values()], "Int64"),
        }
        keys = {"data": data, "horizon": horizon, "model": list(entries)}
        rows.append(pd.concat([pd.DataFrame(keys | sizes, list(entries)), *figures], axis=1))
    return pd.concat(rows or [pd.DataFrame()], ignore_index=True)


def _figures(trials: dict[str, Trials], level: float) -> pd.DataFrame:
    """Tests the lowest mean against each rival. It must beat all, so the level needs no change."""
    rows = {model: {"mean": x.means.mean(), "std": x.means.std()} for model, x in trials.items()}
    frame = pd.DataFrame.from_dict(rows, "index").assign(p=np.nan, best=False)
    if frame["mean"].count() > 1:
        lowest, *rivals = frame["mean"].dropna().sort_values().index
        found = [paired_test(trials[lowest], trials[model]) for model in rivals]
        frame.loc[[lowest, *rivals], "p"] = [np.max(found), *found]
        frame.loc[lowest, "best"] = bool(np.max(found) <= level)
    return frame


def _span(weights: pd.Series) -> str:
    """Gives a model's count of weights, or their range over the horizons and data sets."""
    known = weights.dropna()
    ends = dict.fromkeys([known.min(), known.max()] if len(known) else [])
    return " to ".join(f"{count:,}" for count in ends)


def _cell(row: Any, metric: str) -> tuple[str, bool]:
    """Gives three decimals, or four figures for a mean above 1."""
    if row is None or np.isnan(mean := row[f"{metric}_mean"]):
        return "", False
    size = int(np.floor(np.log10(mean))) if mean > 0 else 0
    decimals = max(3 - size, 0) if size >= 0 else max(3, 1 - size)
    spread = "" if row["seeds"] == 1 else f" ± {row[f'{metric}_std']:.{decimals}f}"
    return f"{mean:.{decimals}f}{spread}", bool(row[f"{metric}_best"])
