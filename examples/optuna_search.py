"""Optuna proposes a batch of settings at a time, and one vmapped sweep trains each batch."""

import optuna

import autoformer_jax as af

study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=4))
for batch in range(2):
    trials = [study.ask() for _ in range(4)]
    points = [{"train.learning_rate": x.suggest_float("rate", 1e-5, 0.1, log=True)} for x in trials]
    config = af.Config(
        data=af.DataConfig(name="sines", rows=600, context=28, horizon=8),
        model=af.models.DLinearConfig(),
        train=af.TrainConfig(epochs=1, steps_per_epoch=32),
        sweep=af.SweepConfig(points=points),
    )
    table = af.sweeps.run(config, f"runs/search/{batch}")
    # A setting's number is its position among the points. One that diverged has NaN.
    for setting, mse in zip(table["setting"], table["validation_mse"], strict=True):
        study.tell(trials[setting], mse)
print(study.best_params)
