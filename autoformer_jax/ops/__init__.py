"""Pure functions on ``[batch, time, channels]`` arrays, all fit for jit, grad and vmap."""

from autoformer_jax.ops.autocorrelation import AutoCorrelation, auto_correlation
from autoformer_jax.ops.decomposition import decompose
from autoformer_jax.ops.masking import dropout
from autoformer_jax.ops.shard import Shard

__all__ = ["AutoCorrelation", "Shard", "auto_correlation", "decompose", "dropout"]
