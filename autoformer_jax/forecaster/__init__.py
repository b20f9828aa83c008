"""A table in, dated forecasts out."""

from autoformer_jax.forecaster.backtest import Backtest
from autoformer_jax.forecaster.forecaster import Forecaster

__all__ = ["Backtest", "Forecaster"]
