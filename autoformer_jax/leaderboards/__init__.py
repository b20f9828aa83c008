"""Evaluates a forecaster with fev or GluonTS, which need the extras ``fev`` and ``gluonts``."""

from autoformer_jax.leaderboards.fev_tasks import fev_summary
from autoformer_jax.leaderboards.gluonts_entries import gluonts_predictor

__all__ = ["fev_summary", "gluonts_predictor"]
