"""Makes weights for the pretrained model from synthetic series alone, on two cores.

python -m experiments.train --config=experiments/configs/pretrain.py
"""

import optax

import autoformer_jax as af


def muon(learning_rate: float) -> optax.GradientTransformation:
    """Returns the optimiser: Muon for the matrices, and Adam for the rest."""
    own = optax.contrib.muon(learning_rate, beta=0.9, weight_decay=0.03, consistent_rms=0.2)
    # Of millions of random windows one may overflow, which must not end a run of hours.
    return optax.chain(optax.zero_nans(), own)


def pretraining(model: af.models.PretrainedConfig, *, batch_size: int, steps: int) -> af.Config:
    """Returns the config that trains this model on windows of its ``training_context``."""
    return af.Config(
        data=af.DataConfig(
            corpus=("synthetic",),
            context=model.training_context,
            horizon=720,
            past=("past",),
            future=("future_1", "future_2"),
        ),
        model=model,
        train=af.TrainConfig(
            loss="pinball",
            spectrum_weight=0,
            select_by="pinball",
            optimizer=muon,
            learning_rate=2e-3,
            warmup_steps=100,
            batch_size=batch_size,
            epochs=1,
            steps_per_epoch=steps,
            steps_per_dispatch=4,
            checkpoint_every=500,
        ),
    )


def get_config() -> af.Config:
    model = af.models.PretrainedConfig(weights="random", sampled_steps=21, recent=1024)
    return pretraining(model, batch_size=64, steps=24_000)
