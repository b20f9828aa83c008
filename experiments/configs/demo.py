"""Sines of period 24, 48 and 168 plus noise. It needs no download.

python -m experiments.train --config=experiments/configs/demo.py
"""

import autoformer_jax as af


def get_config() -> af.Config:
    return af.Config(data=af.DataConfig(name="sines", context=192, horizon=48))
