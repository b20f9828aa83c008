"""Detects common faults of a trained model, and gives a remedy for each."""

import itertools
from collections.abc import Sequence

import numpy as np

from autoformer_jax.analysis.blocks import BlockLags
from autoformer_jax.data.transforms import Values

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
            " use no period. Give --model.no_lag_zero, lower model.smoothing, or raise data.context"
            " to two periods."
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
