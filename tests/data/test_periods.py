import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoformer_jax as af
from experiments import periods
from tests.samples import noise
from tests.tables import hourly, load

STEPS = np.arange(2400)


def wave(period, amplitude=1):
    return amplitude * np.sin(2 * np.pi * STEPS / period)


def test_it_finds_the_periods_of_200_series_and_none_in_noise():
    assert periods.recall()[0] >= 0.95
    assert max(periods.false_alarms(walk=walk) for walk in (False, True)) <= 0.05


def test_strengths_are_shares_of_the_variance_about_the_trend():
    found = af.find_periods(wave(10) + wave(75, 2) + STEPS / 50 + noise(2400))
    assert list(found) == ["period", "strength", "autocorrelation"]
    assert found["period"].tolist() == [75, 10]
    np.testing.assert_allclose(found["strength"], [2 / 3.5, 0.5 / 3.5], atol=0.04)


@pytest.mark.parametrize("shape", [wave(24), STEPS % 24, STEPS % 24 < 8, STEPS % 24 == 0])
def test_neither_multiples_nor_harmonics_are_listed(shape):
    assert af.find_periods(shape + 0.02 * noise(2400))["period"].tolist() == [24]


@given(period=st.floats(2.5, 200), scale=st.sampled_from([1e-9, 1, 1e12]), slope=st.floats(-1, 1))
def test_neither_units_nor_a_trend_move_a_period(period, scale, slope):
    values = scale * (wave(period) + 0.3 * noise(2400) + slope * STEPS + 1000)
    assert af.find_periods(values)["period"][0] == pytest.approx(period, rel=0.02)


@pytest.mark.parametrize("gaps", [STEPS % 168 >= 120, abs(STEPS - 1000) < 100])
def test_gaps_add_no_period(gaps):
    values = np.where(gaps, np.nan, wave(24) + 0.2 * noise(2400))
    assert af.find_periods(values)["period"].tolist() == [24]


def test_dated_values_in_any_order_and_with_gaps_get_durations():
    series = hourly(1000, freq="30min").set_index("time")["load"].sample(frac=0.9, random_state=0)
    found = af.find_periods(series)
    assert found[["period", "duration"]].values.tolist() == [[24, pd.Timedelta(hours=12)]]


@pytest.mark.parametrize("values", [[1.0], wave(4)[:23], np.zeros(99), np.full(99, 0.1), STEPS])
def test_a_short_constant_or_straight_series_has_none(values):
    assert af.find_periods(values).empty


@pytest.mark.parametrize(
    ("values", "message"),
    [([], "no values"), ([np.nan] * 50, "no values"), (["a"], "not all"), (noise(9, 2), "one")],
)
def test_what_is_no_series_is_refused(values, message):
    with pytest.raises(af.UserError, match=message):
        af.find_periods(values)


@pytest.mark.parametrize(("period", "season"), [(3.5, 7), (7 / 3, 7), (3, 3)])
def test_a_harmonic_of_the_week_is_no_season_of_its_own(period, season):
    days = pd.date_range("2024-01-01", periods=400)
    table = pd.DataFrame({"day": days, "y": np.sin(2 * np.pi * np.arange(400) / period)})
    assert load(table).config.season == season


def test_a_tables_season_and_context_follow_the_periods_of_its_training_rows():
    late = np.where(STEPS >= 1680, wave(7, 50), 0)
    table = pd.DataFrame({"y": wave(30) + wave(200, 0.8) + late + 0.1 * noise(2400)})
    config = load(table, context=None).config
    assert (config.season, config.context) == (30, 200)
