"""Whole runs: from a config to a work folder, and back to a model."""

from autoformer_jax.runs.config import Config
from autoformer_jax.runs.results import evaluate, inspect, load_model
from autoformer_jax.runs.run import train

__all__ = ["Config", "evaluate", "inspect", "load_model", "train"]
