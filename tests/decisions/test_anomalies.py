import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.stats import laplace

import autoformer_jax as af
from autoformer_jax.evaluation.surprise import correlations, scores, stretches
from tests.decisions.samples import WEEK, FormulaConfig, by_formula, mean_of, meter, panel
from tests.tables import line

METER = meter()
FAILED = METER["time"][24 * 54 + 10 :][:168]


def clean(kind, shape=(24, 250)):
    random, week = np.random.default_rng(0), 100 + np.resize(WEEK, shape[1])
    noise = random.normal(size=shape)
    return {
        "normal": week + 5 * noise,
        "skewed": week * np.exp(0.4 * noise),
        "walk": 500 + noise.cumsum(axis=1),
        "persistent": week + lfilter([3], [1, -0.8], noise),
        "counts": random.poisson(week / 20, shape),
        "rare counts": random.poisson(0.02, shape),
        "lumpy": (noise > 1.3) * random.poisson(random.gamma(2, 10, shape)),
    }[kind]


def of_kind(model, horizon, table, **settings):
    if model == "line":
        return line(horizon, **settings).fit(table)
    return af.Forecaster.pretrained(horizon, verbose=False, **settings)


MODELS = ["line", pytest.param("pretrained", marks=pytest.mark.slow)]


@pytest.fixture(scope="module", params=MODELS)
def of_meter(request):
    return of_kind(request.param, 24, METER[: 24 * 50])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "kind", ["normal", "skewed", "walk", "persistent", "counts", "rare counts", "lumpy"]
)
def test_false_alarms_are_within_twice_the_rate(model, kind):
    table = panel(clean(kind))
    found = of_kind(model, 14, table, series_id="shop").anomalies(table, rate=0.05)
    for rate in (0.05, 0.01, 0.001):
        assert (found["score"] > -np.log10(rate)).sum() <= 2 * rate * 24 * 190


@pytest.mark.parametrize("model", MODELS)
def test_spikes_and_dropouts_are_found_with_what_was_expected(model):
    values = clean("normal")
    forecaster = of_kind(model, 14, panel(values), series_id="shop")
    places = np.arange(24), 100 + 6 * np.arange(24)
    values[places] = np.resize([0, 1.5, 1000], 24) * values[places]
    table = panel(values)
    found = forecaster.anomalies(table)
    assert list(found) == ["shop", "time", "target", "actual", "expected", "score"]
    planted = table.iloc[250 * places[0] + places[1]].merge(found)
    assert planted["actual"].tolist() == values[places].tolist()
    np.testing.assert_allclose(planted["expected"], 100 + WEEK[places[1] % 7], atol=12)
    assert len(found) <= 24 + 2 * 0.001 * values.size


def test_the_failing_meters_hours_are_found_and_no_later_row_bears_on_them(of_meter):
    found = of_meter.anomalies(METER, start="2024-02-10")
    assert set(FAILED) <= set(found["time"])
    assert len(found) <= 168 + 2
    is_known = found["time"].between("2024-02-27", "2024-02-29 05:00")
    again = of_meter.anomalies(METER[METER["time"] <= "2024-02-29 05:00"], start="2024-02-27")
    pd.testing.assert_frame_equal(again, found[is_known].reset_index(drop=True), rtol=1e-3)


@pytest.mark.parametrize("options", [{"stride": 24}, {"stride": 5}, {"at": "10:00"}])
def test_a_backtests_verdict_names_the_failing_week(of_meter, options):
    trial = of_meter.backtest(METER, start="2024-02-20", **options)
    comparison, failure = trial.verdict.splitlines()
    assert "naive forecast" in comparison
    assert f"failed from {FAILED.iloc[0]} to {FAILED.iloc[-1]}" in failure
    assert failure in repr(trial)

    rows = trial.forecasts.assign(error=lambda x: abs(x["forecast"] - x["actual"]))
    rows["is_anomaly"] = rows["time"].isin(trial.anomalies["time"])
    by_hand, own = rows.groupby("origin"), trial.by_origin.query("method == 'model'")
    assert own["origin"].tolist() == list(by_hand.groups)
    np.testing.assert_allclose(own["mae"], by_hand["error"].mean())
    assert own["anomalies"].tolist() == by_hand["is_anomaly"].sum().tolist()


def test_a_clean_backtest_names_no_failure(of_meter):
    assert "failed" not in of_meter.backtest(meter(low=(0, 0)), stride=24).verdict


