"""Trains many combinations of settings at once, and ranks them on the validation set."""

from autoformer_jax.sweeps.driver import run

__all__ = ["run"]
