"""ETTh1 at horizon 96, with a narrow model that trains on a CPU in minutes.

python -m experiments.train --config=experiments/configs/etth1.py
"""

import autoformer_jax as af


def get_config() -> af.Config:
    return af.Config(
        data=af.DataConfig(name="ETTh1", context=96, horizon=96),
        model=af.AutoformerConfig(d_model=16, d_ff=32),
        train=af.TrainConfig(learning_rate=3e-3, schedule="cosine", epochs=4),
    )
