"""Writes the tables and the learning curves of the docs from experiments/results.

python -m experiments.tables
"""

import argparse
import json
import re
from pathlib import Path

import pandas as pd

from autoformer_jax.analysis.figures import new_figure, save_figure
from experiments.benchmark import RESULTS
from experiments.recipe_tables import ablations, horizons, seeds
from experiments.stored import cell, each, read, spread
from experiments.studies import CONTEXTS, COSTS, DEEP

PAGES = [Path(__file__).parents[1] / "docs" / name for name in ("benchmarks.md", "recipe.md")]
_STUDIES = "small"
_MSE = "test.original_units.mse"


def results(*suites: str) -> pd.DataFrame:
    """Scaled errors, as papers give them."""
    groups = pd.concat(map(read, suites)).groupby(
        ["Config", "Data", "Horizon", "Model"], sort=False
    )
    columns = {
        "Test MSE by seed": ("test.mse", each),
        "Mean MSE": ("test.mse", "mean"),
        "Mean MAE": ("test.mae", "mean"),
        "The line's MSE": ("test.baselines.line.mse", "mean"),
    }
    return groups.agg(**columns).reset_index()


def studies() -> pd.DataFrame:
    """Each model on each series, beside the baselines that need no steps."""
    runs = read(_STUDIES)
    table = runs.groupby(["Model", "Data"], sort=False)[_MSE].agg(spread).unstack()
    for name in ("line", "seasonal_naive", "repeat_last"):
        errors = runs.groupby("Data")[f"test.baselines.{name}.original_units.mse"].mean()
        table.loc[name] = errors.map(cell)
    return table[list(CONTEXTS)].reset_index()


def probes(data: str) -> pd.DataFrame:
    runs = read(_STUDIES).query("Data == @data").set_index("Model")
    figures = runs.filter(like="probe.").dropna(axis=1).rename(columns=lambda name: name[6:])
    return figures.groupby("Model").agg(spread).reset_index()


def epochs() -> pd.DataFrame:
    """The best validation MSE so far, scaled."""
    runs, rows = read(_STUDIES), {}
    for model, count in (("autoformer", 10), ("transformer", 10), ("transformer", 20)):
        own = runs[runs["Model"] == model]
        best = pd.Series([min(curve[:count]) for curve in own["validation_by_epoch"]], own["Data"])
        rows[f"{model}, {count} epochs"] = best.groupby("Data").agg(spread)
    return pd.DataFrame(rows).T[list(CONTEXTS)].rename_axis("Model").reset_index()


def costs() -> pd.DataFrame:
    steps = json.loads((RESULTS / COSTS).read_text())
    errors = read(_STUDIES).query("Data == 'sines'").groupby("Model")[_MSE].agg(spread)
    return pd.DataFrame(
        [[m, errors[m], round(steps[m]["ms"]), round(steps[m]["MiB"])] for m in DEEP],
        columns=["Model", "Test MSE", "A step, ms", "Its working memory, MiB"],
    )


def filled(page: str) -> str:
    """Each ``<!-- FUNCTION ARGUMENT ... -->`` line, followed by that function's table."""
    every = results, studies, probes, epochs, costs, horizons, seeds, ablations
    makers = {make.__name__: make for make in every}

    def table(found: re.Match[str]) -> str:
        name, *arguments = found[2].split()
        frame = makers[name](*arguments)
        rows = [list(frame.columns), ["---"] * frame.shape[1], *frame.map(cell).to_numpy()]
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


if __name__ == "__main__":
    argparse.ArgumentParser("python -m experiments.tables", description=__doc__).parse_args()
    for page in PAGES:
        page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")
    plot_curves(PAGES[0].with_name("curves.png"))
