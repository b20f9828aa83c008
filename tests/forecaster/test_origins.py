"""Where forecasts start, when some rows or series are late."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoformer_jax as af
from tests.samples import noise
from tests.tables import hourly, line

DAYS = pd.date_range("2023-01-02", periods=407)
SIZES = {"context": 28, "series_id": "item", "targets": "units"}


def items(count=3):
    table = pd.MultiIndex.from_product([range(count), DAYS], names=["item", "day"]).to_frame(False)
    table = table.assign(units=50 + 3 * noise(len(table)), price=2 + noise(len(table), seed=1) / 9)
    return table[table["day"] < DAYS[-7]], table[table["day"] >= DAYS[-7]].drop(columns="units")


@pytest.fixture(scope="module")
def priced():
    return line(7, future="price", **SIZES).fit(items()[0])


@pytest.fixture(scope="module")
def plain():
    return line(7, **SIZES).fit(items()[0])


@pytest.mark.parametrize("kind", ["line", "pretrained"])
def test_a_feed_that_lacks_its_last_rows_is_forecast_from_the_origin(kind, caplog):
    table, settings = hourly(), {"lead": 14, "verbose": False}
    forecaster = (
        line(24, **settings).fit(table)
        if kind == "line"
        else af.Forecaster.pretrained(24, **settings)
    )
    forecast = forecaster.predict(table[:-3], origin="2024-02-01 00:00")
    assert "last 3 steps" in caplog.text
    assert forecast["time"][0] == pd.Timestamp("2024-02-01 14:00")
    empty = table.assign(load=table["load"].mask(table.index >= 397))
    pd.testing.assert_frame_equal(forecast, forecaster.predict(empty))


@pytest.mark.parametrize("frequency", ["15min", "B", "W-FRI", "MS", "ME", "QE"])
def test_an_origin_between_two_steps_means_the_later(frequency):
    table = hourly(200, freq=frequency)
    forecaster = line(2, context=12, calendar=()).fit(table)
    for missing in (0, 1, 5):
        for early in (pd.Timedelta(0), pd.Timedelta(minutes=1)):
            rows = forecaster.predict(table[: 190 - missing], origin=table["time"][190] - early)
            assert rows["time"].tolist() == table["time"][190:192].tolist()


def test_an_origin_that_leaves_no_history_is_refused(plain):
    with pytest.raises(af.UserError, match="steps past the end"):
        plain.predict(items()[0], origin="2204-02-01")


@pytest.mark.parametrize("fault", ["late", "delisted", "new"])
def test_one_series_that_cannot_be_forecast_stops_no_other(priced, fault, caplog):
    history, prices = items(81)
    expected = priced.predict(history, future=prices).query("item != 40").reset_index(drop=True)
    if fault == "delisted":
        prices = prices.query("item != 40")
    else:
        is_recent = history["day"] >= DAYS[-14]
        history = history[(history["item"] != 40) | (is_recent == (fault == "new"))]
    pd.testing.assert_frame_equal(priced.predict(history, future=prices), expected)
    assert "series '40'" in caplog.text
    assert "gets no forecast" in caplog.text


def test_with_an_origin_a_late_series_is_forecast_with_the_others(priced):
    history, prices = items()
    late = history[(history["item"] != 1) | (history["day"] < DAYS[-14])]
    forecast = priced.predict(late, future=prices, origin=DAYS[-7])
    assert forecast[["item", "day"]].values.tolist() == prices[["item", "day"]].values.tolist()


def test_a_series_that_ended_long_ago_is_named(plain, caplog):
    history = items()[0]
    plain.predict(history)
    assert not caplog.text
    plain.predict(history[(history["item"] != 1) | (history["day"] < DAYS[200])])
    assert f"series '1' ends at {DAYS[199]}" in caplog.text


def test_a_series_that_is_only_in_the_future_table_is_named(priced, caplog):
    priced.predict(items()[0], future=items(4)[1])
    assert "Series '3' has rows only in the future table" in caplog.text


def test_a_shop_that_is_shut_on_saturdays_gets_no_forecast_for_them(plain, caplog):
    history = items()[0]
    rows = plain.predict(history[(history["item"] != 1) | (history["day"].dt.day_of_week != 5)])
    is_shut = (rows["item"] == 1) & (rows["day"].dt.day_of_week == 5)
    assert rows["forecast"].isna().tolist() == is_shut.tolist()
    assert "On Sat, series '1' has hardly any values" in caplog.text


@given(st.lists(st.integers(0, 200), min_size=3, max_size=3), st.integers(2, 9))
def test_all_series_share_a_backtests_origins(plain, firsts, stride):
    history = items()[0]
    table = history[history["day"] >= DAYS[np.array(firsts)[history["item"]]]]
    rows = plain.backtest(table.assign(item=table["item"] + 10), stride=stride).forecasts
    assert rows["item"].nunique() == 3
    assert set(rows["origin"].drop_duplicates().sort_values().diff().dropna().dt.days) == {stride}


@pytest.mark.parametrize(("every", "expected"), [(1, np.nan), (9, 0)], ids=["late", "slow"])
def test_absent_steps_before_an_origin_are_zeros_only_if_such_a_pause_is_usual(every, expected):
    table = pd.DataFrame({"day": DAYS, "units": 100 + noise(len(DAYS))})[:397:every]
    forecaster = line(7, context=28, absent="zero", frequency="D").fit(table)
    added = pd.DataFrame({"day": DAYS[397:401], "units": expected})
    found = forecaster.predict(table, origin=DAYS[401])
    pd.testing.assert_frame_equal(found, forecaster.predict(pd.concat([table, added])))
