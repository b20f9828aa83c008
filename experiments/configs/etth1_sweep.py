"""ETTh1 at horizon 96: twelve narrow models over the window, the lags and the learning rate.

python -m experiments.sweep --config=experiments/configs/etth1_sweep.py
"""

import autoformer_jax as af


def get_config() -> af.Config:
    return af.Config(
        data=af.DataConfig(name="ETTh1", context=96, horizon=96),
        model=af.AutoformerConfig(d_model=16, d_ff=32),
        train=af.TrainConfig(epochs=2, steps_per_dispatch=8),
        sweep=af.SweepConfig(
            over={
                "model.window": [13, 25, 49],
                "model.lags": [4, 48],
                "train.learning_rate": [1e-3, 3e-3],
            }
        ),
    )
