import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from tests import oracle
from tests.samples import forward, noise
from tests.tables import METERS, hourly, meters, saved, untrained

TABLE = meters()
TWO_TARGETS = TABLE.assign(flow=20 + np.float64(noise(len(TABLE), seed=9)))
ORIGIN = pd.Timestamp("2024-01-31 16:00")
HISTORY = TABLE[TABLE["time"] < ORIGIN]
WEATHER = TABLE.loc[TABLE["time"] >= ORIGIN, ["meter", "time", "temperature", "holiday"]]


@pytest.fixture(scope="module")
def forecaster():
    return untrained(TABLE, common_split=False, **METERS)


@pytest.fixture(scope="module")
def default():
    return untrained(TWO_TARGETS, preset="default", **METERS)


@pytest.fixture(scope="module")
def expected(forecaster):
    return forecaster.predict(HISTORY, future=WEATHER, levels=[80])


def test_a_row_for_each_series_and_time_has_the_models_forecast_in_original_units(
    forecaster, expected
):
    assert list(expected) == ["meter", "time", "target", "forecast", "lo_80", "hi_80"]
    assert expected[["meter", "time"]].values.tolist() == WEATHER[["meter", "time"]].values.tolist()
    scaled = forward(forecaster.model, forecaster.inputs(HISTORY, future=WEATHER)).forecast
    south = TABLE["load"][500:1060]
    by_hand = np.float64(scaled)[1, :, 0] * np.std(south) + south.mean()
    np.testing.assert_allclose(expected["forecast"][8:], by_hand, rtol=1e-6)


def test_the_recipes_own_trend_is_the_moving_average_of_history_and_forecast():
    default = untrained(TWO_TARGETS, preset="default", parts="model", **METERS)
    rows = default.predict(TWO_TARGETS, origin=ORIGIN, parts=True)
    parts = rows.groupby(["meter", "target"])
    assert len(parts) == 4
    for (meter, target), own in parts:
        history = TWO_TARGETS[(TABLE["meter"] == meter) & (TABLE["time"] < ORIGIN)][target]
        whole = np.concatenate([history, own["forecast"]])[None, -36:, None]
        trend, close = oracle.moving_average(whole, 25)[0, -8:, 0], 1e-5 * history.std()
        np.testing.assert_allclose(own["trend"], trend, rtol=0, atol=close)
        np.testing.assert_allclose(own["seasonal"], own["forecast"] - trend, rtol=0, atol=close)


def test_the_bands_nest(forecaster):
    rows = forecaster.predict(HISTORY, future=WEATHER, levels=[95, 50])
    assert (np.diff(rows[["lo_95", "lo_50", "forecast", "hi_50", "hi_95"]]) > 0).all()


@pytest.mark.parametrize(
    ("frequency", "end"),
    [
        ("h", "2024-01-31 23:00"),
        ("15min", "2024-01-31 23:45"),
        ("3h", "2024-01-31 22:00"),
        ("D", "2024-02-26"),
        ("B", "2024-02-02"),
        ("W-WED", "2024-01-31"),
        ("MS", "2024-01-01"),
        ("ME", "2024-01-31"),
        ("BME", "2024-01-31"),
        ("QS", "2024-01-01"),
    ],
)
@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_future_dates_follow_the_frequency_and_keep_the_zone(frequency, end, zone):
    table = hourly(end=end, freq=frequency, tz=zone)
    times = untrained(table, calendar=()).predict(table)["time"]
    assert times.tolist() == list(pd.date_range(end, periods=9, freq=frequency, tz=zone)[1:])
    assert str(times.dt.tz) == str(zone)


def test_without_a_time_column_steps_are_counted():
    table = hourly()[["load"]]
    assert untrained(table).predict(table)["step"].tolist() == list(range(400, 408))


@pytest.mark.parametrize(("transforms", "rows"), [((), 28), (("log", "difference"), 29)])
def test_the_last_context_rows_give_what_the_whole_table_does(transforms, rows):
    table = hourly()
    forecaster = untrained(table, calendar=(), transforms=transforms)
    whole = forecaster.predict(table, levels=80)
    pd.testing.assert_frame_equal(forecaster.predict(table.tail(rows), levels=80), whole)
    with pytest.raises(af.UserError, match=f"needs {rows} rows of history, and {rows - 1} were"):
        forecaster.predict(table.tail(rows - 1))


def test_too_few_rows_serve_if_a_shorter_context_is_asked_for():
    table = hourly()
    forecaster = untrained(table, calendar=(), context=60)
    with pytest.raises(af.UserError, match="needs 60 rows of history, and 50 were given"):
        forecaster.predict(table.tail(50))
    short = forecaster.predict(table.tail(28), context=28)
    pd.testing.assert_frame_equal(short, forecaster.predict(table, context=28))


@pytest.mark.parametrize("context", [28, 100])
def test_another_context_gives_what_a_model_built_for_it_gives_with_those_weights(context):
    table = hourly()
    forecaster = untrained(table, calendar=(), context=60)
    built = untrained(table, calendar=(), context=context)  # The same seed draws the same weights.
    pd.testing.assert_frame_equal(forecaster.predict(table, context=context), built.predict(table))


