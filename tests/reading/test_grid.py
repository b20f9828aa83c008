import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoformer_jax as af
from tests.tables import hourly, load, saved


def test_a_clock_changes_repeated_and_missing_hours_are_handled_and_logged(caplog):
    caplog.set_level("INFO", "autoformer_jax")
    table = hourly(6000, end="2023-11-10", tz="Europe/Paris")
    table["time"] = table["time"].dt.tz_localize(None)
    rows = load(table.sample(frac=1, random_state=0)).table["load"]

    assert list(rows.index) == list(pd.date_range(table["time"].min(), "2023-11-10", freq="h"))
    assert rows.index[rows.isna()].tolist() == [pd.Timestamp("2023-03-26 02:00")]
    twice = table["load"][table["time"] == "2023-10-29 02:00"]
    assert (len(twice), rows["2023-10-29 02:00"]) == (2, pytest.approx(twice.mean()))
    for told in ("sorted", "repeat a time, the first of them 2023-10-29 02:00", "have no row"):
        assert told in caplog.text


@given(order=st.permutations(range(100)), absent=st.sets(st.integers(1, 98), max_size=10))
def test_rows_in_any_order_and_with_any_gaps_land_at_their_times(order, absent):
    table = hourly(100)
    rows = load(table.iloc[[row for row in order if row not in absent]], context=4).table
    np.testing.assert_array_equal(rows.index, table["time"])
    np.testing.assert_array_equal(rows["load"], table["load"].mask(table.index.isin(absent)))


@pytest.mark.parametrize("gap", [slice(100, 101), slice(100, 105), slice(100, 2300)])
def test_a_gap_is_filled_from_the_past_and_marked(gap):
    table = hourly(3000)
    blank = table.assign(load=table["load"].mask(table.index.isin(table.index[gap])))
    dataset = load(table.drop(table.index[gap]))
    assert dataset.fingerprint() == load(blank).fingerprint()

    values, observed = np.ravel(dataset.series.values), np.ravel(dataset.series.observed)
    assert (values[gap] == values[99]).all()
    np.testing.assert_array_equal(np.flatnonzero(~observed), table.index[gap])
    assert all(observed[origin : origin + 8].any() for origin in dataset.splits.train)


def test_a_named_marker_is_missing_and_an_unnamed_one_is_pointed_out(caplog):
    table = hourly()
    table.loc[50, "load"] = -200
    assert load(table).table["load"].iloc[50] == -200
    assert "set data.missing to -200" in caplog.text
    assert np.flatnonzero(load(table, missing=-200).table.isna()).tolist() == [50]


def test_series_in_one_table_are_not_averaged_for_want_of_their_name():
    both = pd.concat([hourly().assign(meter=1), hourly(seed=1).assign(meter=2)])
    with pytest.raises(af.UserError, match=r"data\.series_id"):
        load(both)
    assert load(both.assign(meter=both["meter"].map("m{}".format))).panel.keys == ["m1", "m2"]


def test_no_grid_of_a_billion_rows_is_built():
    seconds = hourly(freq="s")
    seconds.loc[390:, "time"] += pd.DateOffset(years=40)
    with pytest.raises(af.UserError, match=r"row 390.*grid of 1,262,304,400, and the limit"):
        load(seconds)


def test_a_named_frequency_moves_rows_to_the_nearest_step():
    table = hourly()
    late = table["time"] + pd.to_timedelta(np.arange(400) % 7 - 2, unit="s")
    assert load(table.assign(time=late), frequency="h").fingerprint() == load(table).fingerprint()


def test_offsets_that_vary_give_an_even_grid(tmp_path):
    table = hourly(end="2023-11-03", tz="Europe/Paris")
    rows = load(saved(table.to_csv(index=False), tmp_path), timezone="Europe/Paris").table
    assert rows.index.equals(pd.DatetimeIndex(table["time"]))
