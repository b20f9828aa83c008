"""The choice of lags and their weights from the scores: equation 6 of the paper."""

import dataclasses
import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from autoformer_jax.errors import UserError, require_integer, require_number
from autoformer_jax.ops.shard import Shard


def lag_count(length: int, factor: float, lags: int | None = None) -> int:
    """Returns ``lags``, or else ``floor(factor * ln length)``, held within ``1..length``."""
    if isinstance(factor if lags is None else lags, jax.core.Tracer):
        raise UserError(
            "lags and factor determine a shape, so they must be static under jit. To vary the"
            " number of lags in one program, give the most as lags, and a traced number as keep."
        )
    if lags is not None:
        require_integer("lags", lags, 1)
        return min(int(lags), length)
    require_number("factor", factor)
    return max(int(min(float(factor) * math.log(length), length)), 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Selection:
    """The settings that say how lags are picked. `auto_correlation` describes each field."""

    factor: float = 1
    lags: int | None = None
    keep: ArrayLike | None = None
    share_lags: bool | Shard = False
    lag_zero: bool = True
    by_magnitude: bool = False
    smoothing: int = 0

    def smoothed(self, scores: jax.Array) -> jax.Array:
        """Smooths the spectrum of the scores, which amounts to scaling each lag's score."""
        require_integer("smoothing", self.smoothing, 0, 10_000)
        if not self.smoothing:
            return scores
        length, reach = scores.shape[1], int(self.smoothing)
        shifts = np.arange(-reach, reach + 1)
        triangle = np.bincount(shifts % length, reach + 1 - np.abs(shifts), length)
        return scores * np.fft.fft(triangle / triangle.sum()).real.astype(scores.dtype)[None]

    def select(self, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns ``lags = argTopk(R)`` and ``weights = SoftMax(R[lags])``, each ``[batch, K]``."""
        batch, length = scores.shape
        first = self._first_lag(length)
        count = min(lag_count(length, self.factor, self.lags), length - first)
        ranked = lax.stop_gradient(jnp.abs(scores) if self.by_magnitude else scores)[:, first:]
        if self.share_lags:
            shard = self.share_lags if isinstance(self.share_lags, Shard) else Shard()
            # The sum over the batch ranks the lags as the mean does.
            ranked = shard.across_devices(shard.local_sum(ranked))[None]
        best = jnp.broadcast_to(first + lax.top_k(ranked, count)[1], (batch, count))
        return best, self.weigh(scores, best)

    def weigh(
        self, scores: jax.Array, lags: jax.Array, usable: jax.Array | None = None
    ) -> jax.Array:
        """Returns the softmax of the scores of ``lags``, or of those that ``usable`` marks."""
        length, count = scores.shape[1], lags.shape[1]
        picked = jnp.take_along_axis(scores, lags, axis=1)
        logits = jnp.abs(picked) if self.by_magnitude else picked
        if usable is not None:  # A finite logit keeps the weights finite when no lag is usable.
            logits = jnp.where(usable, logits, np.finfo(logits.dtype).min)
        if self.keep is not None:
            chex.assert_rank(self.keep, 0)
            keep = jnp.minimum(jnp.asarray(self.keep, jnp.int32), length - self._first_lag(length))
            # Compiled code cannot raise, so a bad count masks every lag and gives NaN weights.
            kept = (jnp.arange(count, dtype=jnp.int32) < keep) & (keep <= count)
            logits = jnp.where(kept[None], logits, -jnp.inf)
        weights = jax.nn.softmax(logits, axis=1)
        return jnp.where(picked < 0, -weights, weights) if self.by_magnitude else weights

    def _first_lag(self, length: int) -> int:
        return 0 if self.lag_zero or length == 1 else 1
