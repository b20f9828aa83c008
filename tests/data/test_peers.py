import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoformer_jax as af
from autoformer_jax.data.peers import Peers
from autoformer_jax.tables.reader import read_series

CONFIG = af.DataConfig(path="x", horizon=2, targets="y", series_id="shop", future="price")


def shops(count=6, rows=80, seed=0):
    """A price that rises by a tenth of its greatest takes 0.2 from the logarithm of the sales."""
    random, days = np.random.default_rng(seed), pd.date_range("2024-01-01", periods=rows)
    parts = []
    for shop in range(count):
        price = np.append(1, random.uniform(0.8, 1, rows - 1))
        sales = random.uniform(10, 1000) * np.exp(-2 * price + random.normal(0, 0.01, rows))
        own = {"shop": f"s{shop:02}", "day": days, "y": sales, "price": price * (shop + 1)}
        parts.append(pd.DataFrame(own))
    return pd.concat(parts, ignore_index=True)


def peers_of(table, **settings):
    config, panel = read_series(table, af.DataConfig(**vars(CONFIG) | settings))
    peers = Peers.of(panel, config)
    return peers.means_at(panel, 1)[:, 0], peers.slopes_at(panel, 1, config.horizon)[:, 0, 0]


def test_the_mean_is_of_each_series_as_a_multiple_of_its_mean_so_far():
    wide = shops().pivot(index="day", columns="shop", values="y")
    expected = (wide / wide.expanding().mean()).mean(axis=1)
    np.testing.assert_allclose(peers_of(shops())[0][:80], expected)


def test_the_slope_is_pooled_over_series_whose_covariates_differ_in_size():
    slopes = peers_of(shops(40))[1].reshape(40, 80)[:, -1]
    # Lifting the sales by 0.15 of their mean flattens the logarithm by as much.
    np.testing.assert_allclose(slopes * np.arange(1, 41), -2 / 1.15, rtol=0.03)


@pytest.mark.parametrize("price", [1, 1e6])
def test_a_covariate_that_is_new_to_a_series_has_the_effect_that_was_measured(price):
    table = shops(40)
    table.loc[:79, "price"] = np.append(np.zeros(78), [price, price])
    assert peers_of(table)[1][77] * price == pytest.approx(-2 / 1.15, rel=0.1)


def test_a_slope_that_is_chance_is_mostly_zero():
    tables = [shops(seed=seed).assign(price=shops(seed=seed + 99)["price"]) for seed in range(20)]
    assert np.mean([peers_of(table)[1][-1] == 0 for table in tables]) >= 0.4


def test_a_slope_that_rests_on_one_row_is_zero():
    table = shops().assign(y=100.0, price=1.0)
    table.loc[20:79, ["y", "price"]] = 1e5, 2
    assert peers_of(table)[1][-1] == pytest.approx(0, abs=1e-9)


@given(st.integers(0, 2**16), st.integers(5, 70))
def test_nothing_depends_on_later_rows_or_on_the_order_and_ids(seed, rows):
    table = shops(seed=seed)
    early = table[table["day"] < table["day"][rows]]
    renamed = early.assign(shop=early["shop"].map(lambda x: f"t{9 - int(x[1:])}"))[::-1]
    whole, part = (np.reshape(peers_of(x), (2, 6, -1)) for x in (table, renamed))
    np.testing.assert_allclose(part[:, ::-1], whole[..., :rows], rtol=1e-9)


@pytest.mark.parametrize(("count", "settings"), [(3, {}), (6, {"cross_series": False})])
def test_too_few_series_or_the_setting_turn_it_off(count, settings):
    means, slopes = peers_of(shops(count), **settings)
    assert np.isnan(means).all()
    assert not slopes.any()


def test_a_price_of_zero_in_a_few_rows_with_no_sale_does_not_turn_the_slope():
    table = shops(40)
    table["price"] = table["price"].groupby(table["shop"]).transform(lambda x: x + 4 * x.max())
    clean = peers_of(table)[1][79]
    table.loc[100::400, ["y", "price"]] = 0
    assert peers_of(table)[1][79] == pytest.approx(clean, rel=0.15)
    assert clean < 0
