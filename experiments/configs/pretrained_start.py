"""The pretrained model, fine-tuned under the benchmarks' protocol.

python -m experiments.train --config=experiments/configs/pretrained_start.py --data.name=ETTh2
"""

import dataclasses
from typing import Any

import autoformer_jax as af


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShippedConfig(af.models.PretrainedConfig):
    """Starts from the shipped weights."""

    def build(self, shapes: af.Shapes, *, rngs: Any) -> Any:
        shipped = af.training.params_of(af.models.pretrained())
        return af.training.with_params(super().build(shapes, rngs=rngs), shipped)


def get_config() -> af.Config:
    return af.Config(
        data=af.DataConfig(name="exchange_rate"),
        model=ShippedConfig(sampled_steps=16),
        train=af.TrainConfig(
            loss="pinball", learning_rate=3e-4, batch_size=8, epochs=4, steps_per_epoch=100
        ),
    )
