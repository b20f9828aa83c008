"""Plots, drawn without pyplot, so that no window opens and no global setting changes."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from etils import epath

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.errors import require_choice
from autoformer_jax.models import Autoformer

_MOST_TARGETS = 8
_FORMATS = (".png", ".svg", ".pdf")


def plot_forecasts(
    model: Autoformer, dataset: Dataset, origins: Sequence[int], path: epath.Path, *, title: str
) -> None:
    """Draws history, truth and forecast in original units, with a row for each target.

    The windows are the first, middle and last of ``origins``, so none is picked for its looks.
    Of more than eight targets, the last eight are drawn: benchmarks put their main one last.
    """
    from matplotlib import dates  # Not at the top: importing matplotlib is slow.
    from matplotlib.figure import Figure

    shapes, times = dataset.shapes, dataset.table.index
    shown = sorted({origins[0], origins[len(origins) // 2], origins[-1]})
    scaled = jax.jit(Autoformer.__call__)(model, dataset.windows(shown).inputs).forecast
    forecasts = dataset.target_scaler.unscale(scaled)
    targets = range(len(shapes.targets))[-_MOST_TARGETS:]

    figure = Figure(figsize=(1 + 4.5 * len(shown), 1.6 + 1.7 * len(targets)), layout="constrained")
    grid = figure.subplots(len(targets), len(shown), sharex="col", squeeze=False)
    for row, target in zip(grid, targets, strict=True):
        values = dataset.table.iloc[:, shapes.targets[target]].to_numpy()
        row[0].set_ylabel(dataset.target_names[target], parse_math=False)
        for axes, origin, forecast in zip(row, shown, forecasts, strict=True):
            past = np.s_[origin - shapes.context : origin]
            future = np.s_[origin : origin + shapes.horizon]
            marker = "." if shapes.horizon == 1 else None
            axes.plot(times[past], values[past], color="0.55", lw=1, label="history")
            axes.plot(times[future], values[future], c="k", lw=1, marker=marker, label="truth")
            axes.plot(times[future], forecast[:, target], c="C1", marker=marker, label="forecast")
            locator = dates.AutoDateLocator(minticks=3, maxticks=7)
            axes.xaxis.set_major_locator(locator)
            axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    figure.legend(handles=grid[0, 0].lines, loc="outside lower center", ncols=3, frameon=False)
    _save(figure, path, title)


def plot_sweep(
    table: pd.DataFrame,
    scales: Mapping[str, str | None],
    metrics: pd.DataFrame,
    path: epath.Path,
    *,
    title: str,
) -> None:
    """Draws the validation MSE by step, and against each swept setting.

    Args:
        table: A sweep's ranked table. Members that diverged are counted in the title only.
        scales: For each setting, ``linear`` or ``log``, or None if its values are a list.
        metrics: Its lines of metrics.
        path: The picture's file.
        title: Its title.
    """
    from matplotlib.figure import Figure

    ranked = table[table["rank"].notna()]
    columns = min(len(scales) + 1, 4)
    rows = -(-(len(scales) + 1) // columns)
    figure = Figure(figsize=(0.6 + 3.4 * columns, 0.9 + 3 * rows), layout="constrained")
    curves, *panels = (figure.add_subplot(rows, columns, i + 1) for i in range(len(scales) + 1))

    winner = ranked["member"].iloc[0]
    measured = metrics[metrics["validation_mse"].notna() & metrics["member"].isin(ranked["member"])]
    for member, own in measured.groupby("member"):
        color, order = ("C1", 3) if member == winner else ("0.6", 2)
        curves.plot(own["step"], own["validation_mse"], marker=".", color=color, zorder=order)
    curves.set(xlabel="step", ylabel="validation MSE")
    for axes, (name, scale) in zip(panels, scales.items(), strict=True):
        _plot_setting(axes, ranked[name], ranked["validation_mse"].to_numpy(), scale)
        axes.set_xlabel(name)
    if ranked["validation_mse"].max() > 10 * ranked["validation_mse"].min():
        for axes in (curves, *panels):
            axes.set_yscale("log")
    figure.legend(handles=panels[0].lines[::-1], loc="outside lower center", ncols=2, frameon=False)
    diverged = len(table) - len(ranked)
    _save(figure, path, title + (f", of which {diverged} diverged" if diverged else ""))


def _plot_setting(axes: Any, values: pd.Series, mse: np.ndarray, scale: str | None) -> None:
    """A short list's values stand at even steps, and others on a number line."""
    if scale or (values.nunique() > 8 and values.notna().all()):
        x = values.to_numpy(float)
        axes.set_xscale(scale or ("log" if x.max() > 20 * x.min() > 0 else "linear"))
        axes.tick_params("x", which="both", labelrotation=90 * (axes.get_xscale() == "log"))
    else:
        x, labels = pd.factorize(values, sort=True, use_na_sentinel=False)
        texts = ["None" if pd.isna(label) else str(label) for label in labels]
        axes.set_xticks(range(len(texts)), texts, rotation=45 * (len("".join(texts)) > 24))
        axes.margins(x=0.2)
    axes.plot(x[1:], mse[1:], "o", color="0.6", label="other members")
    axes.plot(x[:1], mse[:1], "o", color="C1", label="winner")


def _save(figure: Any, path: epath.Path, title: str) -> None:
    require_choice("The plot's file ending", path.suffix.lower(), _FORMATS)
    figure.suptitle(title, parse_math=False)
    with path.open("wb") as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110)
