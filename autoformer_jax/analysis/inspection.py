"""Inspects a trained model: its lags beside the data's periods, and its common faults."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from etils import epath

from autoformer_jax.analysis.blocks import BlockLags, blocks_of, lag_table, plot_lags
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.periods import describe_periods, sampled_columns, shared_periods
from autoformer_jax.data.scaling import Values
from autoformer_jax.data.splits import at_most
from autoformer_jax.errors import UserError
from autoformer_jax.models import Model, Outputs
from autoformer_jax.tables.panel import Indices

# A forecast is flat if it varies by less than this share of the truth's variation.
_FLAT_SHARE = 0.1
_SHORTEST_HORIZON = 4
_NEAR_ZERO, _STUCK_SHARE = 3, 0.9
_MIN_AGREEMENT = 0.25


def forecast_faults(forecast: Values, truth: Values, periods: Sequence[float]) -> dict[str, str]:
    """Returns a warning, by its key, if the forecasts are flat or follow only the trend.

    ``forecast`` and ``truth`` are scaled ``[windows, horizon, targets]`` values, and ``periods``
    are the data's periods in steps.
    """
    horizon = forecast.shape[1]

    def is_polynomial(degree: int) -> bool:
        """Returns whether the forecast is nearly a polynomial of this degree, unlike the truth."""
        basis = np.linalg.qr(np.vander(np.linspace(-1, 1, horizon), degree + 1))[0]
        predicted, actual = (np.abs(x - basis @ (basis.T @ x)).mean() for x in (forecast, truth))
        return bool(actual > 1e-6 and predicted < _FLAT_SHARE * actual)

    if horizon < _SHORTEST_HORIZON:
        return {}
    if is_polynomial(0):
        remedy = (
            "Train for longer or at another train.learning_rate, and raise data.context to a period"
            " or more."
            if periods
            else "The data has no period, so that may be right. If --model.name=line scores as"
            " well, use it, or add covariates."
        )
        cause = "The forecast is flat: it varies less than a tenth as much as the truth."
        return {"flat": f"{cause} {remedy}"}
    if (seen := [period for period in periods if period <= 2 * horizon]) and is_polynomial(1):
        return {
            "trend_only": "The forecast only copies the trend, and lacks the period of"
            f" {seen[0]:g} steps. Raise data.context to two periods and model.window to one, or"
            " give data.transforms=difference if the trend dwarfs the period."
        }
    return {}


def lag_faults(runs: Sequence[Sequence[BlockLags]], periods: Sequence[float]) -> dict[str, str]:
    """Returns warnings, by their keys, if the lags are stuck near 0 or change with the seed.

    ``runs[0]`` holds the blocks of the inspected run. The others hold those of other seeds on the
    same windows.
    """
    faults = {}
    # In a short sequence, every lag is near 0.
    blocks = [block for block in runs[0] if block.lead is None and block.length > 4 * _NEAR_ZERO]
    if blocks and min(_share_near_zero(block) for block in blocks) > _STUCK_SHARE:
        faults["stuck_lags"] = (
            f"The lags are stuck at 0 to {_NEAR_ZERO} steps, so the blocks smooth the series and"
            " use no period. Give --model.no_lag_zero, or raise data.context to two periods. If you"
            " have raised model.smoothing, lower it."
        )
    if (shared := agreement(runs, periods)) is not None and shared < _MIN_AGREEMENT:
        faults["unstable_lags"] = (
            f"The lags change from seed to seed: only {shared:.0%} of their weight is in common."
            " Do not read them as periods. Raise model.lags or model.smoothing, or train longer."
        )
    return faults


def agreement(runs: Sequence[Sequence[BlockLags]], periods: Sequence[float]) -> float | None:
    """Returns the mean share of weight that two seeds put on the same lags of a block and window.

    Lag 0 and all lags that span whole periods count as one lag, because they select the same phase.
    The result is None if there is only one run, or no block.
    """

    def pooled(block: BlockLags) -> Values:
        taps, in_phase = block.taps, block.on_periods(periods)
        in_phase[0] |= block.lead is None
        merged = taps[..., in_phase].sum(-1, keepdims=True)
        return np.concatenate([taps[..., ~in_phase], merged], -1)

    common = [
        np.minimum(pooled(one), pooled(other)).sum(axis=-1).mean()
        for pair in itertools.combinations(runs, 2)
        for one, other in zip(*pair, strict=True)
    ]
    return float(np.mean(common)) if common else None


def _share_near_zero(block: BlockLags) -> float:
    lags = block.every_lag
    return float(block.shares[np.minimum(lags, block.length - lags) <= _NEAR_ZERO].sum())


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
