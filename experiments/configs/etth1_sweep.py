"""ETTh1 at horizon 96: eight short runs over the window, the lags and the learning rate.

python -m experiments.sweep --config=experiments/configs/etth1_sweep.py
"""

import autoformer_jax as af


def get_config() -> af.Config:
    return af.Config(
        data=af.DataConfig(name="ETTh1", context=96, horizon=96),
        train=af.TrainConfig(epochs=2, steps_per_epoch=100),
        sweep=af.SweepConfig(
            over={
                "model.window": [25, 49],
                "model.lags": [2, 6],
                "train.learning_rate": [1e-3, 3e-3],
            }
        ),
    )
