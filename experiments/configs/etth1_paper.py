"""ETTh1 at horizon 96, with the paper's sizes and training recipe. It wants an accelerator.

python -m experiments.train --config=experiments/configs/etth1_paper.py
"""

import autoformer_jax as af


def get_config() -> af.Config:
    # Every setting of the paper is spelt out, so that no change of a default can move it.
    return af.Config(
        data=af.DataConfig(name="ETTh1", context=96, horizon=96),
        model=af.AutoformerConfig(
            d_model=512,
            d_ff=2048,
            encoder_layers=2,
            decoder_layers=1,
            window=25,
            factor=3.0,
            dropout=0.05,
            activation="gelu",
            embedding="timeF",
        ),
        train=af.TrainConfig(
            optimizer="adam",
            learning_rate=1e-4,
            schedule="halving",
            loss="mse",
            batch_size=32,
            epochs=10,
            patience=3,
            steps_per_dispatch=4,  # A step takes seconds on a CPU, and Ctrl-C waits for them all.
        ),
    )
