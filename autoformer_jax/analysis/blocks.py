"""The lags, weights and scores of each auto-correlation block of a model, and their plot."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from etils import epath

from autoformer_jax.analysis.plots import new_figure, save_figure
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.scaling import Values
from autoformer_jax.models import Autoformer, Model, Outputs
from autoformer_jax.tables.panel import Indices


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class BlockLags:
    """The lags that one auto-correlation block selected on a set of windows.

    The arrays are ``[windows, targets, groups, ...]``. The targets or groups axis has size 1 where
    they share their lags.

    Attributes:
        name: The block's name in reports, such as "encoder 1".
        lags: The selected lags, in steps.
        weights: The weight of each selected lag.
        scores: The correlation score of every candidate lag.
        patch: The number of steps between consecutive candidate lags.
        lead: The number of steps by which the queries start after the keys, or None if both come
            from the same sequence.
    """

    name: str
    lags: Indices
    weights: Values
    scores: Values
    patch: int
    lead: int | None

    @property
    def every_lag(self) -> Indices:
        """All candidate lags, in steps."""
        return np.arange(self.scores.shape[-1]) * self.patch

    @property
    def length(self) -> int:
        """The length of the block's sequence, in steps."""
        return int(self.scores.shape[-1] * self.patch)

    @property
    def taps(self) -> Values:
        """The absolute weight of every lag, shaped like ``scores``. An unselected lag has 0."""
        taps = np.zeros_like(self.scores)
        np.put_along_axis(taps, self.lags // self.patch, np.abs(self.weights), axis=-1)
        return taps

    @property
    def shares(self) -> Values:
        """Each candidate lag's share of the weight, averaged over windows, targets and groups."""
        return np.asarray(self.taps.mean(axis=(0, 1, 2)))

    def on_periods(self, periods: Sequence[float]) -> np.ndarray:
        """Returns a mask of the candidate lags that span a whole number of one of the periods.

        A lag counts in either direction, because the block rolls its sequence circularly.
        """
        spans = self.every_lag + (self.lead or 0)
        spans = np.abs([spans, spans - self.length])[..., None]
        spans = np.where(self.every_lag[:, None] == 0, spans[0], spans)
        lengths = np.array(periods)
        cycles = np.round(spans / lengths)
        tolerance = self.patch / 2 if self.patch > 1 else np.minimum(lengths / 24, 1)
        near = np.abs(spans - cycles * lengths) <= np.maximum(tolerance, 0.5)
        return np.asarray((near & (cycles > 0)).any(axis=(0, 2)))


def blocks_of(model: Model, outputs: Outputs) -> list[BlockLags]:
    """Returns the model's auto-correlation blocks in the order that they run.

    The list is empty unless the model is an Autoformer whose network is enabled.
    """
    if not (isinstance(model, Autoformer) and outputs.lags):
        return []
    config, tokens = model.config, model.tokens
    surplus = max(tokens.context - tokens.overlap - tokens.horizon, 0)
    dropped = surplus if config.memory == "newest" else 0
    leads: dict[str, int | None] = {f"encoder {i + 1}": None for i in range(config.encoder_layers)}
    for i in range(config.decoder_layers):
        leads[f"decoder {i + 1}"] = None
        leads[f"cross {i + 1}"] = (tokens.context - dropped - tokens.overlap) * tokens.patch

    def by_target(x: object) -> np.ndarray:
        array = np.asarray(x)
        return array.reshape(len(array), tokens.sequences, -1, array.shape[-1])

    return [
        BlockLags(
            name=name,
            lags=by_target(outputs.lags[i]),
            weights=by_target(outputs.weights[i]),
            scores=by_target(outputs.scores[i]),
            patch=tokens.patch,
            lead=lead,
        )
        for i, (name, lead) in enumerate(leads.items())
    ]


def lag_table(blocks: Sequence[BlockLags], dataset: Dataset, origins: Indices) -> pd.DataFrame:
    """Returns a table with a row for each block, window and selected lag.

    The ``series``, ``target`` and ``group`` columns are left out where they would not vary.
    """
    panel, parts = dataset.panel, []
    series = np.array(panel.keys, object)[panel.series_of(origins)]
    for block in blocks:
        window, target, group, rank = np.indices(block.lags.shape).reshape(4, -1)
        columns = {
            "block": block.name,
            "series": None if panel.ids is None else series[window],
            "origin": dataset.table.index[origins[window]],
            "target": np.array(dataset.target_names, object)[target] if target.any() else None,
            "group": group if group.any() else None,
            "rank": rank + 1,
            "lag": block.lags.ravel(),
            "weight": block.weights.ravel(),
        }
        parts.append(pd.DataFrame({k: v for k, v in columns.items() if v is not None}))
    if not parts:
        return pd.DataFrame(columns=["block", "origin", "rank", "lag", "weight"])
    return pd.concat(parts, ignore_index=True)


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
