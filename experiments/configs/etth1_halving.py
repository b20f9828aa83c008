"""ETTh1 at horizon 96: 27 settings, of which a third go on after epochs 1 and 3 of 8.

python -m experiments.sweep --config=experiments/configs/etth1_halving.py
"""

import autoformer_jax as af


def get_config() -> af.Config:
    over: dict[str, list[float]] = {
        "model.window": [25, 49, 97],
        "model.dropout": [0.0, 0.1, 0.3],
        "train.learning_rate": [3e-4, 1e-3, 3e-3],
    }
    return af.Config(
        data=af.DataConfig(name="ETTh1"),
        train=af.TrainConfig(steps_per_epoch=200),
        sweep=af.SweepConfig(over=over, prune=3),
    )
