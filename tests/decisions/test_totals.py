import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import autoformer_jax as af
from autoformer_jax.evaluation.copula import SCORES, Copula, scores_of, values_at
from tests.decisions.samples import WEEK, by_formula, panel
from tests.tables import hourly, line

WIDTH = 2 * norm.ppf(0.9)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def deviation_of(totals):
    return ((totals["hi_80"] - totals["lo_80"]) / WIDTH).to_numpy()


@pytest.fixture(scope="module")
def shops():
    """Half of the variance is a region's, and half a shop's own. Days are independent."""
    values = 100 + 3 * normal(4, 400).repeat(10, axis=0) + 3 * normal(40, 400, seed=1)
    table = panel(values, region=np.array(["North", "east", "SOUTH", "West"]).repeat(10)[:, None])
    return table, by_formula(14, static="region")


def test_the_band_of_each_grouping_is_that_of_its_true_variance(shops):
    table, forecaster = shops
    for by, variance in [("shop", 18), ("region", 900 + 90), (None, 4 * 990)]:
        for over, steps in [(None, 1), ("horizon", 14)]:
            totals = forecaster.totals(table, by=by, over=over, levels=80)
            assert deviation_of(totals).mean() == pytest.approx((variance * steps) ** 0.5, rel=0.2)


def test_means_add_up_at_every_level_and_totals_are_those_of_the_paths(shops):
    table, forecaster = shops
    means, paths = forecaster.predict(table, mean=True), forecaster.paths(table, count=50, seed=3)
    assert list(paths) == ["shop", "time", "target", "path", "value"]
    weeks = pd.Grouper(key="time", freq="W")
    totals = forecaster.totals(table, by="region", over="W", quantiles=0.9, count=50, seed=3)
    regions = table.groupby("shop")["region"].first()
    means, paths = (x.assign(region=x["shop"].map(regions)) for x in (means, paths))
    sums = paths.groupby(["region", weeks, "path"])["value"].sum().unstack()
    assert totals[["region", "time"]].apply(tuple, axis=1).tolist() == sums.index.tolist()
    assert totals["steps"].tolist() == 4 * [6, 7, 1]
    np.testing.assert_allclose(totals["q_0.9"], sums.quantile(0.9, axis=1))
    np.testing.assert_allclose(totals["mean"], means.groupby(["region", weeks])["mean"].sum())
    (whole,) = forecaster.totals(table, over="horizon")["mean"]
    assert whole == pytest.approx(means["mean"].sum())
    assert not forecaster.paths(table, count=50)["value"].equals(paths["value"])


def test_each_step_of_the_paths_has_the_quantiles_of_the_forecast():
    table = hourly()
    forecaster = line(6, lead=2, context=48).fit(table)
    paths, forecast = forecaster.paths(table, count=8000), forecaster.predict(table, levels=80)
    found = paths.groupby("time")["value"].quantile([0.1, 0.5, 0.9]).unstack()
    assert found.index.tolist() == forecast["time"].tolist()
    np.testing.assert_allclose(found, forecast[["lo_80", "forecast", "hi_80"]], atol=0.7)


def test_stock_for_the_horizon_covers_95_percent_where_the_shortcuts_do_not():
    values = 500 + normal(600, 130).cumsum(axis=1) + normal(600, 130, seed=1)
    table, demand = panel(values[:, :120]), values[:, 120:].sum(axis=1)
    forecaster = line(10, series_id="shop", context=16).fit(table)
    stock = forecaster.totals(table, by="shop", over="horizon", quantiles=0.95, count=500)["q_0.95"]
    assert (demand <= stock).mean() == pytest.approx(0.95, abs=0.025)
    steps = forecaster.predict(table, quantiles=0.95)
    margins = (steps["q_0.95"] - steps["forecast"]).to_numpy().reshape(600, 10)
    middle = steps.groupby("shop")["forecast"].sum()
    assert (demand <= middle + np.linalg.norm(margins, axis=1)).mean() < 0.85
    assert (stock - middle).mean() < 0.9 * margins.sum(axis=1).mean()


def test_series_that_no_column_groups_keep_their_own_relations():
    first, other = normal(2, 1, 600)
    table = panel(50 + np.vstack([first, -first, other]))
    paths = by_formula(7).paths(table, count=500).pivot(index=["path", "time"], columns="shop")
    np.testing.assert_allclose(paths["value"].corr()[0], [1, -0.9, 0], atol=0.1)


def test_a_sample_of_the_series_stands_for_all(shops, monkeypatch):
    monkeypatch.setattr("autoformer_jax.forecaster.totals._MOST_FORECASTS", 160)
    table, forecaster = shops
    totals = forecaster.totals(table, by="region", levels=80)
    assert deviation_of(totals).mean() == pytest.approx(990**0.5, rel=0.2)


def test_paths_of_rare_counts_are_whole_and_have_the_forecasts_mean():
    table = panel(np.random.default_rng(0).poisson(0.05, (30, 300)))
    forecaster = line(7, series_id="shop", context=128).fit(table)
    values = forecaster.paths(table, count=400)["value"]
    assert (values == values.round().clip(0)).all()
    assert values.mean() == pytest.approx(forecaster.predict(table, mean=True)["mean"].mean(), 0.1)


