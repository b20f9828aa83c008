import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af

# A Thursday, day 60 of its year, in ISO week 9.
LEAP_DAY = pd.DatetimeIndex(["2024-02-29 17:47:30"])
FEATURES = [30 / 59, 47 / 59, 17 / 23, 3 / 6, 28 / 30, 59 / 365]


@pytest.mark.parametrize(
    ("resolution", "expected"),
    [
        ("second", FEATURES),
        ("minute", FEATURES[1:]),
        ("hour", FEATURES[2:]),
        ("day", FEATURES[3:]),
        ("week", [28 / 30, 8 / 52]),
        ("month", [1 / 11]),
    ],
)
def test_features(resolution, expected):
    features = af.data.time_features(LEAP_DAY, resolution)
    np.testing.assert_allclose(features + 0.5, [expected], atol=1e-6)


def test_indices():
    assert af.data.time_indices(LEAP_DAY, "hour").tolist() == [[2, 29, 3, 17]]
    assert af.data.time_indices(LEAP_DAY, "minute").tolist() == [[2, 29, 3, 17, 3]]
