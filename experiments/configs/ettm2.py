"""ETTm2, with the default recipe. What differs from it was chosen on validation.

python -m experiments.train --config=experiments/configs/ettm2.py
"""

import autoformer_jax as af


def get_config() -> af.Config:
    return af.Config(data=af.DataConfig(name="ETTm2"), train=af.TrainConfig(steps_per_epoch=200))
