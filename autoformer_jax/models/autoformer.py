"""Autoformer (Wu, Xu, Wang and Long, NeurIPS 2021)."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from autoformer_jax import ops
from autoformer_jax.data.windows import Inputs, Shapes
from autoformer_jax.layers.basic import CircularConvolution, Linear, SeasonalNorm, TimeMap, zeroed
from autoformer_jax.layers.blocks import DecoderLayer, EncoderLayer, Pass
from autoformer_jax.layers.embedding import Embedding
from autoformer_jax.layers.start import Start, Started, with_rows
from autoformer_jax.models.autoformer_config import AutoformerConfig
from autoformer_jax.models.base import Call, Model, Parts
from autoformer_jax.ops.lags import Selection


class Autoformer(Model):
    """A start, which the encoder and decoder correct. `Model` says how it is called."""

    config: AutoformerConfig

    def __init__(self, config: AutoformerConfig, shapes: Shapes, *, rngs: nnx.Rngs) -> None:
        self.config, self.shapes, self.tokens = config, shapes, config.tokens_for(shapes)
        # An effect that is linear in a table's row number would mean nothing.
        effects = config.mark_effects and shapes.marks and config.marks != "indices"
        self.start = Start(
            shapes.targets,
            shapes.horizon,
            effects=zeroed(Linear(shapes.marks, len(shapes.targets), bias=False, rngs=rngs))
            if effects
            else None,
            normalize=config.normalize,
            line=zeroed(TimeMap(shapes.context, shapes.horizon, rngs=rngs))
            if config.linear_start
            else None,
        )
        if config.network:
            self._add_network(rngs)

    def _add_network(self, rngs: nnx.Rngs) -> None:
        config, tokens, width = self.config, self.tokens, self.config.d_model
        layer = width, config.d_ff, config.activation

        def embedding(length: int) -> Embedding:
            return Embedding(
                tokens.inputs,
                self.shapes.marks,
                width,
                config.embedding,
                patch=tokens.patch,
                circular=config.circular,
                places=(tokens.sequences, length) if config.positions else None,
                rngs=rngs,
            )

        def output(*, trend: bool) -> Linear | CircularConvolution:
            made = (
                CircularConvolution(width, tokens.outputs, start="uniform", rngs=rngs)
                if trend and config.circular
                else Linear(width, tokens.outputs, bias=not trend, rngs=rngs)
            )
            return zeroed(made) if config.linear_start else made

        self.encoder_embedding = embedding(tokens.context)
        self.encoder = nnx.List(
            EncoderLayer(*layer, rngs=rngs) for _ in range(config.encoder_layers)
        )
        self.decoder_embedding = embedding(tokens.overlap + tokens.horizon)
        self.decoder = nnx.List(
            DecoderLayer(*layer, functools.partial(output, trend=True), rngs=rngs)
            for _ in range(config.decoder_layers)
        )
        self.encoder_norm = None if config.keep_levels else SeasonalNorm(width)
        self.decoder_norm = None if config.keep_levels else SeasonalNorm(width)
        self.projection = output(trend=False)
        self.bridge = TimeMap(tokens.context, tokens.horizon, rngs=rngs) if config.bridge else None

    def _parts(self, inputs: Inputs, call: Call) -> Parts:
        window = self.config.window if call.window is None else call.window
        start = self.start(inputs.history, inputs.history_marks, inputs.future_marks)
        trend, seasonal = start.forecast, jnp.zeros_like(start.forecast)
        blocks: list[ops.AutoCorrelation] = []
        if self.config.network:
            shed, seasonal, blocks = self._network(start, inputs, window, call)
            trend += shed
        forecast = start.restored(trend + seasonal) + start.effects
        if not self.config.linear_start:
            return forecast, start.restored(trend), blocks
        # A linear start holds the season too, so the running sum is no trend.
        whole = jnp.concatenate([inputs.history[np.array(self.shapes.targets)], forecast], axis=-1)
        _, trend = ops.decompose(whole, window=window, edges=self.config.edges, axis=-1)
        return forecast, trend[..., self.shapes.context :], blocks

    def _network(
        self, start: Started, inputs: Inputs, window: int | jax.Array, call: Call
    ) -> Parts:
        """What the decoder adds to the trend and to the seasonal part, and the blocks."""
        tokens, (encoding, decoding) = self.tokens, self._passes(window, call)
        trend: jax.Array | float = 0.0
        blocks = []

        h = self.encoder_embedding(
            tokens.of_values(start.history, ahead=False),
            tokens.of_marks(inputs.history_marks, ahead=False),
        )
        h, level = call.drop(h), jnp.zeros_like(h) if self.config.keep_levels else None
        for encoder_layer in self.encoder:
            h, level, block = call.layer(encoder_layer, run=encoding)(h, level)
            blocks.append(block)
        memory = h if self.encoder_norm is None else self.encoder_norm(h)

        h = self.decoder_embedding(*self._decoder_inputs(start, inputs, window))
        if self.bridge is not None:
            carried = self.bridge(memory if level is None else memory + level)
            h += jnp.pad(carried, [(0, 0), (0, 0), (tokens.overlap, 0)])
        h, level = call.drop(h), jnp.zeros_like(h) if self.config.keep_levels else None
        for decoder_layer in self.decoder:
            h, level, shed, pair = call.layer(decoder_layer, run=decoding)(h, level, memory)
            trend += shed[..., tokens.overlap :]
            blocks.extend(pair)
        h = h if self.decoder_norm is None else self.decoder_norm(h)
        seasonal = self.projection(h[..., tokens.overlap :])
        in_steps = [dataclasses.replace(b, lags=b.lags * tokens.patch, values=None) for b in blocks]
        return (
            tokens.to_steps(jnp.asarray(trend)),
            tokens.to_steps(seasonal),
            jax.tree.map(tokens.by_window, in_steps),
        )

    def _passes(self, window: int | jax.Array, call: Call) -> list[Pass]:
        """The encoder's and the decoder's."""
        keep = (None, None) if call.lags is None else jnp.broadcast_to(call.lags, (2,))
        config = self.config
        shard = call.shard if config.lag_sharing == "batch" else None
        if shard and shard.mask is not None:
            shard = dataclasses.replace(shard, mask=jnp.repeat(shard.mask, self.tokens.sequences))
        return [
            Pass(
                window=self.tokens.window(window),
                edges=config.edges,
                selection=Selection(
                    lags=count,
                    keep=keep[stack],
                    share_lags=shard or False,
                    lag_zero=config.lag_zero,
                    by_magnitude=config.by_magnitude,
                    smoothing=config.smoothing,
                ),
                groups={"head": config.heads, "channel": config.d_model}.get(config.lag_sharing, 1),
                memory=config.memory,
                drop=call.drop,
                bfloat16=config.precision == "bfloat16",
            )
            for stack, count in enumerate(config.lags_for(self.shapes))
        ]

    def _decoder_inputs(
        self, start: Started, inputs: Inputs, window: int | jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Its values and marks. Without a linear start, they are those of equation 2."""
        tokens, history = self.tokens, start.history
        first = self.shapes.context - tokens.overlap * tokens.patch
        future = jnp.zeros((*history.shape[:2], self.shapes.horizon), history.dtype)
        if self.config.linear_start:
            future = with_rows(future, self.shapes.targets, start.forecast)
        else:
            history, _ = ops.decompose(history, window=window, edges=self.config.edges, axis=-1)
        values = jnp.concatenate([history[..., first:], future], axis=-1)
        marks = jnp.concatenate([inputs.history_marks[..., first:], inputs.future_marks], axis=-1)
        return tokens.of_values(values, ahead=True), tokens.of_marks(marks, ahead=True)
