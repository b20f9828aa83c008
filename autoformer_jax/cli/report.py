"""The tables of results, on standard output."""

from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

from autoformer_jax.models import ZeroShotConfig

_BASELINES = {"repeat_last": "repeat-last", "seasonal_naive": "seasonal naive"}
_MOST_ROWS = 20


def print_ranking(members: pd.DataFrame, file: str) -> None:
    """Prints the top of a sweep's table."""
    shown = members.drop(columns="note", errors="ignore").head(_MOST_ROWS).astype(object)
    for name in shown.filter(like="validation_"):
        shown[name] = [None if pd.isna(score) else f"{score:.4f}" for score in shown[name]]
    swept = [name for name in shown.columns if "." in name]
    shown[swept] = shown[swept].where(shown[swept].notna(), "None")
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in shown.columns:
        table.add_column(name, justify="right")
    for row in shown.itertuples(index=False):
        table.add_row(*("-" if pd.isna(cell) else str(cell) for cell in row))
    console = _console()
    console.print(table)
    if len(members) > len(shown):
        console.print(f"{file} has {len(members) - len(shown):,} more.")


def print_results(results: dict[str, Any]) -> None:
    """Prints the model's errors beside the naive forecasts', and says which is ahead."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("\nSplit")
    table.add_column("\nForecast")
    for units in ("Scaled", "Original units"):
        for metric in ("MSE", "MAE"):
            table.add_column(f"{units}\n{metric}", justify="right")
    parts = {split: results[split] for split in ("validation", "test")}
    parts |= {f"test on {name}": x for name, x in results["test"].get("by_corpus", {}).items()}
    for split, scores in parts.items():
        if scores["mse"] is None:
            continue
        table.add_row(split, results["model"], *_cells(scores), style="bold")
        for name, label in (_BASELINES | {"line": "least-squares line"}).items():
            if name != results["model"]:
                table.add_row("", label, *_cells(scores["baselines"][name]))

    console = _console()
    weights = f"weights of step {results['best_step']:,}" if results["steps"] else "solved weights"
    if results["model"] == ZeroShotConfig.name:
        weights = "pretrained weights"
    if "candidates" in results:
        console.print(_candidates(results), "")
    console.print(table)
    if "candidates" in results:
        weights = "chosen blend"
    console.print(
        f"\nThe {weights}, on"
        f" {results['validation']['windows']:,} validation and {results['test']['windows']:,}"
        f" test windows. Season: {str(results['season']).strip('[]')} steps."
    )
    test = results["test"]
    if results["model"] != "line" and test["baselines"]["line"]["mse"] <= test["mse"]:
        console.print("The least-squares line (--model.name=line) has the lower test MSE.")
    console.print(_verdict(test))


def _candidates(results: dict[str, Any]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("Candidate")
    for name in ("Steps", "Validation quantile loss", "Share in the blend"):
        table.add_column(name, justify="right")
    for name, own in results["candidates"].items():
        table.add_row(name, f"{own['steps']:,}", f"{own['loss']:.4f}", f"{own['share']:.0%}")
    table.add_row("blend", "", f"{results['loss']:.4f}", "", style="bold")
    return table


def _console() -> Console:
    # Wide enough for any row, so that a narrow terminal never cuts a figure short.
    return Console(width=1000, highlight=False, markup=False)


def _cells(scores: dict[str, Any]) -> list[str]:
    original = scores["original_units"]
    scaled = [f"{scores[metric]:.4f}" for metric in ("mse", "mae")]
    return scaled + [f"{original[metric]:.5g}" for metric in ("mse", "mae")]


def _verdict(test: dict[str, Any]) -> str:
    # A lead within 5% is less than one seed differs from another.
    level = [
        label
        for name, label in _BASELINES.items()
        if not test["mse"] < 0.95 * test["baselines"][name]["mse"]
    ]
    if not level:
        return "The model beats both naive forecasts on the test MSE."
    verb = "does" if len(level) == 1 else "do"
    return (
        f"On the test MSE, {' and '.join(level)} {verb} as well as the model (within 5%) or better."
    )
