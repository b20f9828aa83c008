"""The paper's model at a small size, for the synthetic series.

python -m experiments.train --config=experiments/configs/small.py --data.name=jump
"""

import autoformer_jax as af


def get_config() -> af.Config:
    return af.Config(
        data=af.DataConfig(name="sines", context=96, horizon=48),
        model=af.AutoformerConfig.paper(d_model=64, d_ff=128, decoder_layers=2, lags=3),
        train=af.TrainConfig(
            optimizer="adamw",
            learning_rate=1e-3,
            clip_norm=None,
            loss="mse",
            spectrum_weight=0.0,
            epochs=20,
            patience=3,
            steps_per_epoch=None,
        ),
    )
