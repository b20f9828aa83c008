"""Sweeps: many runs in one compiled program, ranked on validation."""

from autoformer_jax.sweeps.driver import run

__all__ = ["run"]
