"""Leads, holidays, backtests at a time of day, and updates."""

import copy
import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autoformer_jax as af
from autoformer_jax.forecaster import backtest
from tests.samples import noise
from tests.tables import METERS, hourly, line, load, meters, trained, untrained

BANDS = ["forecast", "lo_80", "hi_80"]


def at_each_origin(forecaster, table, result, update_at=()):
    """What `predict` gives from tables that end where each of the backtest's forecasts starts."""
    forecaster, parts = copy.copy(forecaster), []
    hidden = [*forecaster.config.data.targets, *forecaster.config.data.past]
    for number, origin in enumerate(result.forecasts["origin"].drop_duplicates().sort_values()):
        past, later = table[table["time"] < origin], table[table["time"] >= origin]
        if number in update_at:
            forecaster.update(past)
        future = later.drop(columns=hidden) if forecaster.config.data.future else None
        parts.append(forecaster.predict(past, future=future, levels=80).assign(origin=origin))
    keys = [name for name in ("meter", "origin", "time") if name in parts[0]]
    return result.forecasts[keys].merge(pd.concat(parts), how="left")


def test_a_lead_skips_the_first_steps_of_a_longer_forecast():
    table = hourly()
    ahead, longer = line(8, lead=5, context=28).fit(table), line(13, context=28).fit(table)
    expected = longer.predict(table, levels=80)[5:].reset_index(drop=True)
    pd.testing.assert_frame_equal(ahead.predict(table, levels=80), expected)
    assert expected["time"][0] == pd.Timestamp("2024-02-01 05:00")
    by_step = longer.backtest(table).by_step.query("method == 'model' and step > 5")
    assert ahead.results["test"]["original_units"]["mae"] == pytest.approx(by_step["mae"].mean())


@pytest.mark.parametrize(("day", "hours"), [("2024-03-31", 23), ("2024-10-27", 25)])
def test_a_forecast_at_ten_holds_all_of_a_day_on_which_the_clocks_change(day, hours):
    today = pd.Timestamp(day) - pd.Timedelta(hours=15)
    table = hourly(end=today, tz="Europe/Berlin")
    forecast = line(25, lead=14, context=28).fit(table).predict(table)
    assert forecast["time"][0] == pd.Timestamp(day, tz="Europe/Berlin")
    assert (forecast["time"].dt.strftime("%F") == day).sum() == hours


def test_covariates_that_the_lead_lacks_are_interpolated():
    table = hourly().assign(wind=np.arange(400.0))
    forecaster = line(8, lead=5, future="wind", context=28).fit(table)
    whole, without = (forecaster.inputs(table[:380], future=table[at:]) for at in (380, 385))
    np.testing.assert_allclose(without.future_marks, whole.future_marks, atol=1e-6)
    with pytest.raises(af.UserError, match="no value of it for 1 of the times"):
        forecaster.predict(table[:380], future=table[386:])


def test_holidays_follow_the_local_day_and_the_region():
    table = hourly(24 * 400, end="2023-12-31", tz="UTC")
    frames = {
        place: load(table, holidays=place, timezone="Europe/Berlin").table.loc["2023"]
        for place in ("de", "DE-BY")
    }
    days = {k: set(x.index[x["public holiday"] > 0].strftime("%m-%d")) for k, x in frames.items()}
    national = "01-01 04-07 04-10 05-01 05-18 05-29 10-03 12-25 12-26"
    assert days["de"] == set(national.split())
    assert days["DE-BY"] - days["de"] >= {"01-06", "06-08", "11-01"}
    assert frames["de"].sum()[1:].tolist() == [9 * 24, 8 * 24]  # New Year's Day was a Sunday.
    months = load(hourly(120, end="2023-12-31", freq="ME"), holidays="DE").table
    assert months["public holiday"][-12:].tolist() == [1, 0, 0, 2, 3, 0, 0, 0, 0, 1, 0, 2]


@pytest.mark.parametrize(("place", "message"), [("XX", "ISO code"), ("DE-ZZ", "Choose from: BB")])
def test_an_unknown_place_is_refused(place, message):
    with pytest.raises(af.UserError, match=message):
        af.Forecaster(1, holidays=place)


