"""The recipe on ETTh1, and then with each of its parts undone in turn.

python -m experiments.sweep --config=experiments/configs/ablation.py
"""

from typing import Any

import autoformer_jax as af

_SWITCHES = "network", "keep_levels", "bridge", "linear_start", "mark_effects", "normalize"


def get_config() -> af.Config:
    points: list[dict[str, Any]] = [
        {},
        *({f"model.{name}": False} for name in (*_SWITCHES, "positions")),
        {"model.embedding": "timeF"},
        {"model.circular": True},
        {"model.lag_sharing": "batch"},
        {"model.lags": 1},
        {"train.spectrum_weight": 0.0},
        {"train.loss": "mse", "train.spectrum_weight": 0.0},
    ]
    return af.Config(
        data=af.DataConfig(name="ETTh1"),
        train=af.TrainConfig(steps_per_epoch=200),
        sweep=af.SweepConfig(points=points),
    )
