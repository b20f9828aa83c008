import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autoformer_jax as af
from autoformer_jax.analysis.seasons import seasons_of
from tests.decisions.samples import WEEK, by_formula, mean_of, panel, sales
from tests.tables import METERS, line, meters, untrained

COVARIATES = ["price", "promotion", "irrelevant"]


def wide(parts):
    return parts.pivot(index=["shop", "time"], columns="part", values="value")


def split(table, steps):
    is_past = table["time"] < table["time"].unique()[-steps]
    return table[is_past], table[~is_past].drop(columns="y")


def interacting(history, first, second, _):
    return mean_of(history) + 0.1 * first + 0.02 * first * second


def test_a_covariates_part_is_what_the_model_makes_of_it_and_an_interaction_is_shared():
    random = np.random.default_rng(0)
    columns = dict(zip("abc", 1.0 * (random.random((3, 1, 60)) < 0.3), strict=True))
    past, future = split(panel(50 + random.normal(size=(1, 60)), **columns), 4)
    future = future.assign(a=[0, 1, 0, 1], b=[0, 0, 1, 1], c=1)
    forecaster = by_formula(4, interacting, future=list("abc"))
    neither, a, b, both = forecaster.predict(past, future=future)["forecast"]
    parts, together = wide(forecaster.explain(past, future=future)), (both - a - b + neither) / 2
    np.testing.assert_allclose(parts["a"], [0, a - neither, 0, a - neither + together], atol=1e-4)
    np.testing.assert_allclose(parts["b"], [0, 0, b - neither, b - neither + together], atol=1e-4)
    np.testing.assert_allclose(parts["level"], neither, rtol=1e-6)
    assert abs(together) > 0.01
    assert not parts["c"].any()


def test_a_trained_networks_parts_sum_to_its_forecast_and_agree_with_predict():
    table = meters().assign(sky=np.resize(["sun", "rain", "sun", "fog", "sun"], 1300), flow=1.5)
    roles = METERS | {"future": ["temperature", "sky"], "holidays": "US", "lead": 2}
    forecaster, origin = untrained(table, preset="default", **roles), "2024-01-14 18:00"
    parts = forecaster.explain(table, origin=origin)
    assert list(parts) == ["meter", "time", "target", "part", "value"]
    names = ["price", "temperature", "sky"]
    assert parts["part"].unique().tolist() == [
        *["level", "daily season", "weekly season", "calendar", "Martin Luther King Jr. Day"],
        *names,
    ]
    keys = ["meter", "target", "time"]
    parts = parts.pivot(index=keys, columns="part", values="value")
    forecast = forecaster.predict(table, origin=origin, parts=True).set_index(keys).loc[parts.index]
    np.testing.assert_allclose(parts.sum(axis=1), forecast["forecast"], atol=1e-9)
    np.testing.assert_allclose(parts[["level", *names]].sum(axis=1), forecast["trend"], atol=1e-9)
    np.testing.assert_allclose(forecast["trend"] + forecast["seasonal"], forecast["forecast"])
    assert parts[names].any().all()


def test_a_covariate_keeps_its_name_if_that_is_one_of_the_parts():
    past, future = split(panel(np.arange(40.0)[None], level=np.arange(40) % 3), 2)
    parts = by_formula(2, future="level").explain(past, future=future)
    assert {"level", "level of the series"} <= set(parts["part"])


@pytest.mark.parametrize("steps", [1, 3, 60])
def test_seasons_are_found_beside_a_trend_gaps_and_a_seasonal_covariate(steps):
    random, days = np.random.default_rng(0), np.arange(1200 + steps)
    week, year = np.resize(WEEK, len(days)), 20 * np.sin(2 * np.pi * days / 365)
    heat = 10 * np.cos(2 * np.pi * days / 365) + 3 * random.normal(size=len(days))
    clean = 500 - 0.2 * days + week + year
    history = (clean + 2 * heat + random.normal(size=len(days)))[:1200]
    history[::50] = np.nan
    found = seasons_of(history, heat[:1200, None], clean[1200:], {"week": 7, "year": 365})
    np.testing.assert_allclose(found["week"], week[1200:], atol=2.5)
    np.testing.assert_allclose(found["year"], year[1200:], atol=2.5)


def test_a_series_that_has_declined_for_years_has_a_falling_trend():
    months = np.arange(96)
    season = 30 * np.sin(2 * np.pi * months / 12)
    values = 1000 - 6 * months + season + np.random.default_rng(0).normal(size=96)
    table = panel(values[None, :84], "2017-01-01", "MS").drop(columns="shop")
    parts = line(6, context=24).fit(table).predict(table, parts=True)
    np.testing.assert_allclose(parts["trend"], 1000 - 6 * months[84:90], atol=6)
    np.testing.assert_allclose(parts["seasonal"], season[84:90], atol=6)


def wavy(history, price, promotion):
    """A dearer price lowers it on the whole, but not everywhere."""
    return mean_of(history) + 0.05 * (jnp.sin(3 * price) - price) + 0.05 * jnp.cos(2 * promotion)


