"""The bounds that a history has kept, and the evidence that they will hold."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autoformer_jax.ops.keys import looked_up
from autoformer_jax.ops.observed import last_observed
from autoformer_jax.ops.quantiles import QUANTILES

# Before any evidence, the odds against a series that cannot fall, or cannot rise, and against one
# that will cross 0 for the first time.
_PRIOR_ODDS = 100


class Bounds(NamedTuple):
    """What one history says of its bounds.

    Attributes:
        last: Its last value.
        moves: How often it rose, and how often it fell.
        has_floor: Whether it stays at or above 0.
    """

    last: jax.Array
    moves: jax.Array
    has_floor: jax.Array

    @classmethod
    def of(cls, x: jax.Array, observed: jax.Array) -> "Bounds":
        """Takes ``[time]`` values, with 0 for a gap.

        A series that was never negative has a floor if it has rested on 0, or if its changes may
        shrink with its level. Those of a temperature stay as large on the way down.
        """
        rows = jnp.pad(last_observed(observed, axis=0), (1, 0), constant_values=-1)
        held, is_pair = looked_up(x, rows), observed & (rows[:-1] >= 0)
        last, (x, before) = held[-1], lax.stop_gradient((x, held[:-1]))
        changes = jnp.where(is_pair, x - before, 0)
        # Only time spent in the lower half of the way to its mean says what happens near 0.
        levels = 2 * jnp.maximum(x, before) * observed.sum(dtype=x.dtype) / (abs(x).sum() + 1e-30)
        levels = jnp.where(is_pair & (levels > 0), levels.clip(max=1), 1)
        terms = [changes > 0, changes < 0, is_pair, observed & (x == 0), x < 0]
        terms += [abs(changes), abs(changes) / levels, jnp.log(levels)]
        sums = jnp.stack([each.astype(x.dtype) for each in terms]).sum(axis=1)
        pairs, zeros, negative, plain, relative, logs = sums[2:]
        # The logarithm of the likelihood ratio of changes of one size to proportional ones.
        is_additive = pairs * jnp.log((relative + 1e-30) / (plain + 1e-30)) + logs
        may_cross = (plain > 0) & (zeros < 2) & (is_additive > np.log(_PRIOR_ODDS))
        return cls(last, sums[:2], (negative == 0) & ~may_cross)

    def applied(self, quantiles: jax.Array, *, in_order: bool) -> jax.Array:
        """Keeps ``[steps, QUANTILES]`` to them. ``in_order`` says that the steps are.

        A bound on the direction holds for the levels beyond the chance that it is broken: by the
        next move, or because the moves so far went one way by luck.
        """
        count, levels = self.moves.sum(), np.array(QUANTILES, quantiles.dtype)[None]
        doubt = jnp.maximum(1 / (count + 2), 1 / (1 + 2 ** count.clip(max=64) / _PRIOR_ODDS))
        rises = self.moves[1] == 0
        sign = jnp.where(rises, 1, -1).astype(quantiles.dtype)
        holds = (self.moves.min() == 0) & (jnp.where(rises, levels, 1 - levels) > doubt)
        onwards = lax.cummax(sign * quantiles) if in_order else sign * quantiles
        quantiles = jnp.where(holds, sign * onwards.clip(sign * self.last), quantiles)
        return jnp.where(self.has_floor, quantiles.clip(0), quantiles)
