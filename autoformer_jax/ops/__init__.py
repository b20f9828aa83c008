"""Pure functions on ``[batch, time, channels]`` arrays. All work under jit, grad and vmap."""

from autoformer_jax.ops.autocorrelation import AutoCorrelation, auto_correlation
from autoformer_jax.ops.decomposition import decompose
from autoformer_jax.ops.dropout import dropout
from autoformer_jax.ops.shard import Shard

__all__ = ["AutoCorrelation", "Shard", "auto_correlation", "decompose", "dropout"]