@pytest.fixture(scope="module")
def signed():
    past, future = split(sales(3, 80)[0].drop(columns="irrelevant"), 5)
    signs = {"PRICE": -1, "promotion": 1}
    return (
        past,
        future,
        by_formula(5, wavy, context=75, future=["price", "promotion"], monotone=signs),
    )


@settings(max_examples=4)
@given(seed=st.integers(0, 999))
def test_no_column_of_a_forecast_goes_against_the_signs(signed, seed):
    (past, future, forecaster), random = signed, np.random.default_rng(seed)
    first = future.assign(price=random.uniform(2, 20, 15), promotion=random.uniform(-1, 2, 15))
    changes = random.exponential(size=(2, 15)) * (random.random((2, 15)) < 0.7)
    second = first.assign(price=first["price"] + changes[0], promotion=first.promotion - changes[1])
    columns = ["q_0.03", "lo_80", "forecast", "hi_80", "mean"]
    options = {"levels": 80, "quantiles": 0.03, "mean": True}
    cheap, dear = (forecaster.predict(past, future=x, **options)[columns] for x in (first, second))
    assert (dear <= cheap + 1e-9).all(axis=None)
    assert dear["forecast"].sum() < cheap["forecast"].sum()
    assert (np.diff(dear[columns[:4]]) > 0).all()


def test_a_model_that_has_the_sign_is_left_as_it_is_and_the_sign_is_saved(signed, tmp_path):
    def linear(history, price):
        return mean_of(history) - 0.05 * price

    past, future, _ = signed
    future = future.assign(price=np.linspace(6, 13, 15))
    free, right, wrong = (
        by_formula(5, linear, context=75, future="price", monotone=sign).predict(
            past, future=future, levels=80
        )
        for sign in ({}, {"price": -1}, "price=1")
    )
    pd.testing.assert_frame_equal(right, free, rtol=1e-5)
    assert (wrong.groupby("shop")["forecast"].std() < 1e-6).all()
    fitted = line(5, series_id="shop", targets="y", future="price", monotone={"price": -1})
    fitted.fit(past).save(tmp_path / "saved")
    assert af.Forecaster.load(tmp_path / "saved").config.data.signs == {"price": -1}


@pytest.mark.parametrize("signs", [{"price": 2}, {"cost": -1}, "price", {"price": None}])
def test_a_sign_that_is_none_or_has_no_covariate_is_refused(signs):
    with pytest.raises(af.UserError, match=r"data\.monotone"):
        af.Forecaster(3, future="price", monotone=signs)


def pretrained(**settings):
    roles = {"series_id": "shop", "targets": "y", "future": COVARIATES, "holidays": "US"}
    return af.Forecaster.pretrained(28, verbose=False, **roles | settings)


@pytest.mark.slow
class TestThePretrainedModel:
    def test_it_finds_each_effect_within_15_percent_and_none_of_an_irrelevant_covariate(self):
        table, truth = sales(6, 1100)
        past, future = split(table, 28)
        parts = wide(pretrained().explain(past, future=future))
        truth = truth.set_index(["shop", "time"]).loc[parts.index].drop(columns="y")
        for name, true in truth.items():
            assert parts[name] @ true / (true @ true) == pytest.approx(1, abs=0.15), name
        assert (parts["irrelevant"].abs() / truth["level"]).mean() < 0.01
        forecast = pretrained().predict(past, future=future)["forecast"]
        np.testing.assert_allclose(parts.sum(axis=1), forecast)

    def test_a_price_cut_raises_the_trend_and_leaves_the_seasonal_part(self):
        past, future = split(sales(1, 700)[0], 28)
        usual, cut = (
            pretrained(holidays=None).predict(past, future=future.assign(price=x), parts=True)
            for x in (10, 8)
        )
        np.testing.assert_allclose(cut["seasonal"], usual["seasonal"], atol=1e-6)
        assert (cut["trend"] - usual["trend"]).mean() == pytest.approx(20, rel=0.15)

    def test_a_promotion_on_a_holiday_has_both_effects_the_first_time(self):
        table, truth = sales(1, 400)
        is_both = (truth["Christmas Day"] > 0) & (table["promotion"] > 0)
        table.loc[is_both, ["y", "promotion"]] -= [40, 1]
        past, future = split(table, 28)
        future = future.assign(price=10, promotion=future["time"] == "2024-12-25")
        forecast = pretrained().predict(past, future=future)["forecast"]
        assert forecast[21] > 100 + WEEK[2] + max(40, 50)

    def test_with_a_sign_no_series_gains_from_a_price_that_only_followed_its_growth(self):
        random, months = np.random.default_rng(0), np.arange(60)
        price = 10 + 0.05 * months + 0.2 * random.normal(size=(40, 60))
        values = 100 + months + 5 * random.normal(size=(40, 60))
        past, future = split(panel(values, "2019-01-01", "MS", price=price), 6)

        def gains(**settings):
            forecaster = af.Forecaster.pretrained(
                6, series_id="shop", future="price", verbose=False, **settings
            )
            usual, dear = (
                forecaster.predict(past, future=future.assign(price=x * future["price"]))
                for x in (1, 1.1)
            )
            return (dear["forecast"] > usual["forecast"] + 1e-9).sum()

        assert gains(monotone={"price": -1}) == 0 < gains()
