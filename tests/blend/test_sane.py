"""The default fit on tables that invite absurd forecasts."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import autoformer_jax as af
from tests.samples import noise
from tests.tables import hourly

pytestmark = pytest.mark.slow

NARROWER = pytest.mark.xfail(
    reason="After a gap, a candidate with wider bands drops out.", strict=False
)
LEVELS = [50, 80, 95]
ORDERED = ["lo_95", "lo_80", "lo_50", "forecast", "hi_50", "hi_80", "hi_95"]
# Thousands of airline passengers by month from 1949, from Box and Jenkins (1976).
PASSENGERS = """
112 118 132 129 121 135 148 148 136 119 104 118 115 126 141 135 125 149 170 170 158 133 114 140
145 150 178 163 172 178 199 199 184 162 146 166 171 180 193 181 183 218 230 242 209 191 172 194
196 196 236 235 229 243 264 272 237 211 180 201 204 188 235 227 234 264 302 293 259 229 203 229
242 233 267 269 270 315 364 347 312 274 237 278 284 277 317 313 318 374 413 405 355 306 271 306
315 301 356 348 355 422 465 467 404 347 305 336 340 318 362 348 363 435 491 505 404 359 310 337
360 342 406 396 420 472 548 559 463 407 362 405 417 391 419 461 472 535 622 606 508 461 390 432
"""


def default(table, horizon, **options):
    return af.Forecaster(horizon, verbose=False, **options).fit(table)


def priced(rows=1700, seed=0):
    """Sales near 100 with a daily wave, and a price that has no effect."""
    table = hourly(rows, seed=seed)
    return table.assign(load=table["load"] / 10, price=5 + noise(rows, seed=seed + 50) / 10.0)


@pytest.fixture(scope="module")
def forecaster():
    """It has all four candidates, with equal shares, so that each must be sane."""
    table = priced().assign(shop="a")
    train = af.TrainConfig(max_steps=64)
    made = default(table, 24, context=448, train=train, series_id="shop", future="price")
    assert len(made.model.chosen) == 4
    made.model.shares[...] = np.full(4, 0.25, np.float32)
    return made


def ahead(forecaster, history, price=5.0):
    future = hourly(24, end="2024-02-01 23:00")[["time"]].assign(price=price)
    history = history if "shop" in history else history.assign(shop="a")
    return forecaster.predict(history, future=future, levels=LEVELS, mean=True)


class TestEveryCandidate:
    @pytest.mark.parametrize("column", ["load", "price"])
    @pytest.mark.parametrize("value", [1e6, 9.97e36])
    def test_an_absurd_cell_is_named_and_hardly_moves_it(self, forecaster, column, value, caplog):
        clean = priced()
        table = clean.assign(
            **{column: clean[column].astype(float).mask(clean.index == 1690, value)}
        )
        moved = ahead(forecaster, table)[ORDERED] - ahead(forecaster, clean)[ORDERED]
        assert f"{column!r} of series 'a' is {value:g} at {clean['time'][1690]}" in caplog.text
        assert abs(moved).max(axis=None) < 0.5

    @pytest.mark.parametrize(("before", "after"), [(0, 1000), (4.99, 5.49)])
    def test_a_price_that_never_varied_is_harmless(self, forecaster, before, after, caplog):
        count = np.arange(1700) % 7 + 1
        table = priced().assign(shop="new", price=(before * count).round(2) / count)
        assert ahead(forecaster, table, after)[ORDERED].stack().between(85, 115).all()
        assert f"'price' of series 'new' is {after:g}" in caplog.text

    @pytest.mark.parametrize("missing", [4, 168])
    @pytest.mark.parametrize("seed", range(4))
    def test_missing_last_rows_hardly_move_the_forecast(self, forecaster, missing, seed):
        table = priced(seed=seed)
        stale = table.assign(load=table["load"].mask(table.index >= 1700 - missing))
        moved = ahead(forecaster, stale)["forecast"] - ahead(forecaster, table)["forecast"]
        assert abs(moved).mean() < 0.5

    @NARROWER
    @pytest.mark.parametrize("missing", [4, 168])
    @pytest.mark.parametrize("seed", range(4))
    def test_a_band_is_no_narrower_if_the_last_rows_are_missing(self, forecaster, missing, seed):
        table = priced(seed=seed)
        stale = table.assign(load=table["load"].mask(table.index >= 1700 - missing))
        whole, short = ahead(forecaster, table), ahead(forecaster, stale)
        assert (short["hi_80"] - short["lo_80"]).mean() >= (whole["hi_80"] - whole["lo_80"]).mean()

    def test_a_series_with_no_value_in_the_whole_context_is_refused(self, forecaster):
        table = priced()
        with pytest.raises(af.UserError, match="No target has a value in the 448 steps"):
            ahead(forecaster, table.assign(load=table["load"].mask(table.index >= 1700 - 448)))

    def test_a_known_id_may_have_any_size(self, forecaster):
        table = priced()
        for factor in (0.01, 1000):
            forecast = ahead(forecaster, table.assign(load=factor * table["load"]))["forecast"]
            assert abs(forecast / factor - ahead(forecaster, table)["forecast"]).mean() < 0.5

    def test_the_mean_of_rare_sales_is_their_rate(self, forecaster):
        sales = 10.0 * (np.random.default_rng(0).random(1700) < 0.3)
        forecast = ahead(forecaster, priced().assign(shop="rare", load=sales))
        assert forecast["mean"].mean() == pytest.approx(3, rel=0.25)
        assert forecast["lo_95"].min() >= 0

    @settings(max_examples=25)
    @example(989)
    @example(3396595)
    @given(st.integers(0, 2**32 - 1))
    def test_awkward_panels_get_finite_ordered_quantiles_of_a_sane_size(self, forecaster, seed):
        random, parts = np.random.default_rng(seed), []
        for shop in "abcd":
            rows = random.choice([1, 2, 5, 30, 200, 600])
            time, shocks = np.arange(rows), random.normal(size=rows)
            kinds = [0 * time, 0 * time + 3, random.poisson(0.1, rows), shocks.cumsum(), time]
            kinds += [shocks**5, (time > 0.95 * rows) * (100 + shocks), 1e4 + shocks]
            values = kinds[random.integers(len(kinds))] * 10.0 ** random.integers(-6, 10)
            values[1:][random.random(rows - 1) < random.choice([0, 0.05, 0.7])] = np.nan
            price = random.choice([0, 1e-9, 1, 1e5]) * random.normal(size=rows)
            parts.append(hourly(rows).assign(shop=shop, load=values, price=price))
        table = pd.concat(parts)
        forecast = ahead(forecaster, table)
        history = table.groupby("shop")["load"].agg(["min", "max"]).loc[forecast["shop"]].to_numpy()
        quantiles, size = forecast[ORDERED].to_numpy(), abs(history).max(axis=1, keepdims=True)
        assert np.isfinite(quantiles).all()
        assert (np.diff(quantiles) >= 0).all()
        assert (abs(quantiles[:, 3:4]) <= 15 * size + 1e-3 * (size == 0)).all()
        assert (abs(quantiles) <= 100 * size + 1e-3 * (size == 0)).all()
        assert (quantiles[history[:, 0] >= 0] >= 0).all()


def test_airline_passengers_get_nested_bands_and_beat_the_seasonal_naive_forecast():
    values = np.array(PASSENGERS.split(), float)
    table = pd.DataFrame({"month": pd.date_range("1949", periods=144, freq="MS"), "y": values})
    forecaster = default(table[:108], 12)
    assert (np.diff(forecaster.predict(table[:108], levels=LEVELS)[ORDERED]) > 0).all()
    # In 1958 alone growth paused, and the last year was the better forecast.
    mae = forecaster.backtest(table).scores.set_index("method")["mae"]
    assert mae["model"] < 0.6 * mae["seasonal_naive"]


def test_a_peak_at_christmas_is_forecast_from_under_three_years():
    weeks = pd.date_range("2010-02-05", periods=156, freq="W-FRI")
    is_peak = (weeks.month == 12) & (weeks.day >= 18) & (weeks.day <= 24)
    table = pd.DataFrame({"week": weeks, "sales": 100 + 60 * is_peak + 3 * noise(156)})
    forecast = default(table[:143], 13).predict(table[:143])["forecast"]
    assert forecast[is_peak[143:]].item() > 135
    assert forecast[~is_peak[143:]].max() < 120


def test_a_delisted_product_sells_nothing_at_christmas():
    weeks = pd.date_range("2010-02-05", periods=156, freq="W-FRI")
    is_peak = (weeks.month == 12) & (weeks.day >= 18) & (weeks.day <= 24)
    sales = np.where(is_peak, 1000, 100 + 3 * noise(156)) * (np.arange(156) < 108)
    table = pd.DataFrame({"week": weeks, "sales": sales})[:143]
    forecast = default(table, 13).predict(table, levels=99)
    assert forecast["forecast"].max() < 20
    assert forecast["lo_99"].max() == 0


def test_a_table_too_short_to_split_gets_the_pretrained_model(caplog):
    forecast = default(hourly(20), 24).predict(hourly(20))
    assert "the pretrained model forecasts as it is" in caplog.text
    assert forecast["forecast"].between(800, 1200).all()


def test_a_launch_in_the_held_out_rows_and_a_series_of_five_rows_stop_nothing():
    months, parts = pd.date_range("2019", periods=66, freq="MS"), []
    for product in range(60):
        on_sale = np.arange(66) >= (50 if product == 0 else 0)
        sales = on_sale * 1000 * (1 + 0.3 * np.sin(np.arange(66) * np.pi / 6))
        price = on_sale * (1000 + 10.0 * noise(66, seed=product))
        own = {"month": months, "product": product, "sales": sales + on_sale * price / 10}
        parts.append(pd.DataFrame(own | {"price": price})[55 if product == 1 else 0 :])
    table = pd.concat(parts)
    history, future = table[table["month"] < months[60]], table[table["month"] >= months[60]]
    train = af.TrainConfig(max_steps=32)
    forecaster = af.Forecaster(6, series_id="product", future="price", train=train, verbose=False)
    forecast = forecaster.fit(history).predict(history, future=future)
    assert forecast["product"].nunique() == 60
    assert forecast["forecast"].between(300, 2500).all()
