"""Weights from other implementations, and models for other programs."""

from autoformer_jax.interop.exporting import export
from autoformer_jax.interop.pytorch import from_torch

__all__ = ["export", "from_torch"]
