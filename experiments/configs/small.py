"""A small recipe for the synthetic series.

python -m experiments.train --config=experiments/configs/small.py --data.name=jump
"""

import autoformer_jax as af


def get_config() -> af.Config:
    return af.Config(
        data=af.DataConfig(name="sines", context=96, horizon=48),
        model=af.AutoformerConfig(d_model=64, d_ff=128, encoder_layers=2, decoder_layers=2, lags=3),
        train=af.TrainConfig(
            optimizer="adamw", learning_rate=1e-3, schedule="cosine", batch_size=32, epochs=20
        ),
    )
