"""Pretrains the largest model whose weights fit in 2 MB, on one GPU. It has not run on one.

python -m experiments.train --config=experiments/configs/pretrain_gpu.py
"""

import autoformer_jax as af
from experiments.configs.pretrain import pretraining

LARGEST = af.models.PretrainedConfig(
    weights="random", width=160, encoder_width=48, depth=2, training_context=6144, sampled_steps=48
)


def get_config() -> af.Config:
    return pretraining(LARGEST, batch_size=512, steps=100_000)
