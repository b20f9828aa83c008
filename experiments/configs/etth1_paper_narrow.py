"""ETTh1, with the paper's training recipe at width 32.

python -m experiments.train --config=experiments/configs/etth1_paper_narrow.py
"""

import dataclasses

import autoformer_jax as af


def get_config() -> af.Config:
    paper = af.Config.paper("ETTh1")
    assert isinstance(paper.model, af.AutoformerConfig)
    return dataclasses.replace(paper, model=dataclasses.replace(paper.model, d_model=32, d_ff=128))
