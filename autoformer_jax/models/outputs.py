"""What every model returns."""

import dataclasses

import jax


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Outputs:
    """A forecast, its parts, and the lags behind it.

    Attributes:
        forecast: ``[batch, horizon, targets]``, equal to ``trend + seasonal``.
        trend: Its trend part.
        seasonal: Its seasonal part.
        lags: For each auto-correlation block, its lags in steps, by falling score: ``[batch, K]``,
            or ``[batch, targets, K]`` if targets are separate. Blocks come in the order that they
            run: each encoder layer, then each decoder layer's own block and its block over the
            encoder's output. Heads or channels with lags of their own add an axis before ``K``.
        weights: The weight of each of those lags.
        scores: The score of every lag, of which there is one for each token.
    """

    forecast: jax.Array
    trend: jax.Array
    seasonal: jax.Array
    lags: tuple[jax.Array, ...] = ()
    weights: tuple[jax.Array, ...] = ()
    scores: tuple[jax.Array, ...] = ()
