"""ETTh1 at horizon 96, with DLinear.

python -m experiments.train --config=experiments/configs/etth1_dlinear.py
"""

import autoformer_jax as af


def get_config() -> af.Config:
    return af.Config(
        data=af.DataConfig(name="ETTh1", context=96, horizon=96),
        model=af.models.DLinearConfig(),
        train=af.TrainConfig(
            clip_norm=None,
            loss="mse",
            spectrum_weight=0.0,
            epochs=10,
            patience=3,
            steps_per_epoch=None,
        ),
    )
