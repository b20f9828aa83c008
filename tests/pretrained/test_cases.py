"""Series that run on the calendar, have long histories or have odd shapes, by default settings."""

import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from tests.samples import noise

pytestmark = pytest.mark.slow
DAYS = pd.date_range("2020-01-01", "2024-01-10")
EASTERS = ["2017-04-16", "2018-04-01", "2019-04-21", "2020-04-12", "2021-04-04", "2022-04-17"]
EASTERS += ["2023-04-09", "2024-03-31"]


def fails(reason):
    """Another CPU's rounding may let such a case pass."""
    return pytest.mark.xfail(reason=reason, strict=False)


def forecast(times, values, horizon, **options):
    """Forecasts the last rows from those before them."""
    table = pd.DataFrame({"when": times, "y": values})[:-horizon]
    forecaster = af.Forecaster.pretrained(horizon, verbose=False, **options)
    return forecaster.predict(table, levels=[80, 95])


def errors(times, mean, size, horizon, **options):
    mean = np.asarray(mean, float)
    found = forecast(times, mean + size * noise(len(mean)), horizon, **options)
    return abs(found["forecast"].to_numpy() - mean[-horizon:])


def holds(found, values, level):
    return ((found[f"lo_{level}"] <= values) & (values <= found[f"hi_{level}"])).mean()


@pytest.mark.parametrize("is_peak", [DAYS.day == 1, DAYS.is_month_end], ids=["first", "last"])
def test_a_peak_stays_on_its_day_of_the_month(is_peak):
    assert errors(DAYS, 200 - 50 * (DAYS.day_of_week > 4) + 300 * is_peak, 8, 60).max() < 90


def test_christmas_is_forecast_and_scales_with_the_level():
    eve, day = ((DAYS.month == 12) & (DAYS.day == x) for x in (24, 25))
    mean = np.linspace(60, 180, len(DAYS)) * np.select([eve, day], [10, 0], 1)
    found = forecast(DAYS, mean * (1 + 0.03 * noise(len(DAYS))), 30)["forecast"].to_numpy()
    np.testing.assert_allclose(found, mean[-30:], rtol=0.25, atol=25)


@pytest.mark.parametrize(
    ("rows", "day"),
    [
        pytest.param(143, "MON", marks=fails("It has seen the peak twice.")),
        (195, "FRI"),
        (247, "SUN"),
    ],
)
def test_christmas_is_forecast_in_its_own_week(rows, day):
    weeks = pd.date_range(end="2024-01-20", periods=rows + 13, freq=f"W-{day}")
    is_peak = (weeks.month == 12) & (weeks.day >= 18) & (weeks.day <= 24)
    assert errors(weeks, 700 + 800 * is_peak, 15, 13).max() < 280