@pytest.mark.slow
def test_the_pretrained_model_foresees_a_holiday_with_no_future_table():
    days = pd.date_range("2020-01-01", "2024-04-28")
    closed = ("01-01", "05-01", "10-03", "12-25", "12-26")
    easter = pd.to_datetime(["2020-04-12", "2021-04-04", "2022-04-17", "2023-04-09", "2024-03-31"])
    moving = [day + pd.Timedelta(days=after) for day in easter for after in (-2, 1, 39, 50)]
    is_closed = days.strftime("%m-%d").isin(closed) | days.isin(moving)
    table = pd.DataFrame({"day": days, "y": 100 - 60 * is_closed + noise(len(days))})
    forecast = af.Forecaster.pretrained(14, holidays="DE", verbose=False).predict(table)
    low = forecast["day"][forecast["forecast"] < 70].dt.strftime("%m-%d").tolist()
    assert low == ["05-01", "05-09"]


@pytest.fixture(scope="module")
def two_meters():
    table = meters()
    return table, trained(
        table, preset="default", fit={"refit": False}, lead=3, calendar=(), **METERS
    )


@pytest.mark.parametrize("every", [None, 2])
def test_a_backtest_is_predict_at_each_origin_and_knows_nothing_later(two_meters, every):
    table, forecaster = two_meters
    options = {"at": "10:00", "update_every": every}
    result = forecaster.backtest(table, **options)
    assert set(result.forecasts["origin"].dt.hour) == {10}
    assert set(result.forecasts["time"].dt.hour) == set(range(13, 21))
    expected = at_each_origin(forecaster, table, result, (2, 4, 6) if every else ())
    np.testing.assert_allclose(result.forecasts[BANDS], expected[BANDS], rtol=1e-5)

    origin = result.forecasts["origin"].max() - pd.Timedelta(days=1)
    changed = table.assign(load=table["load"].mask(table["time"] >= origin, -1e9))
    other, is_before = forecaster.backtest(changed, **options), result.forecasts["origin"] <= origin
    pd.testing.assert_frame_equal(
        other.forecasts[BANDS][is_before], result.forecasts[BANDS][is_before]
    )
    assert not np.allclose(other.forecasts[BANDS][~is_before], result.forecasts[BANDS][~is_before])


@settings(max_examples=6)
@given(
    spike=st.integers(300, 390), gap=st.integers(280, 380), name=st.sampled_from(["north", "new"])
)
def test_that_holds_with_gaps_spikes_and_a_new_series(spike, gap, name):
    table = hourly().assign(meter="north")
    forecaster = untrained(table, calendar=(), series_id="meter")
    table.loc[gap : gap + 3, "load"], table["meter"] = np.nan, name
    table.loc[[spike, 399], "load"] = 1e6, 3e4
    result = forecaster.backtest(table, stride=13)
    expected = at_each_origin(forecaster, table, result)
    np.testing.assert_allclose(result.forecasts[BANDS], expected[BANDS], rtol=1e-5)