def test_no_row_from_the_origin_on_bears_on_the_totals(shops):
    table, forecaster = shops
    options = {"by": "region", "over": 5, "levels": 80, "count": 100}
    later = forecaster.totals(table, origin="2024-12-01", **options)
    pd.testing.assert_frame_equal(
        later, forecaster.totals(table[table["time"] < "2024-12-01"], **options)
    )
    assert later["time"].dt.day.tolist()[:3] == [1, 6, 11]


def test_days_follow_the_local_clock():
    table = hourly(end="2024-03-29 22:00", tz="UTC")
    totals = line(47, context=48, timezone="Europe/Berlin").fit(table).totals(table, over="D")
    assert totals["steps"].tolist() == [24, 23]
    assert totals["time"].dt.strftime("%d %H").tolist() == ["30 00", "31 00"]


def test_a_backtest_scores_totals(shops):
    table, forecaster = shops
    found = forecaster.backtest(table, stride=7, start="2024-06-01").totals
    assert found[["by", "over"]].values.tolist() == [
        ["each series", "horizon"],
        ["each region", "horizon"],
        ["all series", "horizon"],
        ["all series", "step"],
    ]
    assert found["count"].tolist() == (17 * np.array([40, 4, 1, 14])).tolist()
    np.testing.assert_allclose(found["coverage_80"][[0, 3]], 0.8, atol=0.08)
    assert found["mae"][3] == pytest.approx((2 / np.pi * 4 * 990) ** 0.5, rel=0.15)


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"by": "city"}, "data.series_id or data.static"),
        ({"over": "fortnight"}, "a frequency of pandas"),
        ({"over": 0}, "over"),
        ({"count": 0}, "count"),
        ({"quantiles": 95}, "between 0 and 1"),
    ],
)
def test_what_cannot_be_summed_is_refused(shops, options, told):
    with pytest.raises(af.UserError, match=told):
        shops[1].totals(shops[0], **options)


def test_a_model_with_no_band_is_refused_and_a_short_table_is_named(caplog):
    with pytest.raises(af.UserError, match="needs quantiles"):
        by_formula(3, deviation=0).paths(panel(normal(1, 50)))
    assert len(by_formula(3, frequency="D").totals(panel([[5.0], [7.0]]))) == 3
    assert "too short to show how errors move together" in caplog.text


@given(seed=st.integers(0, 99), steps=st.integers(1, 9), origins=st.integers(1, 12))
def test_whatever_the_errors_were_the_draws_are_standard_normal(seed, steps, origins):
    random = np.random.default_rng(seed)
    weights = random.random((6, steps, origins)) * (random.random((6, steps, origins)) < 0.7)
    scores = random.standard_t(2, weights.shape).cumsum(axis=1) * (weights > 0)
    groupings = [np.zeros(6, int), random.integers(0, 3, 6)]
    copula = Copula.fit(np.stack([scores, weights]), random.random(6), groupings, 0.5)
    np.testing.assert_allclose(copula.draw(random, 20_000).std(axis=2), 1, atol=0.03)


def test_scores_and_values_undo_each_other_and_a_tie_gets_its_mean_score():
    table, scores = np.exp(SCORES)[None], np.array([[-2.5, 0.3, 1.7]])
    values = values_at(scores, table)[0]
    np.testing.assert_allclose(values, np.exp(scores[0]), rtol=0.01)
    found = scores_of(values, values, table.repeat(3, axis=0))
    np.testing.assert_allclose(found, [scores[0], [1, 1, 1]], atol=1e-3)
    half_normal = scores_of(np.zeros(1), np.zeros(1), SCORES.clip(0)[None]).ravel()
    np.testing.assert_allclose(half_normal, [-((2 / np.pi) ** 0.5), 2 / np.pi], atol=0.02)


@pytest.mark.slow
def test_the_pretrained_models_total_of_350_series_has_its_true_width_and_not_their_bands_sum():
    days = np.resize(WEEK, 240)
    values = 100 + days + 2 * normal(1, 240) + 10 * normal(350, 240, seed=1)
    table, forecaster = panel(values), af.Forecaster.pretrained(7, series_id="shop", verbose=False)
    total, each = forecaster.totals(table, levels=80), forecaster.predict(table, levels=80)
    true = (350**2 * 4 + 350 * 100) ** 0.5
    assert deviation_of(total).mean() == pytest.approx(true, rel=0.3)
    assert deviation_of(each).sum() / 7 > 4 * true


def test_series_that_end_apart_are_counted_and_their_horizons_make_one_total():
    table = panel(100 + normal(3, 200), part=np.arange(3)[:, None]).drop(columns="shop")[:-2]
    forecaster = by_formula(4, series_id="part")
    assert forecaster.totals(table)["members"].tolist() == [1, 1, 3, 3, 2, 2]
    assert forecaster.totals(table, over="horizon")["mean"].tolist() == [pytest.approx(1200, 0.01)]
    history, forecast = (
        x.get_ydata() for x in forecaster.plot(table, series="total").axes[0].lines
    )
    np.testing.assert_allclose(history, table.groupby("time")["y"].sum()[-48:])
    np.testing.assert_allclose(forecast, [300, 300], atol=2)
    assert list(forecaster.explain(table))[-2:] == ["forecast_part", "value"]


def test_with_since_the_past_errors_are_from_the_later_rows():
    table = hourly()
    forecaster, since = line(6, context=48).fit(table), table["time"][300]
    spoilt = table.assign(load=table["load"].where(table["time"] >= since, 1050))
    totals = (forecaster.totals(x, over=3, levels=80, since=since) for x in (table, spoilt))
    pd.testing.assert_frame_equal(*totals)
