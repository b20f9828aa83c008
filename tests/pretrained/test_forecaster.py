"""The shipped weights, on tables."""

import io
import os
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.cli.main import main
from autoformer_jax.models.zero_shot import network
from tests.samples import FIXTURES, noise
from tests.tables import METERS, hourly, meters, with_own_parts

ORIGIN = "2024-01-31 16:00"


def pretrained(horizon=24, **options):
    return af.Forecaster.pretrained(horizon, verbose=False, **options)


def test_a_table_gets_a_dated_forecast_with_nested_bands_and_its_lags(tmp_path):
    table, forecaster = hourly(424), pretrained()
    levels, plot = [50, 80, 85, 99.5], tmp_path / "plot.png"
    forecast = forecaster.predict(table[:400], levels=levels, parts=True, plot=plot)
    assert forecast["time"].tolist() == table["time"][400:].tolist()
    assert abs(forecast["forecast"] - table["load"][400:].to_numpy()).mean() < 6
    ordered = [*(f"lo_{x}" for x in levels[::-1]), "forecast", *(f"hi_{x}" for x in levels)]
    assert (np.diff(forecast[ordered]) > 0).all()
    # The noise has a deviation of 5.
    assert (forecast["hi_80"] - forecast["lo_80"]).mean() == pytest.approx(2 * 1.28 * 5, rel=0.2)
    assert forecast["trend"].mean() == pytest.approx(1000, abs=3)
    assert plot.read_bytes().startswith(b"\x89PNG")
    lags = forecaster.lags(table[:400])
    assert lags.loc[lags["weight"].idxmax(), ["target", "lag"]].tolist() == ["load", 24]


def test_series_of_any_length_and_size_share_a_table_and_can_be_kept_apart():
    tables = {"long": hourly(), "new": hourly(1), "young": hourly(5), "large": hourly()}
    tables["large"]["load"] += 1e12
    panel = pd.concat([own.assign(shop=name, region="east") for name, own in tables.items()])
    forecaster = pretrained(series_id="shop", static="region", cross_series=False)
    by_shop = dict(list(forecaster.predict(panel).groupby("shop")["forecast"]))
    alone = pretrained().predict(hourly())["forecast"]
    np.testing.assert_allclose(by_shop["long"], alone, rtol=1e-5)
    np.testing.assert_allclose(by_shop["large"] - 1e12, alone, atol=2)
    np.testing.assert_allclose([by_shop["new"], by_shop["young"]], 1000, rtol=0.3)


def test_a_dead_sensor_gets_no_forecast_and_a_slipped_digit_is_named_and_passed_over(caplog):
    table = hourly().assign(dead=lambda t: t["load"].where(t.index < 100))
    gap = table.assign(load=table["load"].mask(table.index == 390))
    forecaster = pretrained(context=200)
    forecast = forecaster.predict(gap.fillna({"load": 1e6}), levels=80)
    assert "'dead' of the series has no value in the last 200 steps" in caplog.text
    assert "is 1e+06 at 2024-01-31 14:00:00" in caplog.text
    assert forecast["hi_80"].isna().tolist() == [False] * 24 + [True] * 24
    pd.testing.assert_frame_equal(forecast, forecaster.predict(gap, levels=80), rtol=1e-4)
    assert forecaster.backtest(table, stride=24).scores["mae"].isna().sum() == 4


def test_one_undated_row_is_enough_and_transforms_are_refused():
    forecast = pretrained(2).predict(pd.DataFrame({"y": [40.0]}))
    assert forecast["step"].tolist() == [1, 2]
    np.testing.assert_allclose(forecast["forecast"], 40, rtol=0.25)
    with pytest.raises(af.UserError, match=r"Leave out data\.transforms"):
        pretrained(transforms="log")


def test_nothing_before_since_or_from_the_origin_on_counts():
    table, options = hourly(), {"origin": ORIGIN, "since": "2024-01-20", "levels": 80}
    outside = ~table["time"].between(options["since"], ORIGIN, inclusive="left")
    changed = table.assign(load=table["load"].mask(outside, -5))
    forecasts = (pretrained().predict(own, **options) for own in (table, changed))
    pd.testing.assert_frame_equal(*forecasts)


def test_a_backtest_scores_what_predict_gives():
    table, forecaster = hourly(), pretrained()
    result = forecaster.backtest(table, stride=24)
    errors = []
    for origin in (320, 344, 368):
        forecast = forecaster.predict(table[:origin])["forecast"]
        errors.append(abs(forecast - table["load"][origin : origin + 24].to_numpy()).mean())
    assert result.scores["mae"][0] == pytest.approx(np.mean(errors), rel=1e-3)
    assert "beats every naive" in result.verdict


