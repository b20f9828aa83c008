"""The model and the training that a user's table gets by default."""

from autoformer_jax.models import AutoformerConfig
from autoformer_jax.training.config import TrainConfig

MODEL = AutoformerConfig(
    d_ff=64, encoder_layers=1, window=97, factor=20, dropout=0.0, trend_map="stepwise"
)
# A fixed number of steps, so that a small table is trained enough and a large one in minutes.
TRAINING = TrainConfig(learning_rate=0.01, loss="mae", epochs=8, steps_per_epoch=250)
