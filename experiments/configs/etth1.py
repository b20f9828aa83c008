"""ETTh1 at horizon 96, with a narrow model that trains on a CPU in about a minute.

python -m experiments.train --config=experiments/configs/etth1.py
"""

import autoformer_jax as af


def get_config() -> af.Config:
    return af.Config(
        data=af.DataConfig(name="ETTh1", context=96, horizon=96),
        # This factor keeps 91 of the 96 lags. On validation it is better than the paper's 3, and
        # steadier from seed to seed.
        model=af.AutoformerConfig(d_model=16, d_ff=32, factor=20),
        train=af.TrainConfig(learning_rate=3e-3, schedule="cosine", epochs=4),
    )
