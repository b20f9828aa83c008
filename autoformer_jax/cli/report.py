"""The table of results, on standard output."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

_BASELINES = {"repeat_last": "repeat-last", "seasonal_naive": "seasonal naive"}


def print_results(results: dict[str, Any]) -> None:
    """Prints the model's errors beside the naive forecasts', and says which is ahead."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("\nSplit")
    table.add_column("\nForecast")
    for units in ("Scaled", "Original units"):
        for metric in ("MSE", "MAE"):
            table.add_column(f"{units}\n{metric}", justify="right")
    for split in ("validation", "test"):
        scores = results[split]
        table.add_row(split, "Autoformer", *_cells(scores), style="bold")
        for name, label in _BASELINES.items():
            table.add_row("", label, *_cells(scores["baselines"][name]))

    # Wide enough for any row, so that a narrow terminal never cuts a figure short.
    console = Console(width=120, highlight=False, markup=False)
    console.print(table)
    console.print(
        f"\nThe weights of step {results['best_step']:,}, on all"
        f" {results['validation']['windows']:,} validation and {results['test']['windows']:,}"
        f" test windows. Season: {results['season']} steps."
    )
    console.print(_verdict(results["test"]))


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
