"""From the scores of all lags to the kept ones and their weights: equation 6."""

import dataclasses
import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from autoformer_jax.errors import require_integer, require_number
from autoformer_jax.ops.shard import Shard


def lag_count(length: int, factor: float, lags: int | None = None) -> int:
    """``lags``, or else ``floor(factor * ln length)``, held within ``1..length``."""
    if lags is not None:
        require_integer("lags", lags, 1)
        return min(lags, length)
    require_number("factor", factor)
    return max(int(min(factor * math.log(length), length)), 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Selection:
    """How lags are picked. `auto_correlation` describes each field."""

    factor: float = 1
    lags: int | None = None
    keep: ArrayLike | None = None
    share_lags: bool | Shard = False
    lag_zero: bool = True
    by_magnitude: bool = False
    smoothing: int = 0

    def smoothed(self, scores: jax.Array) -> jax.Array:
        """Smoothing a spectrum multiplies its inverse transform by the smoother's."""
        require_integer("smoothing", self.smoothing, 0, 10_000)
        if not self.smoothing:
            return scores
        length, shifts = scores.shape[1], np.arange(-self.smoothing, self.smoothing + 1)
        triangle = np.bincount(shifts % length, self.smoothing + 1 - np.abs(shifts), length)
        return scores * np.fft.fft(triangle / triangle.sum()).real.astype(scores.dtype)[None]

    def select(self, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
        """``lags = argTopk(R)`` and ``weights = SoftMax(R[lags])``, each ``[batch, K]``."""
        batch, length = scores.shape
        first = 0 if self.lag_zero or length == 1 else 1
        count = min(lag_count(length, self.factor, self.lags), length - first)
        merit = jnp.abs(scores) if self.by_magnitude else scores
        ranked = lax.stop_gradient(merit)[:, first:]
        if self.share_lags:
            shard = self.share_lags if isinstance(self.share_lags, Shard) else Shard()
            ranked = shard.across_devices(shard.local_sum(ranked))[None]  # Ranks as the mean does.
        best = jnp.broadcast_to(first + lax.top_k(ranked, count)[1], (batch, count))
        logits = jnp.take_along_axis(merit, best, axis=1)
        if self.keep is not None:
            chex.assert_rank(self.keep, 0)
            keep = jnp.minimum(jnp.asarray(self.keep, jnp.int32), length - first)
            # Compiled code cannot raise. With every lag masked the weights are NaN, which shows.
            kept = (jnp.arange(count, dtype=jnp.int32) < keep) & (keep <= count)
            logits = jnp.where(kept[None], logits, -jnp.inf)
        weights = jax.nn.softmax(logits, axis=1)
        if self.by_magnitude:
            weights = jnp.where(jnp.take_along_axis(scores, best, axis=1) < 0, -weights, weights)
        return best, weights
