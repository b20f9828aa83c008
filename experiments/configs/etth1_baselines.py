"""ETTh1 at horizon 96: our recipe beside today's baselines, all with the same training.

python -m experiments.sweep --config=experiments/configs/etth1_baselines.py
"""

import autoformer_jax as af

MODELS = ("autoformer", "patchtst", "itransformer", "dlinear", "zero_shot")


def get_config() -> af.Config:
    return af.Config(
        data=af.DataConfig(name="ETTh1"),
        train=af.TrainConfig(steps_per_epoch=200),
        sweep=af.SweepConfig(over={"model.name": MODELS}, repeats=3),
    )
