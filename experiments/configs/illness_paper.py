"""ILI, with the paper's sizes and training recipe.

python -m experiments.train --config=experiments/configs/illness_paper.py
"""

import autoformer_jax as af


def get_config() -> af.Config:
    return af.Config.paper("national_illness")
