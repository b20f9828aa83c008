import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.data.marks import Calendar, clock_of, harmonics_of
from autoformer_jax.tables.frequency import DAY, YEAR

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


@pytest.mark.parametrize(
    ("cycles", "step", "expected"),
    [
        (("day", "week", "year"), DAY / 48, [12, 1, 1]),
        (("hour", "day"), DAY / 288, [6, 12]),
        (("week", "year"), DAY, [3, 1]),
        (("year",), YEAR / 4, [2]),
    ],
)
def test_harmonics_stop_at_what_the_step_resolves(cycles, step, expected):
    assert harmonics_of(cycles, step, 12) == expected


def test_cycle_marks():
    day, week = 2 * np.pi * 17.5 / 24, 2 * np.pi * (5 + 17.5 / 24) / 7
    waves = [wave(angle) for angle in (day, 2 * day, week) for wave in (np.sin, np.cos)]
    saturday = pd.DatetimeIndex(["2024-03-02 17:30"], tz="Asia/Tokyo")
    lookups = Calendar("cycles", ("day", "week"), DAY / 4, "hour", 12).lookups(clock_of(saturday))
    marks = np.hstack([table[positions] for table, positions in lookups])
    np.testing.assert_allclose(marks, [[*waves, 1]], 1e-5)


def test_indices():
    assert af.data.time_indices(LEAP_DAY, "hour").tolist() == [[2, 29, 3, 17]]
    assert af.data.time_indices(LEAP_DAY, "minute").tolist() == [[2, 29, 3, 17, 3]]
