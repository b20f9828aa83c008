"""Imports checkpoints of the authors' PyTorch code, and exports models for other programs."""

from autoformer_jax.interop.exporting import export
from autoformer_jax.interop.pytorch import from_torch

__all__ = ["export", "from_torch"]
