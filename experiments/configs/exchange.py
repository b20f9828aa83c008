"""Exchange, with the default recipe. What differs from it was chosen on validation.

python -m experiments.train --config=experiments/configs/exchange.py
"""

import autoformer_jax as af


def get_config() -> af.Config:
    return af.Config(
        data=af.DataConfig(name="exchange_rate"),
        model=af.AutoformerConfig(line_share=0.5),
        train=af.TrainConfig(steps_per_epoch=50, sign_flips=True),
    )
