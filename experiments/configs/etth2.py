"""ETTh2, with the default recipe. What differs from it was chosen on validation.

python -m experiments.train --config=experiments/configs/etth2.py
"""

import autoformer_jax as af


def get_config() -> af.Config:
    return af.Config(
        data=af.DataConfig(name="ETTh2"),
        model=af.AutoformerConfig(dropout=0.3),
        train=af.TrainConfig(steps_per_epoch=100, average=0.99),
    )
