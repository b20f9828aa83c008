"""Rows that share a step."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoformer_jax as af
from tests.tables import line, read

DAYS = pd.date_range("2024-01-01", periods=120)


def receipts(seed=0):
    """A till's log, with a time to the second, a count and a price."""
    random = np.random.default_rng(seed)
    days = DAYS.repeat(random.integers(20, 40, len(DAYS)))
    times = days + pd.to_timedelta(random.integers(9 * 3600, 18 * 3600, len(days)), "s")
    columns = {"units": random.integers(1, 4, len(days)), "price": random.uniform(2, 3, len(days))}
    return pd.DataFrame({"time": times, **columns})


@pytest.mark.parametrize("absent", ["missing", "zero"])
def test_six_receipts_a_day_are_six_or_are_refused(absent):
    table = pd.DataFrame({"day": DAYS.repeat(6), "units": 1})
    with pytest.raises(af.UserError, match=r"data\.aggregate to sum"):
        read(table, absent=absent)
    forecaster = line(7, absent=absent, aggregate="sum").fit(table)
    np.testing.assert_allclose(forecaster.predict(table)["forecast"], 6, atol=1e-3)


def test_a_single_second_receipt_is_not_averaged():
    table = pd.DataFrame({"day": DAYS.append(DAYS[50:51]), "units": np.arange(121)})
    with pytest.raises(af.UserError, match=r"data\.aggregate"):
        read(table)


def test_two_exports_that_overlap_count_each_row_once(caplog):
    table = pd.DataFrame({"day": DAYS, "units": np.arange(120.0)})
    _, panel = read(pd.concat([table[:70], table[60:]]))
    assert panel.frame["units"].tolist() == table["units"].tolist()
    assert "counts once" in caplog.text


def test_a_sum_warns_of_exports_that_overlap_and_not_of_equal_receipts(caplog):
    read(pd.DataFrame({"day": DAYS.repeat(6), "units": 1}), aggregate="sum")
    assert "copies" not in caplog.text
    read(pd.concat([receipts(), receipts()[-100:]]), frequency="D", aggregate="sum")
    assert "The 100 rows from row" in caplog.text


@given(st.integers(0, 2**32 - 1), st.sampled_from(["sum", "mean", "last"]))
def test_a_tills_log_gives_what_pandas_gives(seed, aggregate):
    table = receipts(seed).drop_duplicates("time")
    settings = {"frequency": "D", "aggregate": aggregate, "future": "price"}
    frame = read(table, **settings)[1].frame.dropna()
    how = {"units": aggregate, "price": "last" if aggregate == "last" else "mean"}
    expected = table.set_index("time").sort_index().resample("D").agg(how)
    assert len(frame) >= len(DAYS) - 2
    np.testing.assert_allclose(frame, expected.loc[frame.index])


def test_the_sum_of_an_unfinished_day_is_left_out(caplog):
    table = receipts()
    table = table[table["time"] < DAYS[-1] + pd.Timedelta(hours=12)]
    frame = read(table, frequency="D", aggregate="sum")[1].frame
    assert frame["units"].dropna().index[-1] == DAYS[-2]
    assert f"only a part of the step from {DAYS[-1]}" in caplog.text


def test_a_future_table_is_put_in_the_same_steps():
    table = receipts()
    history, future = table[table["time"] < DAYS[-7]], table[table["time"] >= DAYS[-7]]
    forecaster = line(7, frequency="D", aggregate="sum", future="price").fit(history)
    daily = future.set_index("time")[["price"]].resample("D").mean()
    found, expected = (forecaster.inputs(history, future=x).future_marks for x in (future, daily))
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_receipt_whose_id_is_spelt_otherwise_is_not_lost_to_a_new_series():
    table = pd.DataFrame({"day": DAYS.repeat(2), "shop": ["North", *["north"] * 239], "units": 1})
    with pytest.raises(af.UserError, match="'North', and other rows have 'north'"):
        read(table, series_id="shop", aggregate="sum")
