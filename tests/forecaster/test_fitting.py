import jax
import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.training import params_of
from tests.samples import PRESETS, noise
from tests.tables import hourly, line, meters, trained

TABLE = hourly()


@pytest.fixture(scope="module")
def forecaster():
    return trained(TABLE)


def weights(forecaster):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(params_of(forecaster.model))])


def test_a_day_of_february_is_forecast_near_a_thousand(capsys):
    table = TABLE.assign(load=1000 + 50 * np.sin(np.arange(400)))
    rows = trained(table, horizon=24, verbose=True).predict(table)
    assert rows["time"].tolist() == list(pd.date_range("2024-02-01", periods=24, freq="h"))
    assert rows["forecast"].between(900, 1100).all()
    assert "280 for training (to 2024-01-26 23:00:00), 40 for" in capsys.readouterr().err


@pytest.mark.slow
def test_a_temperature_forecast_is_used():
    temperature = 15 + 5 * np.float64(noise(400))
    table = TABLE.assign(load=2 * temperature, temperature=temperature)
    forecaster = trained(table, future="temperature", calendar=(), train={"steps_per_epoch": 1000})
    weather = table[["time", "temperature"]]
    forecasts = [  # One window's error is mostly chance, so take all the test rows.
        forecaster.predict(table[:origin], future=weather[origin : origin + 8])["forecast"]
        for origin in range(320, 400, 8)
    ]
    errors = np.concatenate(forecasts) - 2 * temperature[320:]
    assert np.abs(errors).mean() < 3  # The mean is off by 8.
    assert "the model beats every naive forecast" in forecaster.backtest(table).verdict


@pytest.mark.parametrize("preset", PRESETS)
def test_the_test_rows_change_neither_the_weights_nor_the_intervals(preset):
    def spoilt_from(row):
        table = TABLE.assign(load=TABLE["load"].mask(TABLE.index >= row, 5e4))
        forecaster = trained(table, preset=preset, fit={"refit": False})
        return weights(forecaster), forecaster.predict(TABLE, levels=[80, 99])

    clean, spoilt, one_row_more = map(spoilt_from, (400, 320, 319))
    np.testing.assert_array_equal(spoilt[0], clean[0])
    pd.testing.assert_frame_equal(spoilt[1], clean[1], check_exact=True)
    assert not one_row_more[1].equals(clean[1])  # The last validation row does count.


@pytest.fixture(scope="module")
def held_out():
    return trained(TABLE, fit={"refit": False})


def test_a_fit_ends_on_all_rows_and_a_backtest_uses_weights_that_never_saw_its_own(
    forecaster, held_out, tmp_path
):
    assert forecaster.results == held_out.results
    assert np.abs(weights(forecaster) - weights(held_out)).max() > 0.01
    forecaster.save(tmp_path / "saved")
    longer = pd.concat([TABLE, hourly(10, end="2024-02-01 09:00")])
    for each in (forecaster, af.Forecaster.load(tmp_path / "saved")):
        pd.testing.assert_frame_equal(
            each.backtest(TABLE).forecasts, held_out.backtest(TABLE).forecasts
        )
        rows = each.backtest(longer).forecasts.set_index("origin")["forecast"]
        for origin, expected in (("2024-01-31 23:00", held_out), ("2024-02-01 00:00", forecaster)):
            forecast = expected.predict(longer, origin=origin)["forecast"]
            np.testing.assert_allclose(rows[origin], forecast, rtol=1e-6)


def test_the_same_rows_under_another_id_are_not_forecast_by_weights_that_saw_them():
    table = TABLE.assign(shop="007")
    found, expected = (
        line(8, series_id="shop").fit(table, refit=refit).backtest(table.assign(shop=7)).scores
        for refit in (True, False)
    )
    pd.testing.assert_frame_equal(found, expected)


def test_a_backtest_with_updates_starts_from_before_the_refit(forecaster, held_out):
    found, expected = (x.backtest(TABLE, stride=24, update_every=2) for x in (forecaster, held_out))
    pd.testing.assert_frame_equal(found.forecasts, expected.forecasts)


def test_by_default_a_fit_knows_a_pattern_that_began_in_the_last_rows():
    steps = np.arange(1012)
    values = np.sin(2 * np.pi * steps / np.where(steps < 800, 24, 5)) + noise(1012) / 20
    table = pd.DataFrame({"y": values[:1000]})
    errors = [
        abs(
            line(12, context=30).fit(table, **fit).predict(table)["forecast"] - values[1000:]
        ).mean()
        for fit in ({}, {"refit": False})
    ]
    assert errors[0] < 0.15 < 0.4 < errors[1]


def test_an_update_of_one_series_leaves_the_held_out_rows_of_the_others():
    table = meters()[["meter", "time", "load"]]
    earlier = table[table["time"] < "2024-01-31"]
    forecaster = line(8, context=28).fit(earlier)
    before = forecaster.backtest(earlier).forecasts.query("meter == 'south'")
    after = forecaster.update(table.query("meter == 'north'")).backtest(earlier).forecasts
    pd.testing.assert_frame_equal(after, before.reset_index(drop=True))
    with pytest.raises(af.UserError, match="not trained on"):
        forecaster.update(table).backtest(table)


def test_a_fit_starts_from_saved_weights_and_remembers_what_they_saw(
    forecaster, held_out, tmp_path
):
    forecaster.save(tmp_path / "first")
    earlier = hourly(end="2024-01-29 23:00")
    again = trained(earlier, train={"learning_rate": 1e-9}, fit={"start_from": tmp_path / "first"})
    np.testing.assert_allclose(weights(again), weights(held_out), atol=1e-6)
    assert again.backtest(earlier).windows == 73 - 48
    with pytest.raises(af.UserError, match=r"data\.horizon is '8' there and '9' here"):
        trained(TABLE, horizon=9, fit={"start_from": forecaster})


def test_mistakes_in_the_call_are_named():
    with pytest.raises(af.UserError, match="Did you mean 'timezone'"):
        af.Forecaster(8, time_zone="UTC")
    with pytest.raises(af.UserError, match="not trained"):
        af.Forecaster(8).predict(TABLE)


def test_a_refit_outlasts_the_same_call_without_it(tmp_path, caplog):
    def forecast(**fit):
        forecaster = af.Forecaster(8, past=["price"], model=af.models.LineConfig(), verbose=False)
        return forecaster.fit(table, workdir=tmp_path, **fit).predict(table)["forecast"].tolist()

    table = meters()[["meter", "time", "load", "price"]]
    assert forecast(refit=False) != forecast() == forecast(refit=False)
    assert "'line' ignores covariates" in caplog.text
    with pytest.raises(af.UserError, match=r"'line' there and 'dlinear' here\. "):
        af.Forecaster(8, past=["price"], model=af.models.DLinearConfig()).fit(
            table, workdir=tmp_path
        )


@pytest.mark.parametrize("model", ["dlinear", af.models.DLinearConfig])
def test_a_model_that_is_no_config_is_refused(model):
    with pytest.raises(af.UserError, match="Give a config"):
        af.Forecaster(8, model=model)
