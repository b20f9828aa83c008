"""The signs of a run that has gone wrong, each with its remedy."""

import itertools
from collections.abc import Sequence

import numpy as np

from autoformer_jax.analysis.blocks import Block
from autoformer_jax.data.transforms import Values

# Of the truth's variation.
_STILL = 0.1
_SHORTEST_HORIZON = 4
_NEAR, _STUCK = 3, 0.9
_AGREEING = 0.25


def forecast_faults(forecast: Values, truth: Values, periods: Sequence[float]) -> dict[str, str]:
    """Of scaled ``[windows, horizon, targets]`` values."""
    horizon = forecast.shape[1]

    def still(degree: int) -> bool:
        """Whether the forecast is little more than a polynomial, in a window that is more."""
        basis = np.linalg.qr(np.vander(np.linspace(-1, 1, horizon), degree + 1))[0]
        moved, due = (np.abs(x - basis @ (basis.T @ x)).mean() for x in (forecast, truth))
        return bool(due > 1e-6 and moved < _STILL * due)

    if horizon < _SHORTEST_HORIZON:
        return {}
    if still(0):
        remedy = (
            "Train for longer or at another train.learning_rate, and raise data.context to a period"
            " or more."
            if periods
            else "The data has no period, so that may be right. If --model.name=line scores as"
            " well, use it, or add covariates."
        )
        return {
            "flat": f"The forecast is flat: it moves under a tenth as much as the truth. {remedy}"
        }
    if (seen := [period for period in periods if period <= 2 * horizon]) and still(1):
        return {
            "trend_only": "The forecast only copies the trend, and lacks the period of"
            f" {seen[0]:g} steps. Raise data.context to two periods and model.window to one, or"
            " give data.transforms=difference if the trend dwarfs the period."
        }
    return {}


def lag_faults(runs: Sequence[Sequence[Block]], periods: Sequence[float]) -> dict[str, str]:
    """Of the blocks of a run, and of other seeds' on the same windows."""
    faults = {}
    # In a short sequence, every lag is near 0.
    own = [block for block in runs[0] if block.lead is None and block.length > 4 * _NEAR]
    if own and min(_share_near_zero(block) for block in own) > _STUCK:
        faults["stuck_lags"] = (
            f"The lags are stuck at 0 to {_NEAR} steps, so the blocks smooth the series and use no"
            " period. Give --model.no_lag_zero, lower model.smoothing, or raise data.context to"
            " two periods."
        )
    if (shared := agreement(runs, periods)) is not None and shared < _AGREEING:
        faults["unstable_lags"] = (
            f"The lags change from seed to seed: only {shared:.0%} of their weight is in common."
            " Do not read them as periods. Raise model.lags or model.smoothing, or train longer."
        )
    return faults


def agreement(runs: Sequence[Sequence[Block]], periods: Sequence[float]) -> float | None:
    """The mean share of weight that a block puts on the same lags of a window under two seeds.

    Lag 0 and those that span whole periods count as one, since they all fetch the same phase.
    """

    def pooled(block: Block) -> Values:
        taps, alike = block.taps, block.on_periods(periods)
        alike[0] |= block.lead is None
        return np.concatenate([taps[..., ~alike], taps[..., alike].sum(-1, keepdims=True)], -1)

    common = [
        np.minimum(pooled(one), pooled(other)).sum(axis=-1).mean()
        for pair in itertools.combinations(runs, 2)
        for one, other in zip(*pair, strict=True)
    ]
    return float(np.mean(common)) if common else None


def _share_near_zero(block: Block) -> float:
    lags = block.every_lag
    return float(block.shares[np.minimum(lags, block.length - lags) <= _NEAR].sum())
