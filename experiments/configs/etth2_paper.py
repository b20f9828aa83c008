"""ETTh2, with the paper's sizes and training recipe.

python -m experiments.train --config=experiments/configs/etth2_paper.py
"""

import autoformer_jax as af


def get_config() -> af.Config:
    return af.Config.paper("ETTh2")
