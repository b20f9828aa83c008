"""Plots a dated forecast, and the errors of a backtest."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import pandas as pd
from etils import epath

from autoformer_jax.analysis.figures import new_figure, save_figure, time_axis

MOST_PANELS = 8


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Outlook:
    """The history and the forecast of one target of one series.

    Attributes:
        label: The label of the y axis.
        history: The observed values, indexed by time.
        forecast: The target's forecast columns, indexed by time.
    """

    label: str
    history: pd.Series
    forecast: pd.DataFrame


def plot_outlooks(outlooks: Sequence[Outlook], path: epath.PathLike | None, *, title: str) -> Any:
    """Returns a figure with a row of panels for each outlook, and saves it at any ``path``.

    A row shows the history and the forecast with its intervals. If the forecast has trend and
    seasonal parts, they are drawn beside it.
    """
    parts = ["trend", "seasonal"] if "trend" in outlooks[0].forecast else []
    figure = new_figure(9 + 3.5 * len(parts), 1.2 + 2.4 * len(outlooks))
    widths = [2.6] + [1] * len(parts)
    grid = figure.subplots(len(outlooks), len(widths), squeeze=False, width_ratios=widths)
    for (axes, *beside), outlook in zip(grid, outlooks, strict=True):
        _draw_outlook(axes, outlook, "history")
        forecast, marker = outlook.forecast, "." if len(outlook.forecast) == 1 else None
        for other, part in zip(beside, parts, strict=True):
            other.plot(time_axis(other, forecast.index), forecast[part], color="C0", marker=marker)
            other.set_ylabel(f"{part} part")
    handles = grid[0, 0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=6, frameon=False)
    return save_figure(figure, path, title)


def _draw_outlook(axes: Any, outlook: Outlook, observed: str) -> None:
    history, forecast = outlook.history, outlook.forecast
    times, marker = time_axis(axes, forecast.index), "." if len(forecast) == 1 else None
    axes.plot(time_axis(axes, history.index), history, color="0.4", lw=1, label=observed)
    axes.plot(times, forecast["forecast"], color="C1", marker=marker, label="forecast")
    levels = [name[3:] for name in forecast.columns if name.startswith("lo_")]
    for i, level in enumerate(levels):
        band = times, forecast[f"lo_{level}"], forecast[f"hi_{level}"]
        axes.fill_between(*band, color="C1", alpha=0.3 / (i + 1), label=f"{level}% interval")
    axes.set_ylabel(outlook.label, parse_math=False)


def plot_backtest(
    outlooks: Sequence[Outlook], by_step: pd.DataFrame, path: epath.PathLike | None, *, title: str
) -> Any:
    """Returns a figure of forecasts beside what happened, and saves it at any ``path``.

    Below those, each of the first `MOST_PANELS` targets has each method's MAE and each interval's
    coverage against the number of steps ahead.
    """
    targets = list(by_step.groupby("target", sort=False))[:MOST_PANELS]
    bands = [name for name in by_step.columns if name.startswith("coverage_")]
    figure = new_figure(11.5, 1.3 + 2.5 * (len(outlooks) + len(targets)))
    grid = figure.add_gridspec(len(outlooks) + len(targets), 2 if bands else 1)
    for row, outlook in enumerate(outlooks):
        _draw_outlook(figure.add_subplot(grid[row, :]), outlook, "actual")
    for row, (target, rows) in enumerate(targets, start=len(outlooks)):
        errors, methods = figure.add_subplot(grid[row, 0]), list(rows.groupby("method", sort=False))
        for (method, scores), color in zip(methods, ("C1", "C4", "C0", "C2"), strict=False):
            label = "forecast" if method == "model" else method
            errors.plot(scores["step"], scores["mae"], marker=".", ms=3, color=color, label=label)
        errors.set_ylabel(f"MAE of {target}", parse_math=False)
        errors.set(xlabel="step", ylim=(0, None))
        if bands:
            axes, scores = figure.add_subplot(grid[row, 1]), methods[0][1]
            for band in bands:
                axes.plot(scores["step"], 100 * scores[band], marker=".", ms=3, color="C1")
                axes.axhline(float(band.removeprefix("coverage_")), color="k", ls="--", lw=0.8)
            axes.set(xlabel="step", ylabel="coverage, % (dashed: nominal)", ylim=(0, 102))
    handles = {
        x.get_label(): x for axes in figure.axes for x in axes.get_legend_handles_labels()[0]
    }
    figure.legend(
        handles=list(handles.values()), loc="outside lower center", ncols=7, frameon=False
    )
    return save_figure(figure, path, title)