def test_the_command_needs_only_a_table_and_a_horizon_and_can_save(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hourly().to_csv("load.csv", index=False)
    flags = ["--levels=80", "--lags=lags.csv"]
    assert (
        main(["forecast", "load.csv", "--horizon=24", "--save=kept", "--context=300", *flags]) == 0
    )
    printed = capsys.readouterr().out
    expected = pretrained(context=300).predict(hourly(), levels=80)
    np.testing.assert_allclose(pd.read_csv(io.StringIO(printed))["hi_80"], expected["hi_80"])
    assert 24 in pd.read_csv("lags.csv")["lag"].tolist()
    # The saved forecaster has weights of its own.
    others = jax.tree.map(np.zeros_like, network._shipped())
    monkeypatch.setattr(network, "_shipped", lambda: others)
    assert main(["forecast", "kept", "load.csv", *flags]) == 0
    assert capsys.readouterr().out == printed


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("forecast load.csv", "Give --horizon=N"),
        ("forecast . --horizon=3", "is a folder"),
        ("forecast --horizon=3", "0 paths"),
        ("backtest kept load.csv --horizon=3", "--horizon is for the pretrained model"),
        ("forecast kept load.csv --data.past=x", "--data.past is for the pretrained model"),
        ("forecast load.csv --horizon=721", "up to 720"),
        ("forecast load.csv --horizon=3 --data.targets=sales", "sales"),
        ("forecast load.csv --horizon=3 --origin=2020-01-01", "Check origin"),
        ("forecast load.csv --horizon=3 --since=2030-01-01", "any origin, since"),
        ("backtest load.csv --horizon=500", "Shorten the horizon"),
    ],
)
def test_a_wrong_command_says_what_to_do(words, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hourly().to_csv("load.csv", index=False)
    assert main(words.split()) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_a_stored_one_gives_what_it_gave():
    forecaster = af.Forecaster.load(FIXTURES / "forecasters" / "v2_pretrained", verbose=False)
    now = with_own_parts(forecaster).predict(meters(), origin=ORIGIN, levels=80, parts=True)
    then = pd.read_csv(FIXTURES / "forecasters" / "v2_pretrained.csv", parse_dates=["time"])
    pd.testing.assert_frame_equal(now, then, check_dtype=False, rtol=1e-4, atol=0.1)


@pytest.mark.slow
def test_covariates_serve_each_target_and_an_export_gives_the_same():
    table = meters().assign(gas=lambda t: 300 - 8 * t["temperature"] + noise(len(t)))
    history, ahead = table[table["time"] < ORIGIN], table[table["time"] >= ORIGIN]
    forecaster = pretrained(8, context=256, targets=["load", "gas"], **METERS)
    forecast = forecaster.predict(history, future=ahead, levels=80)
    gas = forecast["forecast"][forecast["target"] == "gas"]
    assert abs(gas - ahead["gas"].to_numpy()).mean() < 3

    program = jax.export.deserialize(af.interop.export(forecaster.model).serialize())
    exported = program.call(*vars(forecaster.inputs(history, future=ahead)).values())
    # `predict` pads the history, which moves a forecast by a few hundredths of the noise of 5.
    np.testing.assert_allclose(np.ravel(exported["q_0.9"]), forecast["hi_80"], rtol=1e-4, atol=0.3)


@pytest.mark.slow
def test_one_great_promotion_is_no_fault():
    table = hourly(424).assign(promotion=lambda t: t.index.isin([60, 402]))
    table["load"] += 3000 * table["promotion"]
    forecast = pretrained(future="promotion").predict(table[:400], future=table[400:])["forecast"]
    assert forecast[2] > 1500 > forecast.drop(2).max()


@pytest.mark.slow
def test_fit_goes_on_from_the_pretrained_weights(tmp_path):
    table, train = (
        hourly(),
        af.TrainConfig(loss="pinball", learning_rate=1e-5, epochs=1, max_steps=4),
    )
    tuned = af.Forecaster(24, context=96, train=train, verbose=False)
    tuned.fit(table, start_from=pretrained()).save(tmp_path / "tuned")
    before, after = (af.training.params_of(x.model) for x in (pretrained(), tuned))
    moves = jax.tree.leaves(jax.tree.map(lambda a, b: abs(a - b).max(), before, after))
    assert 0 < max(moves) < 1e-4
    forecast = af.Forecaster.load(tmp_path / "tuned").predict(table, origin="2024-01-31")
    assert abs(forecast["forecast"] - table["load"][-24:].to_numpy()).mean() < 7


@pytest.mark.slow
def test_a_program_keeps_what_it_compiles_and_leaves_jax_as_it_was(tmp_path):
    program = (
        "import jax, pandas as pd, autoformer_jax as af\n"
        "af.Forecaster.pretrained(2).predict(pd.DataFrame({'y': [1.0, 2, 3]}))\n"
        "print(jax.config.jax_compilation_cache_dir)"
    )
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    del environment["JAX_COMPILATION_CACHE_DIR"]
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert done.stdout == b"None\n"
    assert any(tmp_path.glob("**/autoformer_jax/compiled/jit_*"))
