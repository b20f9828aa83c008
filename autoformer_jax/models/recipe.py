"""Our recipe: a linear forecast, which the paper's Autoformer corrects on tokens."""

import dataclasses
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from autoformer_jax import layers
from autoformer_jax.batch import Inputs, Outputs, Shapes
from autoformer_jax.config_fields import document_inherited_fields
from autoformer_jax.layers import ForwardOptions
from autoformer_jax.layers.basic import CircularProjection, Linear, Projection, TimeMap, zeroed
from autoformer_jax.layers.encoder_decoder import Correlations, decoder_start
from autoformer_jax.layers.initial import filled
from autoformer_jax.models.autoformer import ArrayMap, PaperAutoformer, outputs_with_lags
from autoformer_jax.models.baselines.linear import line_outputs, move_towards
from autoformer_jax.models.recipe_config import NO_ADDITIONS, RecipeConfig
from autoformer_jax.models.registry import register
from autoformer_jax.ops.layout import channels_first, channels_last
from autoformer_jax.ops.normalization import centre_and_spread
from autoformer_jax.ops.ridge import steps_seen

# Added to a window's variance, in units of the series'. A calm window is then not blown up, and
# what follows it may still move.
_VARIANCE_FLOOR = 0.3


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScaledWindow:
    """A window in the network's units, with what it takes to undo them.

    Attributes:
        history: Every channel. Only the targets are changed, so a covariate keeps its level.
        forecast: The targets over the horizon.
        scale: The deviation that the targets were divided by.
        level: The mean that was taken from them.
        effects: The marks' effects over the horizon.
    """

    history: jax.Array
    forecast: jax.Array
    scale: jax.Array | float = 1.0
    level: jax.Array | float = 0.0
    effects: jax.Array | float = 0.0

    def restored(self, x: jax.Array) -> jax.Array:
        """Returns ``x`` in the units of the inputs, without the marks' effects."""
        return x * self.scale + self.level


class InitialForecast(nnx.Module):
    """Takes out the marks' effects, normalises, and maps the history to the horizon.

    With none of the three turned on, the forecast is the history's mean.
    """

    def __init__(self, config: RecipeConfig, shapes: Shapes, *, rngs: nnx.Rngs) -> None:
        self.shapes, self.normalize = shapes, config.normalize
        # An effect that is linear in a table's row number would mean nothing.
        self.effects = (
            zeroed(Linear(shapes.marks, len(shapes.targets), bias=False, rngs=rngs))
            if config.mark_effects and shapes.marks and config.needs.marks != "indices"
            else None
        )
        sizes = shapes.context, shapes.horizon
        self.line = zeroed(TimeMap(*sizes, rngs=rngs)) if config.linear_start else None

    def __call__(self, inputs: Inputs) -> ScaledWindow:
        history, targets = channels_first(inputs.history), self.shapes.targets
        own, undo = history[np.array(targets)], {}
        if self.effects is not None:
            own -= self.effects(channels_first(inputs.history_marks))
            undo["effects"] = self.effects(channels_first(inputs.future_marks))
        mean, variance = centre_and_spread(own)
        if self.normalize:
            scale = jnp.sqrt(variance + _VARIANCE_FLOOR).astype(own.dtype)
            undo |= {"level": mean, "scale": scale}
            own, mean = (own - mean) / scale, jnp.zeros_like(mean)
        forecast = jnp.repeat(mean, self.shapes.horizon, axis=-1)
        return ScaledWindow(
            history=with_channels(history, targets, own) if undo else history,
            forecast=forecast if self.line is None else forecast + self.line(own - mean),
            **undo,
        )


def with_channels(x: jax.Array, positions: tuple[int, ...], channels: jax.Array) -> jax.Array:
    """Returns ``x`` with ``channels`` at those positions of its first axis."""
    if positions == tuple(range(len(x))):
        return channels
    return x.at[np.array(positions)].set(channels)


_PAPER: dict[str, Any] = NO_ADDITIONS | {
    **{"d_model": 512, "d_ff": 2048, "encoder_layers": 2, "decoder_layers": 1, "window": 25},
    **{"factor": 3.0, "dropout": 0.05, "activation": "gelu", "embedding": "timeF", "heads": 8},
    **{"lag_sharing": "batch", "edges": "repeat", "lag_zero": True, "by_magnitude": False},
    **{"smoothing": 0, "memory": "oldest"},
}


