"""The one calibrator, on made-up forecasts whose errors are known."""

from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoformer_jax as af
from autoformer_jax.evaluation.calibration import Calibration
from tests.tables import load

HORIZON, LEVELS = 3, (0.01, 0.1, 0.3, 0.7, 0.9, 0.99)
score = NormalDist().inv_cdf


def data_of(values, freq="D"):
    times = pd.date_range("1990-01-01", periods=len(values), freq=freq)
    return load(pd.DataFrame({"time": times, "y": values}), context=4, horizon=HORIZON, season=1)


def part(data, origins, offset_at=None, error=0.0):
    """Forecasts of ``-error``, with quantiles that lie ``offset_at(level)`` from them."""
    forecast = np.zeros((len(origins), HORIZON, 1)) - error
    quantiles = {x: data.scale(forecast + offset_at(x), origins) for x in LEVELS if offset_at}
    return origins, af.Outputs(forecast=data.scale(forecast, origins), quantiles=quantiles)


def normal(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def every(data):
    return np.arange(4, len(data.table) - HORIZON)


@pytest.mark.parametrize("percent", [20, 50, 80, 95, 99])
def test_a_model_with_no_quantiles_gets_the_conformal_rank_of_its_errors(percent):
    # Every context changes by 2 at each step, so all errors have the same unit.
    data = data_of(np.resize([1.0, -1.0], 107))
    origins = every(data)
    errors = normal((len(origins), HORIZON, 1))
    forecasts = part(data, origins, error=errors - data.truth(origins))
    quantile = Calibration.fit(data, [forecasts]).quantiles_of(data, forecasts)
    rank = -(-(len(origins) + 1) * percent // 100)
    half = (quantile(0.5 + percent / 200) - quantile(0.5 - percent / 200)) / 2
    expected = np.sort(abs(errors), axis=0)[min(rank, len(origins)) - 1]
    np.testing.assert_allclose(half[7], expected, rtol=1e-6)


@pytest.mark.parametrize("deviation", [0.3, 1.0, 4.0])
def test_a_models_own_band_is_brought_to_the_errors_at_each_step(deviation):
    data, by_step = data_of(normal(6000)), deviation * np.array([[0.5], [1], [2]])
    forecasts = part(data, every(data), lambda level: by_step * score(level))
    quantile = Calibration.fit(data, [forecasts]).quantiles_of(data, forecasts)
    for level in (0.05, 0.25, 0.9):
        np.testing.assert_allclose(quantile(level), score(level), rtol=0.07)


def test_on_few_windows_a_band_that_may_be_right_stays_near_what_it_is():
    data = data_of(np.resize([1.2, -0.3, 0.6, -1.5, 0.1], 100))
    forecasts = part(data, np.array([10, 21]), lambda level: 1.5 * score(level))
    quantile = Calibration.fit(data, [forecasts]).quantiles_of(data, forecasts)
    np.testing.assert_allclose(quantile(0.9), 1.5 * score(0.9), rtol=0.15)


@pytest.mark.parametrize("deviation", [0, 0.01, 30, -1], ids=["none", "narrow", "wide", "crossed"])
def test_one_that_cannot_be_right_is_mended_on_a_short_table(deviation):
    data = data_of(normal(3000))
    forecasts = part(data, every(data), lambda level: deviation * score(level))
    held_out = part(data, every(data)[:90], lambda level: deviation * score(level))
    quantile = Calibration.fit(data, [held_out]).quantiles_of(data, forecasts)
    assert 0.72 < np.mean(abs(data.truth(every(data))) <= quantile(0.9)) < 0.88


def test_with_no_errors_its_own_quantiles_are_given_and_a_model_with_none_has_no_band():
    data = data_of(normal(100))
    skewed = part(data, every(data), lambda level: np.expm1(score(level)))
    for level in LEVELS:
        found = Calibration().quantiles_of(data, skewed)(level)
        np.testing.assert_allclose(found, np.expm1(score(level)), atol=1e-9)
    assert np.isnan(Calibration().quantiles_of(data, part(data, every(data)))(0.9)).all()


def test_the_right_band_of_rare_sales_is_left_as_it_is():
    """Seven days in ten have no sale, so the lower half of every band has no width."""
    data = data_of((normal(9000) - score(0.7)).clip(0))
    forecasts = part(data, every(data), lambda level: max(score(level) - score(0.7), 0))
    quantile = Calibration.fit(data, [forecasts]).quantiles_of(data, forecasts)
    for level, expected in ((0.1, 0), (0.7, 0), (0.9, score(0.9) - score(0.7))):
        np.testing.assert_allclose(quantile(level), expected, atol=0.06)


@pytest.mark.parametrize("offset_at", [None, score])
def test_bands_follow_the_errors_at_each_hour_of_the_day(offset_at):
    deviations = 1.5 - np.cos(np.arange(24) * np.pi / 12) / 2
    data = data_of(np.resize([1.0, -1.0], 12_000), freq="h")
    origins = every(data)
    hours = (origins[:, None, None] + np.arange(HORIZON)[:, None]) % 24
    errors = normal(hours.shape) * deviations[hours]
    forecasts = part(data, origins, offset_at, errors - data.truth(origins))
    quantile = Calibration.fit(data, [forecasts]).quantiles_of(data, forecasts)
    half = (quantile(0.9) - quantile(0.1)) / 2
    np.testing.assert_allclose(half, score(0.9) * deviations[hours], rtol=0.1)


@pytest.mark.parametrize(("rows", "factor"), [(3, 1), (3000, 3)])
def test_an_update_moves_the_bands_as_far_as_its_rows_bear(rows, factor):
    data = data_of(np.append(normal(3000), 3 * normal(3003, seed=1)))
    before = Calibration.fit(data, [part(data, np.arange(4, 2997), score)])
    new = part(data, np.arange(2998, 3000 + rows), score)
    unseen = (np.arange(6003) >= 3000) & (np.arange(6003) < 3000 + rows)
    quantile = before.updated(data, [new], unseen).quantiles_of(data, new)
    np.testing.assert_allclose(quantile(0.9), factor * score(0.9), rtol=0.08)


def test_hundreds_of_updates_by_one_row_neither_shrink_the_bands_nor_widen_them():
    data, widths = data_of(normal(1400)), []
    calibration = Calibration.fit(data, [part(data, np.arange(4, 997), score)])
    for row in range(1000, 1390):
        new = part(data, np.arange(row - HORIZON + 1, row + 1), score)
        calibration = calibration.updated(data, [new], np.arange(1400) == row)
        widths.append([calibration.score_at(percent).mean() for percent in (50, 80, 95)])
    expected = [score(0.75), score(0.9), score(0.975)]
    np.testing.assert_allclose(np.mean(widths[150:], axis=0), expected, rtol=0.12)


@given(st.integers(0, 2**32 - 1))
def test_quantiles_never_cross_whatever_a_model_gives(seed):
    random = np.random.default_rng(seed)
    data = data_of(random.standard_t(2, 80) * (random.random(80) < random.random()))
    shape = len(every(data)), HORIZON, 1
    forecasts = part(data, every(data), lambda _: random.normal(size=shape).round(1))
    quantile = Calibration.fit(data, [forecasts]).quantiles_of(data, forecasts)
    found = np.stack([quantile(level) for level in np.sort(random.random(40))])
    assert np.isfinite(found).all()
    assert (np.diff(found, axis=0) >= -1e-12).all()
