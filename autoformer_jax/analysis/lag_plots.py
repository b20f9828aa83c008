"""Plots the lags that a model selects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from autoformer_jax.analysis.blocks import BlockLags
from autoformer_jax.analysis.figures import new_figure, save_figure

_MOST_BLOCKS = 12


def plot_lags(
    runs: Sequence[Sequence[BlockLags]], periods: Sequence[float], path: epath.PathLike | None
) -> Any:
    """Draws a heatmap of scores and a histogram of lags for each block of the first run.

    The lags of the other runs are added to the histograms as dots.
    """
    blocks = runs[0][:_MOST_BLOCKS]
    figure = new_figure(11, 1.2 + 2.2 * len(blocks))
    grid = figure.subplots(len(blocks), 2, squeeze=False)
    for i, (left, right) in enumerate(grid):
        _plot_scores(left, blocks[i])
        _plot_shares(right, [run[i] for run in runs], periods)
    grid[0, 0].set_title("Scores, from each window's lowest (dark) to its highest")
    grid[0, 1].set_title("The kept lags' share of the weight")
    for axes in grid[-1]:
        axes.set_xlabel("lag, in steps")
    entries = [zip(*axes.get_legend_handles_labels(), strict=True) for axes in grid[:, 1]]
    named = {label: handle for pairs in entries for handle, label in pairs}
    figure.legend(named.values(), named, loc="outside lower center", ncols=5, frameon=False)
    listed = ", ".join(f"{period:g}" for period in periods[:5]) or "none"
    return save_figure(figure, path, f"Lags on validation windows. The data's periods: {listed}")


def _plot_scores(axes: Any, block: BlockLags) -> None:
    scores = block.scores.mean(axis=(1, 2))
    scores -= scores.min(axis=1, keepdims=True)
    scores /= scores.max(axis=1, keepdims=True) + 1e-30
    extent = -block.patch / 2, block.length - block.patch / 2, len(scores), 0
    axes.imshow(scores, aspect="auto", interpolation="nearest", extent=extent, vmin=0, vmax=1)
    axes.set_ylabel(f"{block.name}\nwindow")


def _plot_shares(axes: Any, seeds: Sequence[BlockLags], periods: Sequence[float]) -> None:
    block, others = seeds[0], seeds[1:]
    lags, on, width = block.every_lag, block.on_periods(periods), 0.8 * block.patch
    for chosen, color, label in ((on, "C1", "spans whole periods"), (~on, "0.55", "other lags")):
        if chosen.any():
            axes.bar(lags[chosen], block.shares[chosen], width, color=color, label=label)
    for other in others:
        kept = np.flatnonzero(other.shares)
        axes.plot(lags[kept], other.shares[kept], "k.", label="other seeds")
    if block.lead is None:
        for period in (period for period in periods if period < block.length):
            axes.axvline(period, color="C0", ls=":", label="a period of the data")
    axes.set_xlim(-block.patch, block.length)
