"""Plots a dated forecast, and the errors of a backtest."""

import dataclasses
from collections.abc import Sequence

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


def plot_outlooks(outlooks: Sequence[Outlook], path: epath.PathLike, *, title: str) -> None:
    """Draws a row of panels for each outlook, and saves the figure at ``path``.

    A row shows the history and the forecast with its intervals. If the forecast has trend and
    seasonal parts, they are drawn beside it.
    """
    parts = ["trend", "seasonal"] if "trend" in outlooks[0].forecast else []
    figure = new_figure(9 + 3.5 * len(parts), 1.2 + 2.4 * len(outlooks))
    widths = [2.6] + [1] * len(parts)
    grid = figure.subplots(len(outlooks), len(widths), squeeze=False, width_ratios=widths)
    for (axes, *beside), outlook in zip(grid, outlooks, strict=True):
        history, forecast = outlook.history, outlook.forecast
        times, marker = time_axis(axes, forecast.index), "." if len(forecast) == 1 else None
        axes.plot(time_axis(axes, history.index), history, color="0.4", lw=1, label="history")
        axes.plot(times, forecast["forecast"], color="C1", marker=marker, label="forecast")
        levels = [name[3:] for name in forecast.columns if name.startswith("lo_")]
        for i, level in enumerate(levels):
            band = times, forecast[f"lo_{level}"], forecast[f"hi_{level}"]
            axes.fill_between(*band, color="C1", alpha=0.3 / (i + 1), label=f"{level}% interval")
        axes.set_ylabel(outlook.label, parse_math=False)
        for other, part in zip(beside, parts, strict=True):
            other.plot(time_axis(other, forecast.index), forecast[part], color="C0", marker=marker)
            other.set_ylabel(f"{part} part")
    handles = grid[0, 0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=6, frameon=False)
    save_figure(figure, path, title)


def plot_errors_by_step(by_step: pd.DataFrame, path: epath.PathLike, *, title: str) -> None:
    """Draws each method's MAE and each interval's coverage against the number of steps ahead.

    Each of the first `MOST_PANELS` targets gets a row of panels.
    """
    targets = list(by_step.groupby("target", sort=False))[:MOST_PANELS]
    bands = [name for name in by_step.columns if name.startswith("coverage_")]
    figure = new_figure(11.5 if bands else 6.5, 1.3 + 2.6 * len(targets))
    grid = figure.subplots(len(targets), 2 if bands else 1, squeeze=False, sharex=True)
    for panels, (target, rows) in zip(grid, targets, strict=True):
        errors, methods = panels[0], list(rows.groupby("method", sort=False))
        for (method, scores), color in zip(methods, ("C1", "0.6", "C0", "C2"), strict=False):
            errors.plot(scores["step"], scores["mae"], marker=".", ms=3, color=color, label=method)
        errors.set_ylabel(f"MAE of {target}", parse_math=False)
        errors.set_ylim(bottom=0)
        if bands:
            axes, scores = panels[1], methods[0][1]
            for band in bands:
                axes.plot(scores["step"], 100 * scores[band], marker=".", ms=3, color="C1")
                axes.axhline(float(band.removeprefix("coverage_")), color="k", ls="--", lw=0.8)
            axes.set(ylabel="coverage, % (dashed: nominal)", ylim=(0, 102))
    for axes in grid[-1]:
        axes.set_xlabel("steps ahead")
    figure.legend(handles=grid[0, 0].lines, loc="outside lower center", ncols=4, frameon=False)
    save_figure(figure, path, title)