@register
@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True)
class AutoformerConfig(RecipeConfig):
    """The settings of Autoformer.

    The defaults are our recipe, which is a small Autoformer with several additions that can each be
    turned off. ``AutoformerConfig.paper()`` gives the paper's model.
    """

    name: str = "autoformer"

    @classmethod
    def paper(cls, **changes: Any) -> "AutoformerConfig":
        """Returns the config of the paper's model, at the paper's size.

        Args:
            **changes: The settings to change from the paper's values.

        Example:
            >>> import autoformer_jax as af
            >>> config = af.AutoformerConfig.paper(dropout=0.2)
            >>> config.d_model, config.encoder_layers, config.dropout
            (512, 2, 0.2)
        """
        return cls(**_PAPER | changes)

    def build(self, shapes: Shapes, *, rngs: nnx.Rngs) -> "Autoformer":
        """Returns the model for windows of these shapes, with weights drawn from ``rngs``."""
        return Autoformer(self, shapes, rngs=rngs)


class Autoformer(PaperAutoformer):
    """The Autoformer model, as a Flax NNX module.

    With ``AutoformerConfig.paper()``, it is the paper's model. With the default config, it first
    makes a linear forecast, which the encoder and the decoder then correct. Call it with `Inputs`,
    and it returns `Outputs`. `models.Model` describes the options of that call.

    Args:
        config: The model's settings.
        shapes: The sizes of the model's inputs and outputs.
        rngs: The random streams for the initial weights.

    Example:
        >>> import jax, numpy as np
        >>> from flax import nnx
        >>> import autoformer_jax as af
        >>> shapes = af.Shapes(context=96, horizon=24, channels=3, marks=0)
        >>> model = af.Autoformer(af.AutoformerConfig(), shapes, rngs=nnx.Rngs(0))
        >>> inputs = af.Inputs(
        ...     history=np.ones((8, 96, 3)),
        ...     history_marks=np.zeros((8, 96, 0)),  # There are no calendar features here.
        ...     future_marks=np.zeros((8, 24, 0)),
        ... )
        >>> jax.jit(lambda model, inputs: model(inputs))(model, inputs).forecast.shape
        (8, 24, 3)
    """

    config: AutoformerConfig

    def __init__(self, config: AutoformerConfig, shapes: Shapes, *, rngs: nnx.Rngs) -> None:
        self.config, self.shapes, self.tokens = config, shapes, config.tokens_for(shapes)
        tokens, width = self.tokens, config.d_model
        self.start = InitialForecast(config, shapes, rngs=rngs)  # Stored weights have this name.
        sizes = steps_seen(shapes.context), shapes.horizon
        self.line = nnx.Variable(filled(sizes)) if config.line_share else None
        if not config.network:
            return
        super().__init__(config, shapes, rngs=rngs)
        self.bridge = TimeMap(tokens.context, tokens.horizon, rngs=rngs) if config.bridge else None
        self.static_embedding = (
            layers.StaticEmbedding(shapes.static, shapes.categories, width, rngs=rngs)
            if shapes.static or shapes.categories
            else None
        )
        self.quantile_gaps = nnx.List(
            zeroed(Linear(width, tokens.outputs, bias=True, rngs=rngs)) for _ in self._levels
        )

    def solved(self, line: Callable[[], np.ndarray], share: float = 1.0) -> "Autoformer":
        """Returns the model with the least-squares weights of its ``line_share`` set."""
        if self.line is None:
            return self
        copy = nnx.clone(self)
        move_towards(cast(Any, copy.line), line(), share)
        return copy

    def forward(self, inputs: Inputs, options: ForwardOptions) -> Outputs:
        """Computes the outputs for a batch. To run the model, call the model itself."""
        config, shapes = self.config, self.shapes
        plain = all(getattr(config, name) == value for name, value in NO_ADDITIONS.items())
        if plain and self.static_embedding is None:
            return super().forward(inputs, options)

        window = self.start(inputs)
        trend, seasonal, lags = window.forecast, jnp.zeros_like(window.forecast), Correlations()
        gaps: list[jax.Array] = []
        if config.network:
            added, seasonal, gaps, lags = self._corrections(window, inputs, options)
            trend += added
        forecast = channels_last(window.restored(trend + seasonal) + window.effects)
        trend = channels_last(window.restored(trend))
        if self.line is not None and not options.training:
            line = line_outputs(self.line[...], shapes.select_targets(inputs.history))
            forecast += config.line_share * (line.forecast - forecast)
        if config.linear_start:  # It holds the season too, so the decoder's sum is no trend.
            whole = jnp.concatenate([shapes.select_targets(inputs.history), forecast], axis=1)
            trend = layers.Decomposition(edges=config.edges)(whole, options)[1][:, shapes.context :]
        gaps = [channels_last(jax.nn.softplus(gap) * window.scale) for gap in gaps]
        quantiles = self._quantiles(forecast, gaps)
        return outputs_with_lags(lags, forecast=forecast, trend=trend, quantiles=quantiles)

    def _corrections(
        self, window: ScaledWindow, inputs: Inputs, options: ForwardOptions
    ) -> tuple[jax.Array, jax.Array, list[jax.Array], Correlations]:
        """Runs the encoder and the decoder on tokens.

        Returns:
            The additions to the trend and to the seasonal part, and the gaps between quantiles,
            each as ``[targets, batch, horizon]``; and the lags, in steps.
        """
        tokens, inner = self.tokens, self.tokens.options(options)

        def embed(embedding: layers.Embedding, values: Any, marks: Any, *, ahead: bool) -> Any:
            x = embedding(tokens.of_values(values, ahead), tokens.of_marks(marks, ahead))
            if self.static_embedding is None:
                return x
            return x + self.static_embedding(inputs).repeat(tokens.sequences, axis=0)[:, None]

        marks = channels_first(inputs.history_marks)
        x = embed(self.encoder_embedding, window.history, marks, ahead=False)
        encoded, trend, encoder_lags = self._encode(x, inner)

        first = self.shapes.context - tokens.overlap * tokens.patch
        marks = jnp.concatenate([marks[..., first:], channels_first(inputs.future_marks)], axis=-1)
        values = self._decoder_values(window, first, options)
        x = embed(self.decoder_embedding, values, marks, ahead=True)
        if self.bridge is not None:
            whole = encoded + trend if self.config.keep_levels else encoded
            carried = self.bridge(channels_first(whole))
            x += channels_last(jnp.pad(carried, [(0, 0), (0, 0), (tokens.overlap, 0)]))
        decoded, trend, decoder_lags, added = self._decode(x, encoded, inner)

        def ahead(x: jax.Array) -> jax.Array:
            return channels_first(x)[..., tokens.overlap :]

        seasonal = channels_first(self.projection(channels_last(ahead(decoded))))
        gaps = [tokens.to_steps(gap(ahead(decoded + trend))) for gap in self.quantile_gaps]
        lags = jax.tree.map(tokens.by_window, encoder_lags + decoder_lags)
        lags = [dataclasses.replace(found, lags=found.lags * tokens.patch) for found in lags]
        return tokens.to_steps(ahead(added)), tokens.to_steps(seasonal), gaps, lags

    def _decoder_values(
        self, window: ScaledWindow, first: int, options: ForwardOptions
    ) -> jax.Array:
        """Returns the history from step ``first`` and the linear forecast, or else equation 2's."""
        shapes, history = self.shapes, window.history
        if not self.config.linear_start:
            history = channels_last(history)
            seasonal, _ = layers.Decomposition(edges=self.config.edges)(history, options)
            overlap = shapes.context - first
            return channels_first(decoder_start(history, seasonal, overlap, shapes.horizon)[0])
        future = jnp.zeros((*history.shape[:2], shapes.horizon), history.dtype)
        future = with_channels(future, shapes.targets, window.forecast)
        return jnp.concatenate([history[..., first:], future], axis=-1)

    @property
    def _levels(self) -> list[float]:
        """The quantiles' levels but for the median, which is the forecast."""
        return [level for level in self.config.quantiles if level != 0.5]

    def _quantiles(self, median: jax.Array, gaps: list[jax.Array]) -> dict[float, jax.Array]:
        """Adds up positive gaps outwards from the median, so that quantiles never cross."""
        by_level = dict(zip(self._levels, gaps, strict=True))
        return {
            level: sum((gap for at, gap in by_level.items() if 0.5 < at <= level), median)
            - sum(gap for at, gap in by_level.items() if level <= at < 0.5)
            for level in self.config.quantiles
        }

    def _make_embedding(self, length: int, rngs: nnx.Rngs) -> layers.Embedding:
        config, tokens = self.config, self.tokens
        return layers.Embedding(
            tokens.inputs,
            self.shapes.marks,
            config.d_model,
            config.embedding,
            patch=tokens.patch,
            circular=config.circular,
            positions=(tokens.sequences, length) if config.positions else None,
            rngs=rngs,
        )

    def _make_projection(self, rngs: nnx.Rngs, *, of_trend: bool) -> ArrayMap:
        sizes = self.config.d_model, self.tokens.outputs
        made = (
            CircularProjection(*sizes, initializer="uniform", rngs=rngs)
            if of_trend and self.config.circular
            else Projection(*sizes, bias=not of_trend, rngs=rngs)
        )
        return zeroed(made) if self.config.linear_start else made

    def _make_norm(self) -> ArrayMap | None:
        return None if self.config.keep_levels else super()._make_norm()
