"""Electricity, with the paper's sizes and training recipe.

python -m experiments.train --config=experiments/configs/electricity_paper.py
"""

import autoformer_jax as af


def get_config() -> af.Config:
    return af.Config.paper("electricity")
