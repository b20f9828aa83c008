import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import autoformer_jax as af
from autoformer_jax.analysis.changes import _segmentations
from autoformer_jax.data import benchmarks
from tests.samples import noise
from tests.tables import hourly, load, meters, untrained

STEPS = np.arange(1500)


def waves(seed):
    return np.sin(2 * np.pi * STEPS / 24) + 0.2 * noise(1500, seed=seed)


def test_segments_are_split_at_the_largest_jump_first_until_none_has_room():
    steps = np.arange(60.0)
    values = 0.1 * steps + 30 * (steps >= 41) + 3 * (steps >= 12) + 0.01 * noise(60)
    found = list(_segmentations(steps, values))
    assert found[:3] == [[60], [41, 60], [12, 41, 60]]
    assert set(np.diff([0, *found[-1]])) <= {4, 5, 6, 7}


@pytest.mark.parametrize("weeks", [3, 4, 6])
@pytest.mark.parametrize("frequency", ["15min", "h"])
def test_a_weekend_is_no_break_and_hides_none(weeks, frequency):
    times = pd.date_range("2024-01-06", periods=2, freq=f"{7 * weeks + 2}D")
    times = pd.date_range(*times, freq=frequency, inclusive="left")
    usual = 10 * np.sin(np.pi * times.hour / 12) - 8 * (times.day_of_week > 4) + noise(len(times))
    assert af.find_change(pd.Series(usual, times)) is None
    jumped = pd.Series(usual + 10 * (times >= "2024-01-17"), times)
    assert af.find_change(jumped).time == pd.Timestamp("2024-01-17")


def test_a_jump_is_found_at_its_row():
    table = benchmarks.jump(6000, 1)
    change = af.find_change(table["value"])
    assert (change.time, change.rows_after) == (table.index[3000], 3000)
    assert change.jump == pytest.approx(3, abs=0.1)


def test_a_doubled_slope_is_found_within_two_days():
    change = af.find_change(benchmarks.slope_change(6000, 1)["value"].to_numpy())
    assert abs(change.time - 5400) <= 48
    assert change.slopes == pytest.approx((0.01, 0.02), rel=0.05)


@given(row=st.integers(100, 1475), seed=st.integers(0, 9))
@example(row=1000, seed=0)
@example(row=1440, seed=0)
def test_a_jump_is_found_wherever_it_falls_in_a_block(row, seed):
    change = af.find_change(pd.Series(waves(seed) + 3 * (row <= STEPS), STEPS + 5000))
    assert (change.time, change.jump) == (5000 + row, pytest.approx(3, abs=0.3))


def test_a_gap_is_no_break_and_hides_none():
    values = np.where((STEPS >= 806) & (STEPS < 1000), np.nan, waves(0))
    assert af.find_change(values) is None
    change = af.find_change(values + 3 * (STEPS >= 900))
    assert (change.time, change.jump) == (1000, pytest.approx(3, abs=0.2))


def test_of_two_breaks_the_later_is_given():
    values = benchmarks.jump(6000, 2)["value"].to_numpy() - 2 * (np.arange(6000) >= 5000)
    assert af.find_change(values).time == 5000


@pytest.mark.parametrize("series", [benchmarks.sines, benchmarks.random_walk])
def test_waves_and_walks_have_none(series):
    assert [af.find_change(series(3000, seed)) for seed in range(3)] == [None] * 3


@pytest.mark.parametrize("values", [[1, 2], np.ones(500), np.arange(500)])
def test_short_constant_and_straight_series_have_none(values):
    assert af.find_change(values) is None


def test_training_since_a_time_is_training_on_the_rows_from_then_on():
    table, roles = meters(), {"series_id": "meter", "targets": "load"}
    cut = load(table, since="2024-01-15 06:00", **roles)
    assert (
        cut.fingerprint() == load(table.query("time >= '2024-01-15 06:00'"), **roles).fingerprint()
    )
    for since, message in [
        ("2025-01-01", "the rows end at"),
        ("03/01/2024", "year first"),
        (1440, "year first"),
    ]:
        with pytest.raises(af.UserError, match=message):
            load(table, since=since, **roles)


def test_a_forecast_since_a_time_repeats_the_later_season_in_place_of_the_earlier_rows():
    table = hourly()
    forecaster, by_hand = untrained(table, calendar=()), table.copy()
    by_hand.loc[372:374, "load"] = table["load"][396:399].to_numpy()
    table.loc[:374, "load"] = 1e6
    cut = forecaster.predict(table, since=table["time"][375], levels=80)
    pd.testing.assert_frame_equal(cut, forecaster.predict(by_hand, levels=80))
    with pytest.raises(af.UserError, match=r"leaves 10 rows .* a season of 24"):
        forecaster.predict(table, since=table["time"][390])
