"""Compares the lags that a trained model selects with the periods of its data."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from etils import epath

from autoformer_jax.analysis.blocks import BlockLags, blocks_of, lag_table
from autoformer_jax.analysis.faults import agreement, forecast_faults, lag_faults
from autoformer_jax.analysis.lag_plots import plot_lags
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.periods import describe_periods, sampled_columns, shared_periods
from autoformer_jax.data.splits import at_most
from autoformer_jax.errors import UserError
from autoformer_jax.models import Model, Outputs
from autoformer_jax.tables.panel import Indices

_MOST_WINDOWS, _BATCH_SIZE = 128, 16


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Inspection:
    """What a model does on a sample of its validation windows.

    `autoformer_jax.runs.inspect` returns one. Printing it gives a report.

    Attributes:
        lags: A row for each block, window and selected lag. The columns are ``block``, ``origin``,
            ``rank``, ``lag`` in steps and ``weight``, and also ``series``, ``target`` and ``group``
            where those vary.
        blocks: A row for each block. ``top_lags`` lists the lags with the most weight. ``at_zero``
            is the share of the weight on lag 0, and ``on_periods`` the share on lags that span
            whole periods. ``by_chance`` is the share of all candidate lags that span whole periods.
        periods: The periods of the training rows, in the format of `find_periods`.
        warnings: A message with a remedy for each fault that was found. The possible keys are
            ``flat``, ``trend_only``, ``stuck_lags`` and ``unstable_lags``.
    """

    lags: pd.DataFrame
    blocks: pd.DataFrame
    periods: pd.DataFrame
    warnings: dict[str, str]
    _runs: list[list[BlockLags]] = dataclasses.field(repr=False)

    def __str__(self) -> str:
        parts = [describe_periods(self.periods)]
        if self.blocks.empty:
            parts.append("The model has no auto-correlation, and so no lags.")
        else:
            parts.append(self.blocks.to_string(index=False, float_format="{:.0%}".format))
            parts.append(f"{self._describe_match()}\n{self._describe_seeds()}")
        warnings = "\n".join(f"Warning: {text}" for text in self.warnings.values())
        return "\n\n".join([*parts, warnings or "No warnings."])

    def plot(self, path: epath.PathLike | None = None) -> Any:
        """Draws each block's scores by lag and window, and its lags beside the data's periods.

        Args:
            path: A .png, .svg or .pdf file to write it into.

        Returns:
            The figure.

        Raises:
            UserError: If the model has no auto-correlation blocks.
        """
        if self.blocks.empty:
            raise UserError("The model has no auto-correlation, and so no lags to draw.")
        return plot_lags(self._runs, self.periods["period"].tolist(), path)

    def _describe_match(self) -> str:
        share, chance = self.blocks["on_periods"], self.blocks["by_chance"]
        if not chance.any():
            return "The lags have no period to match within the blocks' length."
        if (chance + 1 / np.array([len(b.every_lag) for b in self._runs[0]]) > 0.999).all():
            return "Every lag spans whole periods, so a match means nothing. Lower model.patch."
        # A block matches if its share is over a quarter of the way from chance to 100%.
        names = self.blocks["block"][(share > chance + (1 - chance) / 4) & (chance < 1)]
        if names.empty:
            return "In no block do the lags match the periods much more than chance would."
        return f"The lags match the periods in: {', '.join(names)}."

    def _describe_seeds(self) -> str:
        if (shared := agreement(self._runs, self.periods["period"].tolist())) is None:
            return "To see if the lags depend on the seed, also give a run with another train.seed."
        return f"Up to whole periods, the seeds have {shared:.0%} of the lags' weight in common."


def inspect_models(models: Sequence[Model], dataset: Dataset) -> Inspection:
    """Inspects the first model. The others differ in seed, and show whether its lags are stable."""
    origins = at_most(np.asarray(dataset.splits.validation), _MOST_WINDOWS)
    outputs = [_outputs(model, dataset, origins) for model in models]
    runs = [blocks_of(model, out) for model, out in zip(models, outputs, strict=True)]
    columns = sampled_columns(dataset.panel, dataset.shapes.targets, dataset.splits.ends[:, 0])
    periods = shared_periods(columns)
    found = periods["period"].tolist()
    truth = np.asarray(dataset.windows(origins).target)
    return Inspection(
        lags=lag_table(runs[0], dataset, origins),
        blocks=pd.DataFrame([_summary(block, found) for block in runs[0]]),
        periods=periods,
        warnings=forecast_faults(np.asarray(outputs[0].forecast), truth, found)
        | lag_faults(runs, found),
        _runs=runs,
    )


_forward = jax.jit(lambda model, inputs: model(inputs))


def _outputs(model: Model, dataset: Dataset, origins: Indices) -> Outputs:
    """Runs the model on the windows at ``origins``, in batches of one size so it compiles once."""
    padded = np.pad(origins, (0, -len(origins) % _BATCH_SIZE), mode="edge").reshape(-1, _BATCH_SIZE)
    parts = [_forward(model, dataset.windows(rows).inputs) for rows in padded]
    joined: Outputs = jax.tree.map(lambda *x: np.concatenate(x)[: len(origins)], *parts)
    return joined


def _summary(block: BlockLags, periods: list[float]) -> dict[str, object]:
    """Returns the block's row of `Inspection.blocks`."""
    shares, on_periods = block.shares, block.on_periods(periods)
    top = [i for i in np.argsort(-shares, kind="stable")[:4] if shares[i] >= 0.005]
    return {
        "block": block.name,
        "top_lags": ", ".join(map(str, block.every_lag[top])),
        "at_zero": shares[0],
        "on_periods": shares[on_periods].sum(),
        "by_chance": on_periods.mean(),
    }