def test_a_forecast_warns_while_the_meter_fails(of_meter, caplog):
    for hours in (-30, 0, 3, 60, 168, 240):
        caplog.clear()
        of_meter.predict(METER[: FAILED.index[0] + hours])
        assert (f"at {FAILED.iloc[0]}, and its {hours} values" in caplog.text) == (0 < hours <= 168)
        assert bool(caplog.text) == (0 < hours <= 168)


def test_a_change_that_lasts_becomes_the_new_normal():
    values = 100 + np.random.default_rng(0).normal(size=(1, 400)) + 50 * (np.arange(400) >= 200)
    days = by_formula(7, context=32).anomalies(panel(values))["time"].dt.day_of_year - 1
    assert (days.min(), 207 <= days.max() <= 200 + 9 * 7) == (200, True)


@pytest.mark.parametrize(
    ("rows", "options", "told"),
    [(99, {"rate": 5}, "rate"), (99, {"rate": 0.0}, "rate"), (9, {}, "first 14")],
)
def test_a_rate_that_is_none_or_a_short_table_is_refused(rows, options, told):
    with pytest.raises(af.UserError, match=told):
        by_formula(7).anomalies(panel(np.ones((1, rows))), **options)


def test_the_score_is_exact_for_exponential_tails():
    values = np.array([-20, -5, 3, 9, np.nan])
    found = scores(values, lambda level: np.full(5, laplace.ppf(level)), np.zeros(5), 1e9)
    np.testing.assert_allclose(found, -np.log10(2 * laplace.sf(abs(values))), rtol=1e-6)


def test_a_stretch_bridges_a_few_usual_values_and_ends_with_its_series():
    score = np.array([0, 9, 9, 0, 9, 9, 0, 0, 0, 0, 9, 9, 9, 0.0])
    found = stretches(score, np.arange(14) // 12, np.ones(14)).drop_duplicates("first", keep="last")
    assert found[["first", "last"]].values.tolist() == [[1, 5], [10, 11], [12, 12]]
    np.testing.assert_allclose(found["evidence"], 9)
    assert stretches(score[:3], np.zeros(3), np.zeros(3))["evidence"].tolist() == [9, 17]


def test_the_correlation_of_neighbouring_errors_is_found_in_spite_of_spikes():
    noise = np.random.default_rng(0).normal(size=(2, 4000))
    errors = np.stack([noise[0], lfilter([1], [1, -0.8], noise[1])])
    errors[:, ::200] *= 1000
    found = correlations(errors.reshape(-1, 20), np.arange(2).repeat(4000))
    np.testing.assert_allclose(found[3999::4000], [0, 0.8], atol=0.05)


def test_last_readings_are_named_though_later_ones_are_missing(caplog):
    table = METER[: FAILED.index[5]]
    line(24).fit(METER[: 24 * 50]).predict(table, origin=FAILED.iloc[9])
    assert f"at {FAILED.iloc[0]}, and its 5 values" in caplog.text


def test_a_failure_among_the_rows_that_calibrate_a_model_does_not_hide_itself():
    values = 100 + np.random.default_rng(0).normal(size=(1, 400))
    values[0, 370:380] = 0
    model = FormulaConfig(formula=mean_of)
    forecaster = af.Forecaster(7, series_id="shop", model=model, context=64, verbose=False)
    assert (forecaster.fit(panel(values)).anomalies(panel(values))["actual"] == 0).sum() == 10


@pytest.mark.xfail(reason="With so few errors, the 90% and the 98% band both end at the largest.")
def test_bands_that_rest_on_few_windows_raise_few_alarms():
    alarms = 0
    for seed in range(6):
        values = 100 + 10 * np.sin(np.arange(96) * np.pi / 6)
        values += np.random.default_rng(seed).normal(0, 3, 96)
        table = panel(values[None], "2020-01-01", "MS").drop(columns="shop")
        alarms += len(line(12).fit(table).backtest(table).anomalies)
    assert alarms <= 1


@pytest.mark.slow
def test_a_stock_out_is_judged_as_a_whole():
    values = np.random.default_rng(0).poisson(20, (1, 400))
    values[0, 300:320] = 0
    found = of_kind("pretrained", 14, None, series_id="shop").anomalies(panel(values))
    assert found["actual"].tolist() == 20 * [0]
