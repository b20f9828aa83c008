"""The blocks that fill the slots of an encoder or decoder layer, and the norm that ends a stack."""

import dataclasses
import functools
import math
from typing import Any, Literal

import jax
from flax import nnx

from autoformer_jax import ops
from autoformer_jax.layers.basic import LayerNorm, Linear
from autoformer_jax.layers.options import EVALUATION, ForwardOptions
from autoformer_jax.ops.autocorrelation import Memory, by_groups, fit_length
from autoformer_jax.ops.decomposition import Edges, decompose_short
from autoformer_jax.ops.folded import Projections, folded_auto_correlation
from autoformer_jax.ops.lags import Selection
from autoformer_jax.ops.layout import channels_first, channels_last
from autoformer_jax.ops.normalization import seasonal_norm
from autoformer_jax.ops.shard import on_each_part

# Up to this length, a moving average is fastest as a matrix product.
_SHORT = 160
Activation = Literal["gelu", "relu"]


class Decomposition(nnx.Module):
    """The paper's series decomposition (equation 1), as a layer without weights.

    Args:
        window: The number of steps in the moving average. None reads it from
            ``options.settings["window"]`` in each call.
        edges: How the moving average treats the ends of the series, as in `ops.decompose`.

    Example:
        >>> import jax, numpy as np
        >>> import autoformer_jax as af
        >>> x = np.array([0.0, 3.0, 0.0, 3.0], np.float32).reshape(1, 4, 1)
        >>> seasonal, trend = jax.jit(lambda x: af.layers.Decomposition(3)(x))(x)
        >>> np.ravel(trend).round(3).tolist()
        [1.0, 1.0, 2.0, 2.0]
    """

    def __init__(self, window: int | None = None, *, edges: Edges = "repeat") -> None:
        self.window, self.edges = window, edges

    def __call__(
        self, x: jax.Array, options: ForwardOptions = EVALUATION
    ) -> tuple[jax.Array, jax.Array]:
        """Returns ``(seasonal, trend)``, each shaped like ``x``: ``[batch, time, channels]``."""
        window = options.settings["window"] if self.window is None else self.window
        x = channels_first(x)
        if isinstance(window, int) and x.shape[-1] <= _SHORT:
            short = functools.partial(decompose_short, window=window, edges=self.edges)
            (seasonal, trend), _ = on_each_part(lambda x, *_: (short(x), None), x, axis=1)
        else:
            seasonal, trend = ops.decompose(x, window=window, edges=self.edges, axis=-1)
        return channels_last(seasonal), channels_last(trend)


