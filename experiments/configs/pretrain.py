"""Makes the weights of the pretrained model, from synthetic series alone.

python -m experiments.train --config=experiments/configs/pretrain.py
"""

import optax

import autoformer_jax as af


def muon(learning_rate: float) -> optax.GradientTransformation:
    """Returns the optimiser: Muon for the matrices, and Adam for the rest."""
    return optax.contrib.muon(learning_rate, beta=0.9, weight_decay=0.03, consistent_rms=0.2)


def get_config() -> af.Config:
    return af.Config(
        data=af.DataConfig(
            corpus=("synthetic",),
            context=2048,
            horizon=720,
            past=("past",),
            future=("future_1", "future_2"),
        ),
        model=af.models.PretrainedConfig(sampled_steps=21, recent=1024),
        train=af.TrainConfig(
            loss="pinball",
            spectrum_weight=0,
            select_by="pinball",
            optimizer=muon,
            learning_rate=2e-3,
            warmup_steps=100,
            batch_size=64,
            epochs=1,
            steps_per_epoch=6000,
            steps_per_dispatch=4,
            checkpoint_every=500,
        ),
    )
