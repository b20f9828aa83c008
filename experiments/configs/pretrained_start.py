"""The pretrained model, fine-tuned under the benchmarks' protocol.

python -m experiments.train --config=experiments/configs/pretrained_start.py --data.name=ETTh2
"""

import autoformer_jax as af


def get_config() -> af.Config:
    return af.Config(
        data=af.DataConfig(name="exchange_rate"),
        model=af.models.PretrainedConfig(sampled_steps=16),
        train=af.TrainConfig(
            loss="pinball", learning_rate=3e-4, batch_size=8, epochs=4, steps_per_epoch=100
        ),
    )