@pytest.mark.parametrize("rows", [200, 900])
@pytest.mark.slow
def test_the_pretrained_models_backtest_is_its_predict_too(rows):
    table = hourly(rows).assign(wind=noise(rows, seed=3))
    forecaster = af.Forecaster.pretrained(6, lead=2, future="wind", verbose=False)
    result = forecaster.backtest(table, stride=rows // 200, update_every=3)
    origin = result.forecasts["origin"].iloc[50]
    expected = forecaster.predict(table, origin=origin, levels=80)
    found = result.forecasts[result.forecasts["origin"] == origin]
    np.testing.assert_allclose(found[BANDS], expected[BANDS], rtol=2e-5)


def test_every_score_follows_from_the_forecasts(two_meters):
    table, forecaster = two_meters
    deciles = [tenth / 10 for tenth in range(1, 10)]
    result = forecaster.backtest(table, stride=5, quantiles=deciles)
    rows = result.forecasts.merge(table, on=["meter", "time"])
    assert rows["actual"].equals(rows["load"].rename("actual"))

    def scores(rows):
        error = rows["forecast"] - rows["actual"]
        under = {q: rows["actual"] - rows[f"q_{q}"] for q in deciles}
        losses = [np.where(x > 0, q * x, (q - 1) * x) for q, x in under.items()]
        return [
            error.abs().mean(),
            error.abs().sum() / rows["actual"].abs().sum(),
            error.mean(),
            2 * np.mean(losses),
            rows["actual"].between(rows["lo_80"], rows["hi_80"]).mean(),
        ]

    names = ["mae", "wape", "bias", "quantile_loss", "coverage_80"]
    for found, key in [
        (result.scores, "target"),
        (result.by_series, "meter"),
        (result.by_step, "step"),
    ]:
        found = found.query("method == 'model'").set_index(key)[names]
        np.testing.assert_allclose(found, [scores(own) for _, own in rows.groupby(key)])
    north = table.query("meter == 'north'").set_index("time")["load"]
    unit = north[north.index < rows["origin"].iloc[0]].diff(24).abs().mean()
    first = result.by_series.iloc[0]
    assert (first["meter"], first["mase"]) == ("north", pytest.approx(first["mae"] / unit))


def test_origins_keep_their_local_time_over_a_clock_change():
    table = hourly(1200, end="2024-11-01", tz="UTC")
    forecaster = line(4, context=28, timezone="Europe/Berlin").fit(table)
    for at in ("02:00", datetime.time(2)):
        origins = forecaster.backtest(table, at=at).forecasts["origin"].drop_duplicates()
        local = origins.dt.tz_convert("Europe/Berlin")
        assert (set(local.dt.hour), set(origins.dt.hour)) == ({2}, {0, 1})
        assert local.dt.day.tolist() == list(range(23, 32))
    assert forecaster.backtest(table, at="02:00", start="2024-10-30").windows == 2
    for at, message in [("10:20", "no forecast could start"), ("noon", "such as 10:00")]:
        with pytest.raises(af.UserError, match=message):
            forecaster.backtest(table, at=at)


def test_the_report_is_short_and_a_huge_backtest_is_still_scored(monkeypatch):
    columns = {f"y{i}": hourly(seed=i)["load"] for i in range(30)}
    table = pd.concat({f"m{i}": hourly().assign(**columns) for i in range(20)})
    monkeypatch.setattr(backtest, "MOST_FORECASTS", 1000)
    result = line(8, context=28).fit(table).backtest(table, stride=40)
    assert len(repr(result).splitlines()) < 30
    assert len(result.by_series) == 20 * 31 * 4
    with pytest.raises(af.UserError, match="longer stride"):
        _ = result.forecasts


def test_a_key_may_have_the_name_of_a_backtests_column():
    table = pd.concat({"JFK": hourly(), "LHR": hourly(seed=1)}, names=["origin"])
    forecasts = line(2, context=28).fit(table).backtest(table, stride=50).forecasts
    assert list(forecasts)[:4] == ["origin", "backtest_origin", "step", "time"]


def test_an_update_recalibrates_the_bands_and_moves_the_backtest_on():
    table = hourly(9000)
    table.loc[3000:, "load"] += 25 * noise(6000, seed=5)
    forecaster = line(8, context=28).fit(table[:3000])
    before = forecaster.backtest(table, start=table["time"][6000])
    after = forecaster.update(table[:6000]).backtest(table)
    assert after.forecasts["origin"][0] == table["time"][6000]
    assert before.scores["coverage_80"][0] < 0.7
    assert after.scores["coverage_80"][0] == pytest.approx(0.8, abs=0.06)


@pytest.mark.slow
def test_daily_updates_do_not_wear_the_bands_down():
    table = hourly(4000)
    forecaster = line(24, context=48).fit(table[:2000])
    result = forecaster.backtest(table, at="00:00", update_every=1)
    late = result.forecasts[-1000:]
    assert late["actual"].between(late["lo_80"], late["hi_80"]).mean() == pytest.approx(
        0.8, abs=0.04
    )


def test_an_update_learns_a_new_series_and_keeps_the_others(two_meters, tmp_path):
    table, fitted = two_meters
    forecaster, west = copy.copy(fitted), table.query("meter == 'north'").assign(meter="west")
    forecaster.update(west[:-11]).save(tmp_path / "f")
    loaded = af.Forecaster.load(tmp_path / "f")
    assert "Fitted to 3 series" in repr(loaded)
    assert loaded.backtest(west).windows == 1
    assert loaded.backtest(table).windows == fitted.backtest(table).windows
    assert not np.allclose(loaded.model.start.line.kernel[...], fitted.model.start.line.kernel[...])
    model = forecaster.model
    assert forecaster.update(west[:-11]).model is model


def test_an_update_that_fails_changes_nothing(two_meters):
    table, forecaster = two_meters
    model = forecaster.model
    with pytest.raises(af.UserError, match="together with those before them"):
        forecaster.update(table[-5:])
    assert forecaster.model is model


def test_a_forecaster_says_what_it_is(two_meters):
    assert (
        repr(af.Forecaster(7, holidays="DE")) == "Forecaster(horizon=7, holidays='DE')\nNot fitted."
    )
    assert "pretrained" in repr(af.Forecaster.pretrained(7))
    text = repr(two_meters[1])
    for told in (
        "horizon=8, lead=3, series_id='meter'",
        "autoformer",
        "2 series",
        "2024-01-26",
        "MAE",
    ):
        assert told in text


def test_plots_are_returned_and_show_in_a_notebook(two_meters, tmp_path):
    table, forecaster = two_meters
    result = forecaster.backtest(table, at="10:00")
    forecast = forecaster.plot(table, tmp_path / "a.svg", origin="2024-01-30")
    for figure in (result.plot(), forecast):
        assert figure._repr_png_().startswith(b"\x89PNG")
    expected = forecaster.predict(table, origin="2024-01-30")["forecast"][8:]
    np.testing.assert_allclose(forecast.axes[0].lines[1].get_ydata(), expected)
    assert b"<svg" in (tmp_path / "a.svg").read_bytes()


def test_a_misspelt_argument_is_named_in_plain_words(two_meters):
    table, forecaster = two_meters
    with pytest.raises(af.UserError, match=r"no argument 'quantile'\. Did you mean 'quantiles'"):
        forecaster.predict(table, quantile=0.9)
    with pytest.raises(af.UserError, match=r"no argument 'lead'\. Give it to af\.Forecaster"):
        forecaster.backtest(table, lead=2)


def test_series_that_have_not_begun_at_the_origin_are_left_out(caplog):
    table = pd.concat({"old": hourly(), "new": hourly()[-20:]})
    forecast = line(2, context=28).fit(table).predict(table, origin="2024-01-30")
    assert set(forecast["series_id"]) == {"old"}
    assert "the first of them 'new'" in caplog.text


def test_with_zeros_an_origin_may_lie_after_the_last_sale():
    table = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=200), "y": 5.0})[::2]
    forecaster = line(2, absent="zero", frequency="D", context=8).fit(table)
    zeros = pd.DataFrame({"day": pd.date_range("2024-07-18", "2024-07-20"), "y": 0.0})
    expected = forecaster.predict(pd.concat([table, zeros]))
    pd.testing.assert_frame_equal(forecaster.predict(table, origin="2024-07-21"), expected)


def test_after_a_mistyped_later_date_the_cause_is_named_and_since_goes_on(caplog):
    table = hourly(420, end="2024-01-31", freq="D")
    mistyped = table.assign(time=table["time"].mask(table.index == 419, pd.Timestamp("2024-07-31")))
    forecaster = line(7, context=28).fit(table[:400]).update(mistyped)
    model = forecaster.model
    assert forecaster.update(table).model is model
    assert "has seen the series up to 2024-07-31" in caplog.text
    assert forecaster.update(table, since=table["time"][419]).model is not model
    assert "up to 2024-01-31" in repr(forecaster)


def test_the_rows_before_since_reach_no_update_and_no_backtest():
    table = hourly(600)
    since, broken = (
        str(table["time"][200]),
        table.assign(load=table["load"].mask(table.index < 200, 5)),
    )
    first, second = (
        line(8, context=28, since=since).fit(x[:500]).update(x[:550]) for x in (table, broken)
    )
    pd.testing.assert_frame_equal(first.backtest(table).scores, second.backtest(broken).scores)
