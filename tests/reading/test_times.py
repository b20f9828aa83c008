"""Opening hours, periods and numbered times give the dates that a calendar gives."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoformer_jax as af
from autoformer_jax.tables.frequency import Frequency
from tests.tables import line, next_times, read, saved

T = pd.Timestamp


def table_at(times, name="time"):
    return pd.DataFrame({name: times, "y": 10.0 + np.arange(len(times)) % 7})


def times_of(table, **settings):
    return read(table, **settings)[1].frame.index.tolist()


def office(weeks, **options):
    hours = pd.date_range("2024-03-04", periods=weeks * 168, freq="h", **options)
    return hours[(hours.day_of_week < 5) & (hours.hour >= 9) & (hours.hour <= 16)]


@pytest.mark.parametrize("weeks", [2, 12])
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_after_fridays_close_comes_mondays_opening(weeks, zone, caplog):
    times = office(weeks + 2, tz=zone)
    assert next_times(table_at(times[: 40 * weeks]), 45) == times[40 * weeks :][:45].tolist()
    assert "1h on Mon-Fri 09:00-16:00" in caplog.text


def test_a_forecast_keeps_to_the_opening_hours_unless_the_frequency_is_named(tmp_path):
    times = office(13)
    table = table_at(times[:-40]).assign(y=lambda x: x["time"].dt.hour)
    line(10).fit(table).save(tmp_path / "f")
    forecaster = af.Forecaster.load(tmp_path / "f")
    forecast = forecaster.predict(table[-100:])
    assert forecast["time"].tolist() == times[-40:-30].tolist()
    np.testing.assert_allclose(forecast["forecast"], times[-40:-30].hour, atol=0.1)
    assert forecaster.config.data.season == 8
    assert next_times(table, 1, frequency="h") == [times[-41] + pd.Timedelta(hours=1)]


def test_a_shop_that_is_shut_on_saturdays_has_none_forecast(caplog):
    days = pd.date_range("2023-01-02", periods=210)
    shut = days[days.day_of_week != 5]
    assert next_times(table_at(shut[:-8]), 8) == shut[-8:].tolist()
    once = shut[:-8].union(days[[12]])
    assert next_times(table_at(once), 8) == shut[-8:].tolist()
    assert "1 rows lie outside '1D on Mon-Fri,Sun'" in caplog.text


@given(
    hours=st.lists(st.tuples(st.integers(0, 11), st.integers(14, 23)), min_size=7, max_size=7),
    closed=st.sets(st.integers(0, 6), max_size=3),
    lost=st.sets(st.integers(200, 600), max_size=5),
)
def test_any_weekly_hours_go_on_as_they_were(hours, closed, lost):
    every = pd.date_range("2024-01-01", periods=14 * 336, freq="30min")
    opens, closes = np.array(hours)[every.day_of_week].T
    times = every[(opens <= every.hour) & (every.hour < closes) & ~every.day_of_week.isin(closed)]
    known = times[:-60].delete([row for row in lost if row < len(times) - 70])
    assert next_times(table_at(known), 60) == times[-60:].tolist()


@given(seed=st.integers(0, 999), share=st.floats(0.2, 0.95), weeks=st.integers(4, 60))
def test_gaps_by_chance_close_nothing(seed, share, weeks):
    days = pd.date_range("2023-01-02", periods=7 * weeks)
    kept = days[np.random.default_rng(seed).random(len(days)) < share]
    if set(kept.day_of_week) & {5, 6}:
        assert str(read(table_at(kept), absent="zero")[1].frequency) == "1D"


@pytest.mark.parametrize(
    "text",
    ["1h on Mon-Fri 09:00-11:00,14:00-16:00; Sat 09:00", "1D on Mon,Wed-Thu", "1MS on 1,15", "0.1"],
)
def test_a_frequency_is_written_as_it_is_read(text):
    assert str(Frequency.parse(text)) == text


@pytest.mark.parametrize("text", ["h on Monday", "W on Mon", "MS on 0", "h on Mon 16:00-09:00"])
def test_a_pattern_that_means_nothing_is_refused(text):
    with pytest.raises(af.UserError, match=r"data\.frequency is"):
        Frequency.parse(text)


QUARTERS = pd.date_range("1994-01-01", periods=40, freq="QS")
MONTHS = pd.date_range("1960-01-01", "1979-12-01", freq="MS")
MONDAYS = pd.date_range("2014-12-29", periods=300, freq="7D")
SPELT = {
    **{
        form: (QUARTERS, lambda t, form=form: t.strftime(form).replace("#", str(t.quarter)))
        for form in ("Q# %Y", "%YQ#", "%Y-Q#", "%Y Q#", "#Q%y", "Q#-%y", "Quarter #, %Y", "%Y#")
    },
    "halves": (QUARTERS[::2], lambda t: f"H{t.month // 6 + 1} {t.year}"),
    **{
        form: (MONTHS, lambda t, form=form: t.strftime(form))
        for form in (
            "%YM%m",
            "%Y-M%m",
            "%b-%y",
            "%B %Y",
            "%Y %b",
            "%b%Y",
            "%Y%m",
            "%Y.%m",
            "%d%b%Y",
        )
    },
    "twelfths": (MONTHS, lambda t: f"{t.year + (t.month - 1) / 12:.3f}"),
    **{
        form: (MONDAYS, lambda t, form=form: t.strftime(form))
        for form in ("%G-W%V", "%GW%V", "%G%V", "%G-%V", "W%V %G", "KW %V/%G", "%G-W%V-%u")
    },
    "a span": (MONDAYS, lambda t: str(t.to_period("W"))),
}


@pytest.mark.parametrize("name", SPELT)
def test_a_period_is_dated_by_its_first_day_in_any_order(name, tmp_path):
    times, spell = SPELT[name]
    table = table_at([spell(t) for t in times], "Date" if name[-1] in "#ms" else "Period")
    panel = read(saved(table[::-1].to_csv(index=False), tmp_path))[1]
    assert panel.frame.index.tolist() == times.tolist()
    assert panel.frame["y"].tolist() == table["y"].tolist()


def test_what_looks_like_time_is_not_set_aside_unasked():
    table = table_at([f"FY{2000 + i // 4} Q{i % 4 + 1}" for i in range(40)], "when")
    with pytest.raises(af.UserError, match="'when' has 'FY2000 Q1', where a date belongs"):
        read(table)
    assert times_of(table, frequency="1") == list(range(40))


@pytest.mark.parametrize("first", [1949, 1960, 1985, 2005])
def test_years_of_two_digits_stay_together_and_in_the_past(first):
    months = pd.date_range(f"{first}-01-01", periods=240, freq="MS")
    assert next_times(table_at(months.strftime("%b-%y")), 1) == [T(first + 20, 1, 1)]
    days = months + pd.Timedelta(days=14)
    assert times_of(table_at(days.strftime("%d/%m/%y")), date_format="%d/%m/%y") == days.tolist()


def test_days_with_no_year_are_not_taken_for_months():
    with pytest.raises(af.UserError, match="a day with no year"):
        read(table_at(pd.date_range("2023-01-01", periods=365).strftime("%b-%d")))


def test_a_year_and_a_week_give_mondays_and_a_note(caplog):
    table = MONDAYS.isocalendar().drop(columns="day").reset_index(drop=True).assign(y=1.0)
    assert times_of(table) == MONDAYS.tolist()
    assert "ISO weeks" in caplog.text
    assert times_of(table.set_axis(["Jahr", "KW", "y"], axis=1), time="Jahr,KW") == MONDAYS.tolist()


def test_a_week_53_that_isos_year_lacks_is_an_epidemiological_one(caplog):
    weeks = [(2014, week) for week in range(1, 54)] + [(2015, week) for week in range(1, 53)]
    table = pd.DataFrame(weeks, columns=["YEAR", "WEEK"]).assign(y=1.0)
    assert times_of(table) == pd.date_range("2013-12-29", periods=105, freq="7D").tolist()
    assert "epidemiological" in caplog.text
    with pytest.raises(af.UserError, match="'WEEK' has '53', a week that its year lacks"):
        read(table.assign(YEAR=table["YEAR"] + 4))


def settlement(first, last):
    times = pd.date_range(first, last, freq="30min", tz="Europe/London", inclusive="left")
    days = pd.Series(times.strftime("%d/%m/%Y"))
    columns = {"Settlement Date": days, "Settlement Period": days.groupby(days).cumcount() + 1}
    return times, pd.DataFrame(columns | {"y": times.hour + 1.0})


def test_numbered_half_hours_are_exact_in_their_zone_and_near_without():
    times, table = settlement("2023-03-13", "2023-11-14")
    assert set(table.groupby("Settlement Date").size()) == {46, 48, 50}
    assert times_of(table, timezone="Europe/London") == times.tolist()
    frame = read(table)[1].frame
    assert (frame.index[0], frame.index[-1]) == (T("2023-03-13"), T("2023-11-13 23:30"))
    daytime = frame[frame.index.hour > 2]
    assert (daytime["y"] == daytime.index.hour + 1).all()


def test_a_future_table_of_a_few_half_hours_is_read_as_the_history_was():
    times, table = settlement("2023-05-01", "2023-05-21")
    table = table.assign(wind=np.arange(len(table)) % 5)
    forecaster = line(6, future="wind", context=48).fit(table[:-48])
    forecast = forecaster.predict(table[:-48], future=table[-48:-42].drop(columns="y"))
    assert forecast["Settlement Date"].tolist() == times[-48:-42].tz_localize(None).tolist()


@pytest.mark.parametrize("days", [(1, 15), (1, 16), (15, 31), (1, 11, 21), (30,), (29,)])
def test_days_of_the_month_go_on_through_february(days):
    months = pd.date_range("2021-02-01", periods=40, freq="MS")
    times = [t.replace(day=min(day, t.days_in_month)) for t in months for day in days]
    assert next_times(table_at(times[:-8]), 8) == times[-8:]


def test_the_advice_for_4_4_5_periods_works():
    times = T("2015-01-04") + pd.to_timedelta(7 * np.tile([4, 4, 5], 28).cumsum(), "D")
    table = table_at(times)[::-1]
    with pytest.raises(af.UserError, match=r"frequency to 1, data.time to 'time'.*season to 12"):
        read(table)
    forecast = line(3, time="time", frequency=1, season=12).fit(table).predict(table)
    assert forecast["time"].tolist() == [85, 86, 87]
    assert read(table, time="time", frequency=1)[1].frame["y"].tolist()[:2] == [10, 11]


@pytest.mark.parametrize("name", ["time", "seconds", "t"])
def test_seconds_with_fractions_go_on_in_their_step(name, tmp_path):
    table = table_at(np.arange(300) * 0.1, name)
    for each in (table, saved(table.to_csv(index=False, sep=";", decimal=","), tmp_path)):
        assert next_times(each, 3) == [30.0, 30.1, 30.2]
    forecast = line(2).fit(table).predict(table, origin=20.5)
    assert forecast[name].tolist() == [20.5, 20.6]


def test_a_time_of_several_parts_comes_back_as_time_too():
    times = pd.date_range("2024-01-01", periods=400, freq="h")
    parts = {name: getattr(times, name) for name in ("year", "month", "day", "hour")}
    table = pd.DataFrame(parts | {"y": times.hour})
    forecast = line(2).fit(table).predict(table)
    assert list(forecast) == ["year", "time", "target", "forecast"]
    assert forecast["time"].tolist() == [T("2024-01-17 16:00"), T("2024-01-17 17:00")]


def test_months_names_beside_a_year_are_read():
    table = pd.DataFrame({"Year": MONTHS.year, "Month": MONTHS.month_name(), "y": 1.0})
    assert times_of(table) == MONTHS.tolist()


def test_hourly_and_daily_series_in_one_table_are_refused_by_name():
    steps = {"meter": "h", "shop": "D"}
    parts = {k: table_at(pd.date_range("2024-01-01", periods=90, freq=x)) for k, x in steps.items()}
    with pytest.raises(af.UserError, match=r"'meter' has a row every hour.*'shop' every day"):
        read(pd.concat(parts))


def test_a_product_that_sold_in_four_weeks_is_kept():
    weeks = pd.date_range("2022-01-03", periods=80, freq="7D")
    parts = {"usual": table_at(weeks), "rare": table_at(weeks[[0, 1, 2, 77]])}
    assert read(pd.concat(parts))[1].keys == ["rare", "usual"]


def test_a_day_with_no_row_is_pointed_out_and_then_counts_as_zero(caplog):
    days = pd.date_range("2021-01-01", periods=1000)
    sold = np.random.default_rng(0).random(1000) < 0.35
    table = pd.DataFrame({"day": days[sold], "sales": 10.0})
    read(table)
    assert 'absent="zero"' in caplog.text
    forecast = line(14, absent="zero").fit(table).predict(table)
    assert forecast["forecast"].mean() == pytest.approx(3.5, abs=0.8)


def test_with_zeros_each_series_goes_on_to_the_tables_end_and_a_blank_stays_a_gap():
    days = [datetime.date(2024, 1, day) for day in (1, 2, 5, 2, 3)]
    table = pd.DataFrame({"item_id": list("aaabb"), "day": days, "y": [1, np.nan, 3, 4, 5]})
    panel = read(table.assign(price=[7, 8, 9, 1, 2]), absent="zero", future="price")[1]
    np.testing.assert_array_equal(panel.frame["y"], [1, np.nan, 0, 0, 3, 4, 5, 0, 0])
    np.testing.assert_array_equal(panel.frame["price"], [7, 8, 8, 8, 9, 1, 2, 2, 2])
