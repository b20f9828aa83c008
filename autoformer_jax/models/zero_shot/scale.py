"""Brings a series of any size to a standard one, in which a spike counts for little."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from autoformer_jax.ops.cycles import delay
from autoformer_jax.ops.normalization import centre_and_spread, compressed

# Values are left as they are within so many spreads of the centre, and compressed beyond.
_LINEAR, _SOFTNESS = 5.0, 3.0
# An outlier lies so many spreads from the centre, in a short series and in a long one.
_OUTLIER, _ROUNDS = (3.5, 10.0), 3
# Values that differ by less than this share of their size differ by float32's rounding alone.
ROUNDING = 1e-6
# The spread of a constant, as a share of its size.
_CONSTANT_SPREAD = 0.1
# Added to a level's distance from 0, in spreads, so that ratios of levels near 0 stay finite.
_NEAR_ZERO = 0.1


class Scale(NamedTuple):
    """The standard scale of one series.

    Attributes:
        centre: Its mean, without outliers.
        spread: Its mean distance from that. A constant has a tenth of its size, which may be 0.
        range: ``[2]``, its least value and its greatest.
    """

    centre: jax.Array
    spread: jax.Array
    range: jax.Array

    @classmethod
    def of(cls, x: jax.Array, observed: jax.Array) -> "Scale":
        """Measures the observed values of a ``[time]`` series."""
        chex.assert_shape([x, observed], (len(x),))
        latest = x[len(x) - 1 - observed[::-1].argmax()]
        x = jnp.where(observed, x, jnp.where(observed.any(), latest, 0))
        low, high = x.min(), x.max()
        # No value can lie further out than half the count of values, in spreads.
        far = (observed.sum().astype(x.dtype) / 3).clip(*_OUTLIER)

        def measured(kept: jax.Array) -> jax.Array:
            centre, spread = centre_and_spread(x, kept, power=1)
            return jnp.concatenate([centre.clip(low, high), spread])

        def trimmed(_: int, last: jax.Array) -> jax.Array:
            new = measured(observed & (abs(x - last[0]) <= far * last[1]))
            # If the rest is constant, as between rare sales, the outliers are all that there is.
            return jnp.where(new[1] > 10 * ROUNDING * abs(new[0]), new, last)

        centre, spread = jax.lax.fori_loop(0, _ROUNDS, trimmed, measured(observed))
        is_constant = high - low <= ROUNDING * abs(centre)
        spread = jnp.where(is_constant, _CONSTANT_SPREAD * abs(centre), spread)
        return cls(centre, spread, jnp.stack([low, high]))

    @property
    def ends(self) -> jax.Array:
        """Its range on the standard scale."""
        return self.apply(self.range)

    @property
    def zero(self) -> jax.Array:
        """Where 0 lies, in spreads from the centre."""
        return self.in_spreads(jnp.zeros_like(self.centre))

    def apply(self, x: jax.Array) -> jax.Array:
        """Returns values on the standard scale."""
        spreads = self.in_spreads(x)
        inner = spreads.clip(-_LINEAR, _LINEAR)
        return inner + _SOFTNESS * compressed((spreads - inner) / _SOFTNESS)

    def undo(self, z: jax.Array) -> jax.Array:
        """Inverts `apply` within the series' range, and goes on in a straight line beyond it."""
        within = z.clip(*self.ends)
        inner = within.clip(-_LINEAR, _LINEAR)
        outer = _SOFTNESS * jnp.sinh((within - inner) / _SOFTNESS)
        return self.centre + self.spread * (inner + outer + (z - within))

    def in_spreads(self, x: jax.Array) -> jax.Array:
        """Returns the distances from the centre, without compressing them."""
        return (x - self.centre) / jnp.where(self.spread > 0, self.spread, 1)


class Series(NamedTuple):
    """A series on its standard scale, moved so that its last observed value comes last.

    Attributes:
        values: ``[time]``, with 0 where it was not observed.
        weights: 1 where it was observed, and else 0.
        stale: The rows that it was moved by.
        scale: The way back.
    """

    values: jax.Array
    weights: jax.Array
    stale: jax.Array
    scale: Scale

    @classmethod
    def of(cls, x: jax.Array, observed: jax.Array, scale: Scale) -> "Series":
        """Takes ``[time]`` values in any unit."""
        x, stale = jnp.where(observed, x, 0), observed[::-1].argmax().astype(jnp.int32)
        weights = observed.astype(x.dtype)
        values, weights = delay(jnp.stack([scale.apply(x) * weights, weights]), stale)
        return cls(values, weights, stale, scale)


def growth(level: jax.Array, earlier: jax.Array, zero: jax.Array | float) -> jax.Array:
    """Returns the ratio of two levels on the standard scale, on which 0 lies at ``zero``."""
    return (abs(level - zero) + _NEAR_ZERO) / (abs(earlier - zero) + _NEAR_ZERO)
