"""What keeps any model's forecasts sane. The line stands for them all, as it needs no training."""

from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoformer_jax as af
from autoformer_jax.data.screening import screened
from autoformer_jax.tables.panel import Panel
from tests.samples import noise
from tests.tables import SIZES, hourly, load, untrained


def line(table, **options):
    return af.Forecaster(model=af.models.LineConfig(), verbose=False, **SIZES | options).fit(table)


def gaps_after_screening(values):
    panel = Panel(frame=pd.DataFrame({"y": values}), borders=np.array([0, len(values)]))
    return np.flatnonzero(screened(panel, af.DataConfig()).frame["y"].isna()).tolist()


@pytest.mark.parametrize("row", [100, 300, 395], ids=["training", "validation", "context"])
@pytest.mark.parametrize("value", [1e6, 9.97e36, -99999])
def test_an_absurd_cell_is_named_and_counts_as_a_gap(row, value, caplog):
    gap = hourly().assign(load=lambda t: t["load"].mask(t.index == row))
    table = gap.fillna(value)
    forecast = line(table).predict(table)
    assert f"'load' of the series is {value:g} at {table['time'][row]}" in caplog.text
    pd.testing.assert_frame_equal(forecast, line(gap).predict(gap), rtol=1e-4)


def test_without_the_safeguard_the_cell_is_kept():
    table = hourly().assign(load=lambda t: t["load"].mask(t.index == 100, 1e6))
    assert load(table, robust=False).table["load"].max() == 1e6


@given(st.integers(0, 2**32 - 1), st.sampled_from([-9999.0, 1e5, 1e20]), st.integers(1, 10))
def test_a_value_is_a_fault_wherever_it_is_unless_it_recurs(seed, value, count):
    random = np.random.default_rng(seed)
    values, rows = random.normal(50, 20, 300), random.choice(300, count, replace=False)
    values[rows[0]] = value
    assert gaps_after_screening(values) == [rows[0]]
    values[rows] = value * random.uniform(1, 2, count)
    assert gaps_after_screening(values) == ([] if count > 1 else [rows[0]])


def test_a_fill_value_that_recurs_is_named_or_refused(caplog):
    table = hourly().assign(load=lambda t: t["load"].mask(t.index % 100 == 7))
    load(table.fillna(-9999))
    assert "set data.missing to -9999" in caplog.text
    with pytest.raises(af.UserError, match=r"data\.missing"):
        load(table.fillna(9.97e36))


def spending():
    days = pd.date_range("2022-01-01", "2024-10-20")
    spent = np.random.default_rng(0).uniform(5, 40, len(days))
    return pd.DataFrame({"day": days, "spent": np.where(days.day == 1, 2500, spent)})


def test_rent_is_data():
    assert (load(spending()).table["spent"] == 2500).sum() == 34


@pytest.mark.parametrize(
    "table",
    [spending(), hourly().assign(load=lambda t: t["load"].mask(t.index == 380, 1e6))],
    ids=["rent", "fault"],
)
def test_scores_are_of_the_values_in_the_table(table):
    forecaster, (time, name) = line(table, horizon=1), table.columns
    trial = forecaster.backtest(table)
    rows = trial.forecasts.merge(table, on=time)
    assert rows["actual"].tolist() == rows[name].tolist()
    assert rows["actual"].max() == table[name].max()
    mse = np.mean((rows["forecast"] - rows[name]) ** 2)
    assert trial.scores["rmse"][0] == pytest.approx(np.sqrt(mse))
    assert forecaster.results["test"]["original_units"]["mse"] == pytest.approx(mse, rel=0.01)


@pytest.mark.slow
def test_the_pretrained_model_passes_over_a_spike_only_if_it_is_robust(caplog):
    def forecast(value, **options):
        table = hourly().assign(load=lambda t: t["load"].mask(t.index == 390, value))
        return af.Forecaster.pretrained(8, verbose=False, **options).predict(table)["forecast"]

    assert not np.allclose(forecast(1e6, robust=False), forecast(np.nan), atol=1)
    assert "counts as a gap" not in caplog.text
    np.testing.assert_array_equal(forecast(1e6), forecast(np.nan))


@pytest.mark.xfail(reason="The rule for faults cannot tell two typos from a value that recurs.")
def test_two_typos_that_vouch_for_each_other_are_named(caplog):
    table = hourly()
    table.loc[[380, 385], "load"] = 1e5, 1.2e5
    line(hourly()).predict(table)
    assert f"120000 at {table['time'][385]}, which is far from all its other values" in caplog.text


@pytest.mark.parametrize("zeros", [1, 2])
def test_last_readings_of_zero_are_named(zeros, caplog):
    table = hourly()
    forecaster = line(table)
    forecaster.predict(table)
    assert not caplog.text
    forecaster.predict(table.assign(load=table["load"].mask(table.index >= 400 - zeros, 0)))
    assert f"'load' of the series is 0 at {table['time'][400 - zeros]}" in caplog.text


@pytest.mark.parametrize(
    "values",
    [
        pytest.param([0] * 200 + [900] + [0] * 50, id="one sale"),
        pytest.param([1, 2] * 100 + [1000] * 4, id="a launch"),
        pytest.param([*[1, 2] * 100, 400, *[1, 2] * 100, 500, 1], id="yearly peaks"),
        pytest.param(1.5 ** np.arange(100), id="growth"),
        pytest.param([1, 2, 1e4], id="three rows"),
    ],
)
def test_what_may_be_real_is_kept(values):
    assert gaps_after_screening(np.array(values, float)) == []


