"""Sharp peaks that came in each of a few years, as at Christmas, which models take for noise."""

import jax
import jax.numpy as jnp
import numpy as np

from autoformer_jax.models.zero_shot.periods import Period
from autoformer_jax.models.zero_shot.scale import Scale

# A peak lies so many spreads above the centre, where at most this share of the history does.
_HEIGHT, _RARITY = 3.5, 0.1
# It must be in each of the last cycles that the history has: at least two, and up to these.
_CYCLES = np.arange(1, 5)
# With so many cycles or more, the candidates have evidence enough.
_MANY = 6


def recurring_peaks(
    x: jax.Array, observed: jax.Array, scale: Scale, periods: Period, horizon: int
) -> jax.Array:
    """Returns the least of the peaks in phase with each step ahead, or -inf if there are none.

    Args:
        x: ``[history]``.
        observed: Marks its values that count.
        scale: Its scale.
        periods: Those that were found in it. Only the calendar's count.
        horizon: The steps ahead.
    """
    is_peak = observed & (x > scale.centre + _HEIGHT * scale.spread)
    count = observed.sum().astype(x.dtype)

    def of_period(period: Period) -> jax.Array:
        lags = jnp.round(_CYCLES.astype(x.dtype) * period.steps).astype(jnp.int32)
        rows = (len(x) + jnp.arange(horizon, dtype=jnp.int32))[:, None] - lags[None]
        within = rows.clip(0, len(x) - 1)
        seen = observed[within] & (rows == within)
        recurs = (seen.sum(axis=1) >= 2) & (is_peak[within] | ~seen).all(axis=1)
        recurs &= period.in_calendar & (count < _MANY * period.steps)
        return jnp.where(recurs, jnp.where(seen, x[within], jnp.inf).min(axis=1), -jnp.inf)

    is_rare = is_peak.sum().astype(x.dtype) <= _RARITY * count
    return jnp.where(is_rare, jax.vmap(of_period)(periods).max(axis=0), -jnp.inf)
