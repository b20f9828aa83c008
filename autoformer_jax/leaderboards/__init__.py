"""Scores a forecaster through fev or GluonTS. Each is an extra, and is imported on first use."""

from autoformer_jax.leaderboards.fev_tasks import fev_summary
from autoformer_jax.leaderboards.gluonts_entries import gluonts_predictor

__all__ = ["fev_summary", "gluonts_predictor"]
