"""Plots, drawn without pyplot, so that no window opens and no global setting changes."""

from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.errors import require_choice
from autoformer_jax.models import Autoformer

_MOST_TARGETS = 8
_FORMATS = (".png", ".svg", ".pdf")


def plot_forecasts(
    model: Autoformer, dataset: Dataset, origins: Sequence[int], path: Path, *, title: str
) -> None:
    """Draws history, truth and forecast in original units, with a row for each target.

    The windows are the first, middle and last of ``origins``, so none is picked for its looks.
    Of more than eight targets, the last eight are drawn: benchmarks put their main one last.
    """
    from matplotlib import dates  # Not at the top: importing matplotlib is slow.
    from matplotlib.figure import Figure

    require_choice("The plot's file ending", path.suffix.lower(), _FORMATS)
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
    figure.suptitle(title, parse_math=False)
    figure.savefig(path, dpi=110)
