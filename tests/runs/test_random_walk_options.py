"""The two options for series that are near a random walk: sign flips, and the line's share."""

import dataclasses

import numpy as np
import pandas as pd

import autoformer_jax as af
from tests.samples import noise

TABLE = pd.DataFrame({"y": np.cumsum(0.5 + noise(600, seed=0))})
BRIEF = af.TrainConfig(epochs=1, steps_per_epoch=300, learning_rate=0.03)
START = af.AutoformerConfig(network=False)


def fitted(model, train=BRIEF):
    forecaster = af.Forecaster(8, context=16, model=model, train=train, verbose=False)
    return forecaster.fit(TABLE, refit=False)


def test_with_sign_flips_a_drift_is_not_learned():
    calm = TABLE.assign(y=100.0)
    plain, flipped = (
        fitted(START, dataclasses.replace(BRIEF, sign_flips=flips)) for flips in (False, True)
    )
    rise, rest = (x.predict(calm)["forecast"].iloc[-1] - 100 for x in (plain, flipped))
    assert rise > 2 > 1 > abs(rest)


def test_the_lines_share_is_mixed_in_after_training_and_is_saved(tmp_path):
    own, line = (fitted(x).predict(TABLE)["forecast"] for x in (START, af.models.LineConfig()))
    fitted(dataclasses.replace(START, line_share=0.25)).save(tmp_path / "mixed")
    mixed = af.Forecaster.load(tmp_path / "mixed").predict(TABLE)["forecast"]
    np.testing.assert_allclose(mixed, 0.75 * own + 0.25 * line, atol=1e-3)
