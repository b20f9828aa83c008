"""The mean, which users add up."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoformer_jax as af
from autoformer_jax.forecaster.distribution import mean_of_demand
from tests.samples import optimised

RATES = (0.01, 0.02, 0.05, 0.2)


def panel(values, freq="D"):
    times = pd.date_range("2022-01-01", periods=values.shape[1], freq=freq)
    keys = pd.MultiIndex.from_product([range(len(values)), times], names=["item", "time"])
    return pd.DataFrame({"y": values.ravel()}, keys).reset_index()


def sales(rate, count=200, rows=500):
    return 100.0 * (np.random.default_rng(0).random((count, rows)) < rate)


def means(values, horizon=14, freq="D"):
    forecaster = af.Forecaster.pretrained(horizon, series_id="item", verbose=False)
    return (
        forecaster.predict(panel(values, freq), mean=True)["mean"].to_numpy().reshape(-1, horizon)
    )


@pytest.mark.parametrize("rate", RATES)
@pytest.mark.slow
def test_the_mean_of_rare_sales_is_their_rate(rate):
    assert means(sales(rate)).mean() == pytest.approx(100 * rate, rel=0.2)


@pytest.mark.slow
@pytest.mark.xfail(reason="It is about 30% too high.")
def test_the_mean_of_a_sale_in_500_days_is_their_rate():
    assert means(sales(0.002, count=1000)).mean() == pytest.approx(0.2, rel=0.2)


@pytest.mark.parametrize("deviation", [0.5, 1, 2])
@pytest.mark.slow
def test_the_mean_of_skewed_demand_is_that_of_its_distribution(deviation):
    values = np.random.default_rng(0).lognormal(0, deviation, (200, 500))
    assert means(values).mean() == pytest.approx(np.exp(deviation**2 / 2), rel=0.2)


@pytest.mark.slow
def test_the_mean_follows_an_item_that_is_delisted_and_one_that_sells_at_weekends():
    assert means(sales(0.5) * (np.arange(500) < 400)).mean() < 1
    is_weekend = np.arange(514) % 7 < 2
    found = means(sales(0.3) * is_weekend[:500]).mean(axis=0)
    assert found.mean() == pytest.approx(30 * 2 / 7, rel=0.2)
    assert found[is_weekend[500:]].min() > 5 * found[~is_weekend[500:]].max()


@pytest.mark.slow
def test_the_default_fit_has_those_means_too():
    table = panel(np.concatenate([sales(rate, 50) for rate in RATES]))
    train = af.TrainConfig(max_steps=32)
    with optimised():
        forecaster = af.Forecaster(14, series_id="item", train=train, verbose=False).fit(table)
        found = forecaster.predict(table, mean=True)["mean"].to_numpy().reshape(len(RATES), -1)
    np.testing.assert_allclose(found.mean(axis=1), 100 * np.array(RATES), rtol=0.2)


def test_a_return_leaves_the_mean_at_the_net_rate():
    values = sales(0.02)
    values[:, 100] = -100
    assert means(values).mean() == pytest.approx(1.8, rel=0.2)


def test_a_peak_that_is_foreseen_is_not_counted_twice():
    is_peak = pd.date_range("2022-01-01", periods=730).day == 15
    assert means(1000.0 * is_peak[None], 31).sum() == pytest.approx(1000, rel=0.2)


def test_sales_that_come_only_with_a_promotion_are_expected_only_then():
    random = np.random.default_rng(0)
    is_on = random.random((50, 514)) < 0.05
    table = panel(is_on * random.poisson(40, is_on.shape)).assign(promotion=is_on.ravel())
    forecaster = af.Forecaster.pretrained(14, series_id="item", future="promotion", verbose=False)
    found = forecaster.predict(table, origin=table["time"][500], mean=True)["mean"]
    assert found[is_on[:, 500:].ravel()].mean() == pytest.approx(40, rel=0.2)
    assert found[~is_on[:, 500:].ravel()].mean() < 0.1


@given(st.integers(0, 2**32 - 1), st.integers(1, 40))
def test_a_rare_step_gets_the_rate_that_plain_loops_find(seed, context):
    random = np.random.default_rng(seed)
    history = random.exponential(size=context)
    history[:-1][random.random(context - 1) < 0.3] = np.nan
    keys = random.integers(-1, 3, (2, context + 1))

    def mean_before(row, kind, span):
        earlier = history[:row][kind[:row] == kind[row]][::-1]
        weights = (1 - 1 / span) ** np.arange(len(earlier)) * ~np.isnan(earlier)
        if weights.any():
            return np.nansum(weights * earlier) / weights.sum()
        return mean_before(row, 0 * kind, 4096) if np.isfinite(history[:row]).any() else 0

    rates = np.array(
        [
            [mean_before(row, kind, 4**power) for row in range(context + 1)]
            for kind in keys
            for power in range(1, 7)
        ]
    )
    errors = np.nansum((rates[:, :-1] - history) ** 2, axis=1)
    none = np.zeros((1, 1))
    found = mean_of_demand(none, none + 99, (none, none), history[None], keys[:, None])
    assert np.isclose(found.item(), rates[np.isclose(errors, errors.min()), -1]).any()