@pytest.mark.parametrize("before", ["rounding", "cents", "zero"])
def test_a_covariate_that_hardly_varied_is_named_and_moves_nothing(before, caplog):
    table, count = hourly(), np.arange(400) % 7 + 1.0
    amount = {"rounding": count, "cents": 10.37 * count, "zero": np.inf}[before]
    price = 0.0 if before == "zero" else (4.99 * amount).round(2) / amount
    table = table.assign(price=price)
    forecaster = untrained(table, preset="default", future="price")
    future = hourly(8, end="2024-02-01 07:00").drop(columns="load")
    usual = forecaster.predict(table, future=future.assign(price=table["price"][:280].mean()))
    assert "'price'" not in caplog.text
    pd.testing.assert_frame_equal(
        forecaster.predict(table, future=future.assign(price=5.49)), usual
    )
    assert "'price' of the series is 5.49 at 2024-02-01 00:00:00" in caplog.text


def test_a_history_that_was_never_negative_stays_so_and_bounds_hold():
    table = hourly().assign(load=lambda t: ((t["load"] - 975) / 50).clip(0, 1))
    columns = ["lo_99", "forecast", "hi_99"]

    def extremes(table, **options):
        values = line(table, horizon=24, **options).predict(table, levels=99)[columns].to_numpy()
        return values.min(), values.max()

    free = extremes(table, robust=False)
    assert free[0] < 0 < 1 < free[1]
    assert extremes(table) == (0, pytest.approx(free[1]))
    assert extremes(table, bounds=(0.1, 1)) == (0.1, 1)
    assert extremes(table.assign(load=table["load"].mask(table.index == 5, -0.01)))[0] < 0


def test_a_backtest_keeps_to_the_bounds_too():
    table = hourly()
    scores = line(table, bounds=(None, 100)).backtest(table, stride=8).scores
    assert scores["mae"][0] == pytest.approx(table["load"][320:].mean() - 100)


@pytest.mark.parametrize("bounds", [(1, 0), (0,), "0,1", (0, "1"), (np.nan, 1)])
def test_wrong_bounds_are_refused(bounds):
    with pytest.raises(af.UserError, match=r"data\.bounds is"):
        af.Forecaster(8, bounds=bounds)


def test_quantiles_are_the_ends_of_bands_and_the_mean_is_that_of_their_distribution():
    table = hourly(4000).assign(load=np.exp(noise(4000).astype(float) / 2))
    forecaster = line(table, transforms="log")
    forecast = forecaster.predict(table, levels=80, quantiles=[0.9, 0.1, 0.5], mean=True)
    assert list(forecast)[2:] == ["forecast", "mean", "lo_80", "hi_80", "q_0.1", "q_0.5", "q_0.9"]
    np.testing.assert_array_equal(forecast.iloc[:, -3:], forecast[["lo_80", "forecast", "hi_80"]])
    deviation = np.log(forecast["q_0.9"] / forecast["q_0.5"]) / NormalDist().inv_cdf(0.9)
    expected = forecast["forecast"] * np.exp(deviation**2 / 2)
    np.testing.assert_allclose(forecast["mean"], expected, rtol=0.03)
    with pytest.raises(af.UserError, match="between 0 and 1"):
        forecaster.predict(table, quantiles=[10, 90])


def test_a_series_at_another_level_gets_a_warning(caplog):
    forecaster = line(hourly())
    forecaster.predict(hourly(seed=1))
    assert "give it a new id" not in caplog.text
    forecaster.predict(hourly().assign(load=lambda t: t["load"] / 100))
    assert "give it a new id" in caplog.text


def test_a_covariate_that_never_changes_within_a_series_is_pointed_to_static(caplog):
    load(
        pd.concat(hourly().assign(shop=x, area=x) for x in (1, 2)), series_id="shop", future="area"
    )
    assert "'area' never changes within a series. Name it in data.static" in caplog.text


def times_of(dataset, split):
    origins = np.asarray(getattr(dataset.splits, split))
    return dataset.table.index[np.append(origins, origins + dataset.shapes.horizon - 1)]


@given(st.lists(st.integers(300, 900), min_size=2, max_size=4), st.integers(1, 60))
def test_series_that_start_at_different_times_are_split_at_the_same_ones(lengths, newest):
    table = pd.concat(hourly(rows).assign(shop=i) for i, rows in enumerate([*lengths, newest]))
    dataset = load(table, series_id="shop")
    assert times_of(dataset, "train").max() < times_of(dataset, "validation").min()
    assert times_of(dataset, "validation").max() < times_of(dataset, "test").min()
    assert (table["time"] >= times_of(dataset, "test").min()).mean() == pytest.approx(0.2, abs=0.03)


def test_series_with_no_times_in_common_are_split_each_by_itself(caplog):
    caplog.set_level("INFO")
    table = pd.concat(hourly(end=f"{year}-01-31").assign(shop=year) for year in (2020, 2021, 2022))
    dataset = load(table, af.models.BlendConfig().needs, series_id="shop")
    assert (dataset.splits.ends - dataset.panel.starts[:, None] == [280, 320, 400]).all()
    assert "too few times in common" in caplog.text
