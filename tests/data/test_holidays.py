"""Which days are holidays, and which step each falls in."""

import json

import holidays
import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from tests.samples import noise
from tests.tables import line, load

COLUMNS = ["public holiday", "public holiday on a weekday"]


def daily(first, last):
    days = pd.date_range(first, last)
    return pd.DataFrame({"day": days, "y": 100 + noise(len(days))})


def weekly(starts_on):
    """Sales that fall by 40 for each working day that a holiday takes, by the week's first day."""
    table = daily("2017-01-01", "2023-12-31")
    is_off = table["day"].dt.date.isin(holidays.country_holidays("DE", years=range(2017, 2024)))
    table["y"] -= 40 * (is_off & (table["day"].dt.day_of_week < 5))
    weeks = table.resample(f"W-{starts_on}", on="day", closed="left", label="left").sum()
    return weeks[1:-1].reset_index()


@pytest.mark.parametrize("starts_on", ["MON", "SUN", "SAT"])
def test_weeks_hold_the_same_holidays_whichever_end_dates_them(starts_on):
    first = weekly(starts_on)
    last = first.assign(day=first["day"] + pd.Timedelta(days=6))
    counts = [load(table, holidays="DE").table[COLUMNS].to_numpy() for table in (first, last)]
    np.testing.assert_array_equal(*counts)
    assert np.corrcoef(counts[0][:, 1], first["y"])[0, 1] < -0.95


@pytest.mark.slow
def test_the_pretrained_forecast_of_weeks_does_not_depend_on_which_end_dates_them():
    mondays = weekly("MON").query("day < '2023-03-20'")
    sundays = mondays.assign(day=mondays["day"] + pd.Timedelta(days=6))
    forecaster = af.Forecaster.pretrained(13, holidays="DE", verbose=False)
    first, last = (forecaster.predict(table)["forecast"] for table in (mondays, sundays))
    np.testing.assert_array_equal(first, last)
    assert abs(first - weekly("MON")["y"][len(mondays) :][:13].to_numpy()).mean() < 5


@pytest.mark.parametrize("step", ["MS", "ME", "QS", "QE"])
def test_months_and_quarters_count_their_holidays(step):
    table = daily("1995-01-01", "2023-12-31")
    calendar = holidays.country_holidays("DE", years=range(1995, 2024))
    sums = table.assign(off=table["day"].dt.date.isin(calendar)).resample(step, on="day").sum()
    counts = load(sums["y"].reset_index(), holidays="DE").table["public holiday"]
    np.testing.assert_array_equal(counts, sums["off"])


def test_years_that_a_calendar_lacks_are_named(caplog):
    known = holidays.country_holidays("ES").start_year
    load(daily(f"{known - 3}", f"{known + 2}"), holidays="ES-MD")
    assert f"known for {known} to" in caplog.text
    assert f"the table has {known - 3} to {known + 2}" in caplog.text


def test_the_weekend_is_the_places_own():
    table = load(daily("2021", "2024"), holidays="SA").table
    weekdays = [set(table.index[table[name] > 0].day_name()) for name in COLUMNS]
    assert weekdays[0] - weekdays[1] == {"Friday", "Saturday"}


def test_a_region_is_suggested_where_most_have_another_holiday(caplog):
    for place in ("GB-ENG", "FR"):
        load(daily("2022", "2024"), holidays=place)
    assert not caplog.text
    load(daily("2022", "2024"), holidays="GB")
    assert "lacks Easter Monday" in caplog.text
    assert "such as GB-ENG" in caplog.text


def test_a_swedish_sunday_is_no_holiday():
    assert load(daily("2023", "2024"), holidays="SE").table["public holiday"].sum() < 20


def test_a_saved_forecaster_says_if_the_past_holidays_have_changed(tmp_path, caplog):
    line(7, holidays="DE-BY").fit(daily("2022", "2024")).save(tmp_path / "saved")
    af.Forecaster.load(tmp_path / "saved", verbose=False)
    assert "has changed" not in caplog.text
    path = tmp_path / "saved" / "forecaster.json"
    record = json.loads(path.read_text())
    record["holidays"]["days"].remove("2023-05-01")
    path.write_text(json.dumps(record))
    af.Forecaster.load(tmp_path / "saved", verbose=False)
    assert "has changed 1 past days of DE-BY" in caplog.text


def closes():
    days = pd.bdate_range("2022-01-03", "2023-12-20")
    days = days[~np.isin(days.date, list(holidays.financial_holidays("NYSE", years=[2022, 2023])))]
    return pd.DataFrame({"day": days, "close": 100 + noise(len(days)).cumsum()})


def test_a_market_has_no_forecast_for_its_holidays(tmp_path):
    line(8, holidays="NYSE").fit(closes()).save(tmp_path / "saved")
    days = af.Forecaster.load(tmp_path / "saved").predict(closes())["day"]
    expected = "12-21 12-22 12-26 12-27 12-28 12-29 01-02 01-03"
    assert days.dt.strftime("%m-%d").tolist() == expected.split()


def test_a_price_gets_no_advice_to_count_absent_days_as_zero(caplog):
    caplog.set_level("INFO")
    load(closes())
    assert "zero" not in caplog.text
    assert "name it in data.holidays" in caplog.text
