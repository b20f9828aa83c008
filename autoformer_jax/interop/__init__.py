"""Weights from other implementations."""

from autoformer_jax.interop.pytorch import from_torch

__all__ = ["from_torch"]
