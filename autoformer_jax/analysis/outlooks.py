"""Plots of a table's forecasts, of their parts, and of a backtest."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from etils import epath

from autoformer_jax.analysis.plots import new_figure, save_figure, time_axis

MOST_PANELS = 8
# So many parts have a colour of their own, and the smaller ones share one.
_MOST_PARTS = 8


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Outlook:
    """The history and the forecast of one target of one series, indexed by time.

    Attributes:
        label: The label of the y axis.
        history: The observed values.
        forecast: The target's forecast columns.
        parts: Columns that sum to the forecast, of which the first is its level.
        anomalies: The observed values to mark.
    """

    label: str
    history: pd.Series
    forecast: pd.DataFrame
    parts: pd.DataFrame | None = None
    anomalies: pd.Series | None = None


def plot_outlooks(
    outlooks: Sequence[Outlook], path: epath.PathLike | None, *, title: str, past: str = "history"
) -> Any:
    """Returns a figure with a row for each outlook, and saves it at any ``path``.

    A row shows the history and the forecast with its intervals. Any parts are stacked beside it.
    """
    parts = _main_parts([x.parts for x in outlooks if x.parts is not None])
    figure = new_figure(14 if parts else 10, 1.2 + 2.4 * len(outlooks))
    grid = figure.subplots(len(outlooks), 1 + bool(parts), squeeze=False)
    for axes, outlook in zip(grid[:, 0], outlooks, strict=True):
        _draw_outlook(axes, outlook, past)
    for axes, own in zip(grid[:, -1], parts, strict=False):
        _draw_parts(axes, own)
    return _with_legend(figure, path, title)


def _main_parts(parts: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """Drops the level, and sums up the smallest of too many others."""
    parts = [x.iloc[:, 1:] for x in parts]
    if not parts or parts[0].shape[1] <= _MOST_PARTS + 1:
        return parts
    sizes = pd.concat([x.abs().max() / x.abs().max().max() for x in parts], axis=1).max(axis=1)
    rest = sizes.nsmallest(len(sizes) - _MOST_PARTS).index
    name = f"{len(rest)} smaller parts"
    return [x.drop(columns=rest).assign(**{name: x[rest].sum(axis=1)}) for x in parts]


def _draw_outlook(axes: Any, outlook: Outlook, past: str) -> None:
    history, forecast, found = outlook.history, outlook.forecast, outlook.anomalies
    times, marker = time_axis(axes, forecast.index), "." if len(forecast) == 1 else None
    axes.plot(time_axis(axes, history.index), history, color="0.4", lw=1, label=past)
    axes.plot(times, forecast["forecast"], color="C1", marker=marker, label="forecast")
    levels = [name[3:] for name in forecast.columns if name.startswith("lo_")]
    for i, level in enumerate(levels):
        band = times, forecast[f"lo_{level}"], forecast[f"hi_{level}"]
        axes.fill_between(*band, color="C1", alpha=0.3 / (i + 1), label=f"{level}% interval")
    if outlook.parts is not None:
        name = str(outlook.parts.columns[0])
        axes.plot(times, outlook.parts[name], color="k", ls="--", lw=1, marker=marker, label=name)
    if found is not None and len(found):
        axes.plot(time_axis(axes, found.index), found, "o", color="C3", ms=3, label="anomaly")
    axes.set_ylabel(outlook.label, parse_math=False)


def _draw_parts(axes: Any, parts: pd.DataFrame) -> None:
    times, values = time_axis(axes, parts.index), np.nan_to_num(parts.to_numpy())
    step = np.median(np.diff(times)) if len(times) > 1 else 1
    above, below = values.clip(0).cumsum(axis=1), values.clip(max=0).cumsum(axis=1)
    bottoms = np.where(values > 0, above, below) - values
    for i, name in enumerate(parts):
        style = {"color": f"C{i + (i > 0)}", "label": name}  # The forecast has the second colour.
        axes.bar(times, values[:, i], 0.9 * step, bottoms[:, i], **style)
    axes.axhline(0, color="k", lw=0.8)
    axes.use_sticky_edges = False
    axes.set_ylabel("added to the dashed line")


def _with_legend(figure: Any, path: epath.PathLike | None, title: str) -> Any:
    drawn = [x for axes in figure.axes for x in (*axes.lines, *axes.collections, *axes.containers)]
    handles = {x.get_label(): x for x in drawn if not x.get_label().startswith("_child")}
    where = {"loc": "outside lower center", "ncols": 7, "frameon": False}
    # A user's name is set afterwards, so that no first character hides it or makes it a formula.
    legend = figure.legend(list(handles.values()), ["name"] * len(handles), **where)
    for text, name in zip(legend.get_texts(), handles, strict=True):
        text.set(text=name, parse_math=False)
    return save_figure(figure, path, title)


def plot_backtest(
    outlooks: Sequence[Outlook], by_step: pd.DataFrame, path: epath.PathLike | None, *, title: str
) -> Any:
    """Returns a figure of forecasts beside what happened, and saves it at any ``path``.

    Below those, each of the first `MOST_PANELS` targets has each method's MAE and each interval's
    coverage against the number of steps ahead.
    """
    targets = list(by_step.groupby("target", sort=False))[:MOST_PANELS]
    bands = [name for name in by_step.columns if name.startswith("coverage_")]
    figure = new_figure(10, 1.3 + 2.5 * (len(outlooks) + len(targets)))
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
    return _with_legend(figure, path, title)
