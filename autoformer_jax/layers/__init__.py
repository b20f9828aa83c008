"""Flax NNX modules to build models from. They take and return ``[batch, time, channels]``."""

from autoformer_jax.layers.blocks import (
    AutoCorrelationLayer,
    Decomposition,
    FeedForward,
    SeasonalNorm,
)
from autoformer_jax.layers.embedding import Embedding, StaticEmbedding
from autoformer_jax.layers.encoder_decoder import DecoderLayer, EncoderLayer
from autoformer_jax.layers.options import ForwardOptions

__all__ = [
    "AutoCorrelationLayer",
    "DecoderLayer",
    "Decomposition",
    "Embedding",
    "EncoderLayer",
    "FeedForward",
    "ForwardOptions",
    "SeasonalNorm",
    "StaticEmbedding",
]
