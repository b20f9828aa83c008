"""ETTh1 at horizon 96: PatchTST and iTransformer, trained as for their published errors.

python -m experiments.sweep --config=experiments/configs/etth1_baselines_paper.py
"""

import autoformer_jax as af


def get_config() -> af.Config:
    return af.Config(
        data=af.DataConfig(name="ETTh1"),
        train=af.Config.paper("ETTh1").train,  # The iTransformer paper keeps to Autoformer's.
        sweep=af.SweepConfig(over={"model.name": ("patchtst", "itransformer")}, repeats=3),
    )
