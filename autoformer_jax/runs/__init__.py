"""Whole runs: from a config to a work folder, and back to a model."""

from autoformer_jax.runs.comparison import Comparison, compare
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.run import train
from autoformer_jax.runs.stored_runs import evaluate, inspect, load_model

__all__ = ["Comparison", "Config", "compare", "evaluate", "inspect", "load_model", "train"]
