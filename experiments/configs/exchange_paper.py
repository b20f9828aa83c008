"""Exchange, with the paper's sizes and training recipe.

python -m experiments.train --config=experiments/configs/exchange_paper.py
"""

import autoformer_jax as af


def get_config() -> af.Config:
    return af.Config.paper("exchange_rate")
