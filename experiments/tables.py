"""Writes the tables and the learning curves of docs/benchmarks.md from experiments/results.

python -m experiments.tables
"""

import argparse
import json
import re
from pathlib import Path

import pandas as pd

from autoformer_jax.analysis.figures import new_figure, save_figure
from experiments.benchmark import RESULTS
from experiments.studies import CONTEXTS, COSTS, DEEP

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
_STUDIES = "small"
_NAMES = {
    "config.data.name": "Data",
    "config.data.horizon": "Horizon",
    "config.model.name": "Model",
    "config.train.seed": "seed",
}
_MSE = "test.original_units.mse"


def read(suite: str) -> pd.DataFrame:
    """A row for each run, in the order of the seeds."""
    runs = [json.loads(path.read_text()) for path in sorted((RESULTS / suite).glob("*.json"))]
    frame = pd.json_normalize(runs).rename(columns=_NAMES).sort_values("seed", kind="stable")
    return frame.assign(Config=f"`{suite}`")


def results(*suites: str) -> pd.DataFrame:
    """Scaled errors, as papers give them."""
    groups = pd.concat(map(read, suites)).groupby(
        ["Config", "Data", "Horizon", "Model"], sort=False
    )
    columns = {
        "Test MSE by seed": ("test.mse", _each),
        "Mean MSE": ("test.mse", "mean"),
        "Mean MAE": ("test.mae", "mean"),
        "The line's MSE": ("test.baselines.line.mse", "mean"),
    }
    return groups.agg(**columns).reset_index()


def studies() -> pd.DataFrame:
    """Each model on each series, beside the baselines that need no steps."""
    runs = read(_STUDIES)
    table = runs.groupby(["Model", "Data"], sort=False)[_MSE].agg(_spread).unstack()
    for name in ("line", "seasonal_naive", "repeat_last"):
        errors = runs.groupby("Data")[f"test.baselines.{name}.original_units.mse"].mean()
        table.loc[name] = errors.map(_cell)
    return table[list(CONTEXTS)].reset_index()


def probes(data: str) -> pd.DataFrame:
    runs = read(_STUDIES).query("Data == @data").set_index("Model")
    figures = runs.filter(like="probe.").dropna(axis=1).rename(columns=lambda name: name[6:])
    return figures.groupby("Model").agg(_spread).reset_index()


def epochs() -> pd.DataFrame:
    """The best validation MSE so far, scaled."""
    runs, rows = read(_STUDIES), {}
    for model, count in (("autoformer", 10), ("transformer", 10), ("transformer", 20)):
        own = runs[runs["Model"] == model]
        best = pd.Series([min(curve[:count]) for curve in own["validation_by_epoch"]], own["Data"])
        rows[f"{model}, {count} epochs"] = best.groupby("Data").agg(_spread)
    return pd.DataFrame(rows).T[list(CONTEXTS)].rename_axis("Model").reset_index()


def costs() -> pd.DataFrame:
    steps = json.loads((RESULTS / COSTS).read_text())
    errors = read(_STUDIES).query("Data == 'sines'").groupby("Model")[_MSE].agg(_spread)
    return pd.DataFrame(
        [[m, errors[m], round(steps[m]["ms"]), round(steps[m]["MiB"])] for m in DEEP],
        columns=["Model", "Test MSE", "A step, ms", "Its working memory, MiB"],
    )


def filled(page: str) -> str:
    """Each ``<!-- FUNCTION ARGUMENT ... -->`` line, followed by that function's table."""
    makers = {make.__name__: make for make in (results, studies, probes, epochs, costs)}

    def table(found: re.Match[str]) -> str:
        name, *arguments = found[2].split()
        frame = makers[name](*arguments)
        rows = [list(frame.columns), ["---"] * frame.shape[1], *frame.map(_cell).to_numpy()]
        return found[1] + "".join(f"| {' | '.join(row)} |\n" for row in rows)

    return re.sub(r"(<!-- (.*?) -->\n)(?:\|.*\n)*", table, page)


def plot_curves(path: Path) -> None:
    figure, runs = new_figure(11, 3.2), read(_STUDIES)
    for axes, data in zip(figure.subplots(1, len(CONTEXTS)), CONTEXTS, strict=True):
        for i, (model, rows) in enumerate(runs[runs["Data"] == data].groupby("Model")):
            curves = rows["validation_by_epoch"].apply(pd.Series).T
            axes.semilogy(curves.index + 1, curves, color=f"C{i}", lw=1)[0].set_label(model)
        axes.set(title=data, xlabel="epoch")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    save_figure(figure, path, "Validation MSE on scaled values, with a line for each seed")


def _cell(value: object) -> str:
    return f"{value:.{1 if value >= 10 else 3}f}" if isinstance(value, float) else str(value)


def _each(values: pd.Series) -> str:
    return ", ".join(map(_cell, values))


def _spread(values: pd.Series) -> str:
    return f"{_cell(values.mean())} ({_cell(values.min())} to {_cell(values.max())})"


if __name__ == "__main__":
    argparse.ArgumentParser("python -m experiments.tables", description=__doc__).parse_args()
    PAGE.write_text(filled(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
    plot_curves(PAGE.with_name("curves.png"))