def test_the_options_that_forbid_another_context_are_named():
    shapes = af.Shapes(context=28, horizon=8, channels=1, marks=0)
    with pytest.raises(af.UserError, match=r"because of model\.linear_start, model\.bridge,"):
        af.AutoformerConfig(positions=False).for_other_contexts(shapes)


@pytest.mark.parametrize("new", [False, True])
@pytest.mark.parametrize(
    ("name", "table"), [("forecaster", TABLE), ("default", TWO_TARGETS)], ids=["paper", "default"]
)
def test_no_target_or_past_covariate_after_the_origin_reaches_the_forecast(
    request, name, table, new
):
    forecaster = request.getfixturevalue(name)
    table = table.assign(meter=table["meter"] + "2" * new)
    origin = ORIGIN - pd.Timedelta(days=2)
    table.loc[table["time"].between(origin - pd.Timedelta(hours=3), origin), "load"] = np.nan
    other = table.copy()
    unknown = table.columns.intersection(["load", "flow", "price"])
    other.loc[other["time"] >= origin, unknown] = 1e6
    other.loc[other["time"] >= origin + pd.Timedelta(hours=8), "temperature"] = 1e6
    first, second = (forecaster.predict(t, origin=origin, levels=80) for t in (table, other))
    pd.testing.assert_frame_equal(first, second, check_exact=True)
    assert first["time"].min() == origin
    # One row earlier, each of them is seen.
    for column, hours in [("price", -1), ("temperature", 7), ("load", -4)]:
        seen = table.copy()
        seen.loc[seen["time"] == origin + pd.Timedelta(hours=hours), column] *= 2
        assert not forecaster.predict(seen, origin=origin)["forecast"].equals(first["forecast"])


def test_covariates_before_the_origin_do_reach_it(forecaster, expected):
    other = forecaster.predict(HISTORY.assign(price=-HISTORY["price"]), future=WEATHER)
    assert (other["forecast"] != expected["forecast"]).all()


def test_future_covariates_may_stand_in_the_tables_last_rows(forecaster, expected):
    rows = forecaster.predict(pd.concat([HISTORY, WEATHER]), levels=80)
    pd.testing.assert_frame_equal(rows, expected)


def test_missing_future_times_are_named(forecaster):
    with pytest.raises(af.UserError, match=r"'temperature'.*'north'.*: 2024-01-31 23:00:00\."):
        forecaster.predict(HISTORY, future=WEATHER[WEATHER["time"] < WEATHER["time"].max()])


def test_a_meter_that_training_never_saw_is_scaled_by_its_own_history(forecaster):
    history, weather = (t[t["meter"] == "north"].assign(meter="east") for t in (HISTORY, WEATHER))
    small = forecaster.predict(history, future=weather)
    large = forecaster.predict(history.assign(load=7 * history["load"] + 3), future=weather)
    np.testing.assert_allclose(large["forecast"], 7 * small["forecast"] + 3, rtol=1e-5)
    assert set(large["meter"]) == {"east"}


def test_columns_are_matched_by_name_in_any_order_case_and_spelling(forecaster, expected, tmp_path):
    untidy = HISTORY.iloc[::-1, ::-1].rename(columns=str.upper)
    text = untidy.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
    rows = forecaster.predict(saved(f"Title\n{text}", tmp_path), future=WEATHER, levels=80)
    pd.testing.assert_frame_equal(rows, expected, check_dtype=False)


def test_a_series_is_known_in_another_letter_case(forecaster, expected):
    history, weather = (t.assign(meter=t["meter"].str.upper()) for t in (HISTORY, WEATHER))
    assert forecaster.predict(history, future=weather)["forecast"].equals(expected["forecast"])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (HISTORY.drop(columns="price"), "data.past is 'price'"),
        (HISTORY[::2], "2 steps of 1h apart"),
        (HISTORY.assign(time=HISTORY["time"].dt.tz_localize("UTC")), "times with a zone"),
        (object(), "Give a frame"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(forecaster, table, message):
    with pytest.raises(af.UserError, match=message):
        forecaster.predict(table, future=WEATHER)


def test_rows_that_are_finer_than_the_frequency_are_refused():
    with pytest.raises(af.UserError, match=r"data\.aggregate"):
        untrained(hourly(), calendar=()).predict(hourly(freq="15min"))


def test_names_stay_text_in_plots(tmp_path):
    table = hourly().rename(columns={"load": "$x_1$"}).assign(meter="=SUM(A1)")
    forecaster = untrained(table, calendar=(), series_id="meter")
    with mpl.rc_context({"svg.fonttype": "none"}):
        forecaster.predict(table, levels=80, parts=True, plot=tmp_path / "a.svg")
        forecaster.backtest(table).plot(tmp_path / "b.svg")
    drawing = (tmp_path / "a.svg").read_text()
    for text in ("$x_1$", "=SUM(A1)", "80% interval", "level"):
        assert f">{text}</text>" in drawing
    assert ">MAE of $x_1$</text>" in (tmp_path / "b.svg").read_text()
