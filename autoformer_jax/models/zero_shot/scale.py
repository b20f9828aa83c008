"""Brings a series of any size to a standard one, in which a spike counts for little."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

# Values are left as they are within so many spreads of the centre, and compressed beyond.
_LINEAR, _SOFTNESS = 5.0, 3.0
_ROUNDS, _OUTLIER = 3, 10.0


class Scale(NamedTuple):
    """The standard scale of one series.

    Attributes:
        centre: Its mean, with outliers pulled in.
        spread: Its mean distance from that. A constant has a tenth of its size, which may be 0.
        low: Its least value.
        high: Its greatest.
    """

    centre: jax.Array
    spread: jax.Array
    low: jax.Array
    high: jax.Array

    @classmethod
    def of(cls, x: jax.Array, observed: jax.Array) -> "Scale":
        """Measures the observed values of a ``[time]`` series."""
        share = observed.astype(x.dtype) / observed.sum().clip(1).astype(x.dtype)
        latest = x[len(x) - 1 - observed[::-1].argmax()]
        x = jnp.where(observed, x, jnp.where(observed.any(), latest, 0))
        low, high, kept = x.min(), x.max(), x
        for _ in range(_ROUNDS):
            centre = (share * kept).sum().clip(low, high)
            spread = (share * abs(kept - centre)).sum()
            kept = x.clip(centre - _OUTLIER * spread, centre + _OUTLIER * spread)
        is_constant = high - low <= 1e-6 * abs(centre)
        return cls(centre, jnp.where(is_constant, abs(centre) / 10, spread), low, high)

    @property
    def zero(self) -> jax.Array:
        """Where 0 lies, in spreads from the centre."""
        return self._spreads(jnp.zeros_like(self.centre))

    def apply(self, x: jax.Array) -> jax.Array:
        """Returns values on the standard scale."""
        spreads = self._spreads(x)
        inner = spreads.clip(-_LINEAR, _LINEAR)
        return inner + _SOFTNESS * jnp.arcsinh((spreads - inner) / _SOFTNESS)

    def undo(self, z: jax.Array) -> jax.Array:
        """Inverts `apply` within the series' range, and goes on in a straight line beyond it."""
        within = z.clip(self.apply(self.low), self.apply(self.high))
        inner = within.clip(-_LINEAR, _LINEAR)
        outer = _SOFTNESS * jnp.sinh((within - inner) / _SOFTNESS)
        return self.centre + self.spread * (inner + outer + z - within)

    def _spreads(self, x: jax.Array) -> jax.Array:
        return (x - self.centre) / jnp.where(self.spread > 0, self.spread, 1)
