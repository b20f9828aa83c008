"""Pure functions on ``[batch, time, channels]`` arrays, all fit for jit, grad and vmap."""

from autoformer_jax.ops.autocorrelation import AutoCorrelation, auto_correlation
from autoformer_jax.ops.convolution import circular_convolution
from autoformer_jax.ops.decomposition import decompose
from autoformer_jax.ops.folded import Projections, folded_auto_correlation
from autoformer_jax.ops.masking import dropout
from autoformer_jax.ops.normalization import seasonal_norm
from autoformer_jax.ops.shard import Shard

__all__ = [
    "AutoCorrelation",
    "Projections",
    "Shard",
    "auto_correlation",
    "circular_convolution",
    "decompose",
    "dropout",
    "folded_auto_correlation",
    "seasonal_norm",
]
