"""The part of the pretrained model that reads the recent rows themselves.

Autoformer's encoder reads what the candidates leave of them. Each step to forecast then averages
the rows that are like it, by their phase, their kind of day, their height and their age.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from autoformer_jax import layers
from autoformer_jax.layers.initial import dense
from autoformer_jax.models.zero_shot.evidence import SCORED_ROWS, fading
from autoformer_jax.models.zero_shot.summary import SeriesSummary
from autoformer_jax.ops.cycles import delay

# A token stands for so many rows. The encoder's moving averages span so many, and it keeps so many
# lags.
_PATCH, _WINDOW, _LAGS = 4, 7, 3
# The tokens over which the weight of the past falls by e, in each summary of the encoder's output.
_SPANS = (0.05, 2, 8, 64)
_ROW_FEATURES, _ROW_WIDTH = 8, 12
# Each head weighs these ways in which a row may be like a step, by about so much at first.
READER_HEADS, _LIKENESSES = (
    3,
    np.array(
        [
            # Phase in each period, kind of day, height, age
            (6.0, 0.3, 1.0, 0.1, 0.3),
            (0.1, 0.1, 0.1, 3.0, 0.3),
            (1.0, 1.0, 0.3, 0.3, 1.5),
        ],
        np.float32,
    ),
)
_MASKED = -1e9
# What `Reader.recall` gives for each head, beside the learned values.
MEASURES = 3
RECALLED = READER_HEADS * (_ROW_WIDTH + MEASURES)


class Rows(NamedTuple):
    """What the reader has made of the recent rows.

    Attributes:
        summary: ``[width]``, of all of them.
        values: ``[rows, values]``: each one's rest, its square and its change's size, and what was
            learned.
        logits: ``[rows, heads]``, how much each counts for any step.
        curve: ``[rows]``, the curve that the rest is measured from.
        level: The mean that has been taken from the rest.
    """

    summary: jax.Array
    values: jax.Array
    logits: jax.Array
    curve: jax.Array
    level: jax.Array


class Reader(nnx.Module):
    """Takes one series. Its encoder has ``depth`` layers of ``channels``."""

    def __init__(
        self, width: int, channels: int, depth: int, *, bfloat16: bool, rngs: nnx.Rngs
    ) -> None:
        self.embedding = dense(_PATCH * _ROW_FEATURES, channels, rngs=rngs)
        self.encoder = nnx.List(
            layers.EncoderLayer(
                mixer=layers.AutoCorrelationLayer(
                    channels, lags=_LAGS, bfloat16=bfloat16, rngs=rngs
                ),
                feed_forward=layers.FeedForward(
                    channels,
                    2 * channels,
                    "relu",
                    bias=True,
                    sees_trend=True,
                    bfloat16=bfloat16,
                    rngs=rngs,
                ),
                decomposition=layers.Decomposition(_WINDOW),
            )
            for _ in range(depth)
        )
        self.to_summary = dense(len(_SPANS) * channels, width, 0, rngs=rngs)
        self.to_values = dense(channels, _PATCH * _ROW_WIDTH, 0.3, rngs=rngs)
        self.to_logits = dense(channels, _PATCH * READER_HEADS, 0.3, rngs=rngs)
        self.likeness = dense(width, _LIKENESSES.size, 0.1, rngs=rngs)

    def __call__(self, summary: SeriesSummary, curve: jax.Array, unit: jax.Array) -> Rows:
        """Reads the series less a ``[rows]`` curve, whose usual error is ``unit``."""
        x, weights = summary.series.values[-len(curve) :], summary.series.weights[-len(curve) :]
        count = weights.sum().clip(1)
        level = (x - curve) @ weights / count
        rest, pairs = (x - curve - level) * weights, weights * delay(weights, 1)
        change, age = (rest - delay(rest, 1)) * pairs / unit, np.arange(len(x), dtype=x.dtype)[::-1]
        peers = summary.beside[1] / (abs(summary.beside[1]) @ weights / count + 1e-6)
        spread = abs(rest).sum() / count + unit / 4
        own = [rest / spread, change, abs(change), x, x - x[-1], peers, 2 - np.log1p(age) / 2]
        features = (
            jnp.stack([*(y / (1 + abs(y) / 4) for y in own), 1 + 0 * x], 1) * weights[:, None]
        )
        # The encoder's lags wrap around, so it always gets as many rows.
        features = jnp.pad(features, [(SCORED_ROWS - len(x), 0), (0, 0)])
        tokens = self.embedding(features.reshape(1, SCORED_ROWS // _PATCH, -1))
        trend = jnp.zeros_like(tokens)
        for layer in self.encoder:
            tokens, trend, _ = layer(tokens, trend)
        present = features[:, -1].reshape(-1, _PATCH).max(axis=1, keepdims=True)
        tokens = jax.nn.relu(tokens + trend)[0]
        kernel = fading(len(tokens), _SPANS, x.dtype) * present
        means = (kernel / kernel.sum(axis=0, keepdims=True).clip(1e-6)).T @ tokens
        learned, logits = (
            to(tokens).reshape(SCORED_ROWS, -1)[-len(x) :]
            for to in (self.to_values, self.to_logits)
        )
        measures = jnp.stack([rest, rest**2, abs(change) * unit], axis=1)
        return Rows(
            summary=self.to_summary(means.ravel()),
            values=jnp.concatenate([measures, learned], axis=1),
            logits=jnp.where(weights[:, None] > 0, logits, _MASKED),
            curve=curve,
            level=level,
        )

    def recall(
        self, rows: Rows, summary: SeriesSummary, state: jax.Array, curve: jax.Array
    ) -> jax.Array:
        """Returns ``[steps, heads, values]``: means of the rows that are like each step.

        ``state`` is ``[steps, width]``, and ``curve`` has the height of each step.
        """
        chex.assert_equal_shape_prefix([state, curve, summary.steps], 1)
        dtype, length = state.dtype, len(rows.curve)
        time, ahead = np.arange(-length, 0, dtype=dtype), summary.steps.astype(dtype)

        def waves(time: jax.Array) -> list[jax.Array]:
            angles = 2 * np.pi * time[None] / summary.periods.steps[:, None]
            return [*jnp.cos(angles), *jnp.sin(angles)]

        # Each likeness is a product of what the step has and what the row has.
        off, ones = 2 * summary.beside[0] - 1, jnp.ones_like(curve)
        keys = [*waves(jnp.asarray(time)), off, rows.curve, -(rows.curve**2) / 2, -np.log(-time)]
        queries = jnp.stack([*waves(ahead), 2 * summary.is_off - 1, curve, ones, ones], axis=1)
        logs = self.likeness(state).reshape(len(state), *_LIKENESSES.shape)
        sizes = _LIKENESSES[None].astype(dtype) * jnp.exp(5 * jnp.tanh(logs / 5))
        queries = queries[:, None] * sizes[..., np.array([0, 1, 0, 1, 2, 3, 3, 4])]
        scores = queries @ jnp.stack(keys) + rows.logits.T[None]
        odds = jnp.exp(scores - jax.lax.stop_gradient(scores.max(axis=2, keepdims=True)))
        sums = odds @ jnp.concatenate([rows.values, jnp.ones_like(rows.values[:, :1])], axis=1)
        return sums[..., :-1] / sums[..., -1:]
