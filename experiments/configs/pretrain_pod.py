"""Pretrains the largest model whose weights fit in 2 MB, on a pod. It has not run on one.

python -m experiments.train --config=experiments/configs/pretrain_pod.py --distributed
"""

import dataclasses

import autoformer_jax as af
from experiments.configs.pretrain import pretraining
from experiments.configs.pretrain_gpu import LARGEST


def get_config() -> af.Config:
    model = dataclasses.replace(LARGEST, precision="bfloat16")
    return pretraining(model, batch_size=8192, steps=200_000)
