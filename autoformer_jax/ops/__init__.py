"""Pure JAX functions on ``[batch, time, channels]`` arrays. All work under jit, grad and vmap."""

from autoformer_jax.ops.autocorrelation import AutoCorrelation, auto_correlation
from autoformer_jax.ops.decomposition import decompose
from autoformer_jax.ops.dropout import dropout
from autoformer_jax.ops.keys import aggregate_by_key
from autoformer_jax.ops.shard import Shard

__all__ = [
    "AutoCorrelation",
    "Shard",
    "aggregate_by_key",
    "auto_correlation",
    "decompose",
    "dropout",
]