class AutoCorrelationLayer(nnx.Module):
    """The paper's Auto-Correlation block, which takes the place of attention.

    It applies `ops.auto_correlation` between linear projections of the queries, keys, values and
    output.

    Args:
        width: The number of channels of both inputs.
        groups: The number of groups of channels that choose their own lags. It must divide
            ``width``.
        share_lags: Whether the whole batch shares one set of lags in training.
        memory: Which steps of a longer source to keep, as in `ops.auto_correlation`.
        bfloat16: Whether to round the operands of the large matrix products to bfloat16.
        rngs: The random streams for the initial weights.
        **selection: The options ``factor``, ``lags``, ``lag_zero``, ``by_magnitude`` and
            ``smoothing`` of `ops.auto_correlation`.

    Example:
        >>> import jax, jax.numpy as jnp
        >>> from flax import nnx
        >>> import autoformer_jax as af
        >>> layer = af.layers.AutoCorrelationLayer(8, lags=3, rngs=nnx.Rngs(0))
        >>> x = jnp.ones((2, 24, 8))
        >>> found = jax.jit(lambda x: layer(x, x))(x)
        >>> found.values.shape, found.lags.shape
        ((2, 24, 8), (2, 3))
    """

    def __init__(
        self,
        width: int,
        *,
        groups: int = 1,
        share_lags: bool = False,
        memory: Memory = "oldest",
        bfloat16: bool = False,
        rngs: nnx.Rngs,
        **selection: Any,
    ) -> None:
        self.groups, self.memory, self.bfloat16 = groups, memory, bfloat16
        self.selection = Selection(share_lags=share_lags, **selection)
        self.query, self.key, self.value, self.out = (
            Linear(width, width, bias=True, rngs=rngs) for _ in range(4)
        )

    def __call__(
        self, x: jax.Array, source: jax.Array, options: ForwardOptions = EVALUATION
    ) -> ops.AutoCorrelation:
        """Mixes ``source`` along time, at the lags where it correlates with ``x``.

        Args:
            x: The input of the queries, as ``[batch, time, width]``.
            source: The input of the keys and the values, which may have another length.
            options: The options of the forward pass. If ``options.settings`` has ``kept_lags``,
                only that many lags get weight.

        Returns:
            The lags and the result, whose ``values`` are shaped like ``x``.
        """

        def of_part(arrays: Any, shared: Any, shard: ops.Shard) -> tuple[ops.AutoCorrelation, None]:
            layer, keep = shared
            selection = dataclasses.replace(
                self.selection,
                keep=keep,
                share_lags=shard if options.training and self.selection.share_lags else False,
            )
            correlate = layer._by_groups if self.groups > 1 else layer._folded
            found = correlate(*map(channels_first, arrays), selection)
            return dataclasses.replace(found, values=channels_last(found.values)), None

        shared = self, options.settings.get("kept_lags")
        found: ops.AutoCorrelation = on_each_part(of_part, (x, source), shared, options.shard)[0]
        return found

    def _folded(self, x: jax.Array, source: jax.Array, selection: Selection) -> ops.AutoCorrelation:
        names = ("query", "key", "value", "out")
        maps = Projections(**{name: getattr(self, name).matrix().astype(x.dtype) for name in names})
        return folded_auto_correlation(
            x, source, maps, selection, memory=self.memory, bfloat16=self.bfloat16
        )

    def _by_groups(
        self, x: jax.Array, source: jax.Array, selection: Selection
    ) -> ops.AutoCorrelation:
        """Rolls that differ between channels do not commute with a map over them, so none folds."""
        width, batch, length = x.shape

        def grouped(linear: Linear, x: jax.Array) -> jax.Array:
            mapped = channels_last(linear(x, bfloat16=self.bfloat16))
            return fit_length(mapped, length, self.memory).reshape(
                batch, length, self.groups, width // self.groups
            )

        q, k, v = grouped(self.query, x), grouped(self.key, source), grouped(self.value, source)
        found = by_groups(q, k, v, selection, 1)
        merged = channels_first(found.values.reshape(batch, length, width))
        return dataclasses.replace(found, values=self.out(merged, bfloat16=self.bfloat16))


class FeedForward(nnx.Module):
    """A two-layer perceptron that is applied to each step, with dropout after each layer.

    Args:
        width: The number of channels of the input and of the result.
        hidden: The number of channels between the two layers.
        activation: The activation, which is the exact ``gelu`` or ``relu``.
        bias: Whether the two layers have a bias.
        sees_trend: Whether to add the trend to the input. The paper does not.
        bfloat16: Whether to round the operands of both matrix products to bfloat16.
        rngs: The random streams for the initial weights.
    """

    def __init__(
        self,
        width: int,
        hidden: int,
        activation: Activation = "gelu",
        *,
        bias: bool = False,
        sees_trend: bool = False,
        bfloat16: bool = False,
        rngs: nnx.Rngs,
    ) -> None:
        self.activation, self.sees_trend, self.bfloat16 = activation, sees_trend, bfloat16
        self.expand = Linear(width, hidden, bias=bias, rngs=rngs)
        self.contract = Linear(hidden, width, bias=bias, rngs=rngs)

    def __call__(
        self, x: jax.Array, trend: jax.Array | float = 0.0, options: ForwardOptions = EVALUATION
    ) -> jax.Array:
        """Returns an array like the seasonal part ``x``. ``trend`` is the trend removed so far."""
        h = self.expand(channels_first(x + trend if self.sees_trend else x), bfloat16=self.bfloat16)
        h = options.dropout(channels_last(_gelu(h) if self.activation == "gelu" else nnx.relu(h)))
        h = self.contract(channels_first(h), bfloat16=self.bfloat16)
        return options.dropout(channels_last(h))


class SeasonalNorm(LayerNorm):
    """Layer normalisation for a seasonal part, after which the mean over time is subtracted.

    Args:
        width: The number of channels.
    """

    def __call__(self, x: jax.Array) -> jax.Array:
        """Normalises an array of shape ``[batch, time, width]``."""
        return channels_last(seasonal_norm(channels_first(x), self.scale[...], self.bias[...]))


def _gelu(x: jax.Array) -> jax.Array:
    """The exact GELU of the original. `jax.nn.gelu` is an approximation by default."""
    return 0.5 * x * (1 + jax.lax.erf(x * math.sqrt(0.5)))