def test_each_holiday_has_its_own_effect():
    thanksgiving = (DAYS.month == 11) & (DAYS.day_of_week == 3) & ((DAYS.day - 1) // 7 == 3)
    is_empty = thanksgiving | ((DAYS.month == 12) & (DAYS.day == 25))
    mean = np.where(is_empty, 10, 200 + 40 * (DAYS.day_of_week > 4))
    assert errors(DAYS, mean, 5, 70, holidays="US").max() < 70


@pytest.mark.parametrize("holidays", [None, "GB-ENG"])
def test_easter_moves_between_the_weeks(holidays):
    weeks = pd.date_range("2017-01-02", "2024-05-27", freq="W-MON")
    is_easter = (weeks + pd.Timedelta(days=6)).isin(pd.to_datetime(EASTERS))
    assert errors(weeks, 100 + 80 * is_easter, 2, 12, holidays=holidays).max() < 28


@pytest.mark.parametrize("end", ["2024-04-01 23:00", "2024-10-28 23:00"])
def test_peaks_keep_their_local_hours_when_the_clocks_change(end):
    hours = pd.date_range(end=end, periods=2000, freq="h", tz="Europe/London")
    mean = 20 + 80 * np.isin(hours.hour, [8, 17])
    assert errors(hours, mean, 2, 48, timezone="Europe/London").max() < 30


def test_a_series_that_has_kept_to_utc_goes_on_doing_so():
    hours = pd.date_range(end="2024-10-28", periods=6000, freq="h", tz="Europe/London")
    mean = 20 + 80 * (hours.tz_convert("UTC").hour == 12)
    assert errors(hours, mean, 2, 48, timezone="Europe/London").max() < 30


@pytest.mark.parametrize(
    ("day", "step"),
    [
        ("2024-03-09", "5min"),
        ("2024-03-09", "1min"),
        ("2024-03-11", "5min"),
        pytest.param("2024-03-11", "1min", marks=fails("It gives too little of Monday.")),
    ],
)
def test_the_week_is_seen_in_fine_rows(step, day):
    times = pd.date_range("2024-02-05", f"{day} 12:00", freq=step)[:-1]
    mean = 100 + 200 * (times.day_of_week < 5) * np.exp(-(((times.hour - 11) / 3.5) ** 2))
    assert errors(times, mean, 5, int((times >= day).sum())).mean() < 15


@pytest.mark.parametrize("rows", [2, 3, 5])
def test_after_a_jump_the_band_holds_both_levels(rows):
    values = 100 + 100 * (np.arange(407) >= 400 - rows) + 3 * noise(407)
    found = forecast(DAYS[:407], values, 7)
    assert holds(found, 200, 95) > 0.5
    assert holds(found, 105, 95) > 0.5 or found["forecast"].min() > 150


def test_the_band_holds_the_old_level_after_an_unfinished_month():
    mean = 1000 + 5 * np.arange(72) + 100 * np.sin(np.pi * np.arange(72) / 6)
    values = (mean + 15 * noise(72)) * np.where(np.arange(72) == 59, 0.66, 1)
    found = forecast(pd.date_range("2019-01", periods=72, freq="MS"), values, 12)
    assert holds(found, mean[-12:], 80) >= 0.5


def test_the_band_holds_the_old_level_after_readings_of_zero():
    mean = 4000 + 500 * np.sin(np.pi * np.arange(1024) / 12)
    values = (mean + 80 * noise(1024)) * ~np.isin(np.arange(1024), [998, 999])
    found = forecast(pd.date_range("2024-01-01", periods=1024, freq="h"), values, 24)
    assert holds(found, mean[-24:], 80) >= 0.5


@fails("A part of it returns.")
def test_a_shock_that_is_over_does_not_return():
    mean = 1000 + 100 * np.sin(np.pi * np.arange(72) / 6)
    values = (mean + 15 * noise(72)) * np.where(np.isin(np.arange(72), [49, 50, 51]), 0.2, 1)
    found = forecast(pd.date_range("2016-03", periods=72, freq="MS"), values, 12)
    np.testing.assert_allclose(found["forecast"], mean[-12:], rtol=0.08)


@pytest.mark.parametrize("step", ["D", "h"])
def test_an_outage_does_not_return_after_a_year(step):
    times = pd.date_range("2022-02-01", "2023-08-20", freq=step)[:-1]
    mean = np.where((times >= "2022-08-09") & (times < "2022-08-14"), 20, 100)
    assert errors(times, mean, 3, int((times >= "2023-08-06").sum())).max() < 20


def test_a_running_total_never_falls():
    total = 10.0 * np.random.default_rng(1).poisson(0.15, len(DAYS)).cumsum()
    found = forecast(DAYS, total, 60)
    assert found["lo_95"].min() >= total[-61] * (1 - 1e-6)
    assert np.diff(found["forecast"]).min() >= 0


def test_a_constant_stays():
    np.testing.assert_allclose(forecast(DAYS, 5000.0, 60)["forecast"], 5000, rtol=1e-5)


def test_a_short_line_goes_on():
    years = pd.date_range("2015", periods=8, freq="YS")
    assert np.diff([50, *forecast(years, 10.0 * np.arange(1, 9), 3)["forecast"]]).min() > 0


def test_a_temperature_may_cross_zero():
    days = pd.date_range("2023-04-01", "2023-12-31")
    values = 9 - 13 * np.cos(2 * np.pi * (days.day_of_year - 15) / 365) + noise(len(days))
    horizon = len(days) - int(np.argmax(values < 0))
    assert holds(forecast(days, values, horizon), values[-horizon:], 95) > 0.7


def test_promotions_multiply():
    random, weeks = np.random.default_rng(0), pd.date_range("2020-01-06", periods=173, freq="W-MON")
    price, shown = random.choice([1, 0.85, 0.7], 173), random.random(173) < 0.25
    mean = 1000 * price**-4 * 2.5**shown
    values = mean * np.exp(0.15 * noise(173))
    table = pd.DataFrame({"week": weeks, "y": values, "price": price, "shown": 1.0 * shown})
    forecaster = af.Forecaster.pretrained(13, future=["price", "shown"], verbose=False)
    found = forecaster.predict(table[:-13], future=table[-13:], levels=80)
    assert found["lo_80"].min() > 0
    assert abs(found["forecast"] - mean[-13:]).sum() < 0.15 * mean[-13:].sum()


def test_the_band_after_a_long_gap_is_sane():
    values = np.where(np.arange(len(DAYS)) < 200, 100 + 5 * noise(len(DAYS)), np.nan)
    found = forecast(DAYS, values, 14)
    assert holds(found, 100, 80) == 1
    assert (found["hi_80"] - found["lo_80"]).max() < 100


def new_shop(shop=0, **options):
    """Returns the forecast of a shop with six months beside eleven with sixty, and its truth."""
    months = pd.date_range("2018-01", periods=72, freq="MS")
    mean = 100 * (1 + 0.5 * np.sin(np.pi * np.arange(72) / 6))
    table = pd.concat(
        pd.DataFrame({"shop": i, "month": months, "y": mean + 4 * noise(72, seed=i)})[
            0 if i else 54 : 60
        ]
        for i in range(12)
    )

    table = table.assign(shop=shop - table["shop"])[::-1] if shop else table
    forecaster = af.Forecaster.pretrained(12, series_id="shop", verbose=False, **options)
    return forecaster.predict(table).query(f"shop == {shop}")["forecast"].to_numpy(), mean[-12:]


@fails("It borrows too little.")
def test_a_new_series_borrows_its_season_from_the_others():
    (together, mean), (alone, _) = new_shop(), new_shop(cross_series=False)
    assert abs(together - mean).mean() < 0.6 * abs(alone - mean).mean()


def test_what_it_borrows_does_not_depend_on_the_series_order_or_ids():
    np.testing.assert_allclose(new_shop(50)[0], new_shop()[0], rtol=1e-5)


@pytest.mark.parametrize(("day", "deviation"), [(21, 2), (10, 150)])
def test_a_monthly_bill_is_forecast_in_a_series_that_is_otherwise_zero(day, deviation):
    is_due = DAYS.day == day
    found = forecast(DAYS, is_due * (1000 + deviation * noise(len(DAYS))), 60)["forecast"]
    np.testing.assert_allclose(found, 1000 * is_due[-60:], rtol=0.15, atol=20)


@pytest.mark.parametrize("factor", [2, 1, 0.6])
def test_a_first_promotion_has_the_effect_that_it_has_on_the_other_series(factor):
    is_on = np.random.default_rng(0).random((8, 200)) < 0.1
    is_on[0] = np.arange(200) == 190
    mean = 100 * np.where(is_on, factor, 1)
    shop, day = np.indices(mean.shape).reshape(2, -1)
    values = mean.ravel() * (1 + 0.03 * noise(mean.size))
    table = pd.DataFrame({"shop": shop, "day": DAYS[day], "y": values, "on": is_on.ravel()})
    forecaster = af.Forecaster.pretrained(14, series_id="shop", future="on", verbose=False)
    found = forecaster.predict(table[(shop > 0) | (day > 160)], origin=DAYS[186])
    np.testing.assert_allclose(found["forecast"][:14], mean[0, 186:], rtol=0.1)


def test_older_rows_teach_an_effect_that_the_recent_ones_lack():
    """The first warm week of a year needs cooling, as the last two summers did."""
    hours = pd.date_range("2022-04-01", "2024-04-01", freq="h")[:-1]
    weather = np.convolve(noise(len(hours) + 47), np.ones(48), "valid") / 48**0.5
    heat = 12 - 11 * np.cos(2 * np.pi * (hours.day_of_year.to_numpy() - 20) / 365) + 2 * weather
    heat[-48:] = 25
    mean = 100 + 3 * abs(heat - 15)
    table = pd.DataFrame({"hour": hours, "y": mean + 2 * noise(len(hours), seed=1), "heat": heat})

    def error(**options):
        forecaster = af.Forecaster.pretrained(48, future="heat", verbose=False, **options)
        return abs(forecaster.predict(table[:-48], future=table[-48:])["forecast"] - 130).mean()

    assert error() < error(context=2048)
