"""The linear candidate, on series whose best forecast is known."""

import functools

import jax
import numpy as np
from scipy.signal import lfilter

from autoformer_jax.models.blend.linear import linear_quantiles
from autoformer_jax.models.zero_shot.network import MEDIAN, QUANTILES
from autoformer_jax.models.zero_shot.regression import Covariates

ROWS, HORIZON = 1500, 12
FORECAST = jax.jit(functools.partial(linear_quantiles, season=12, cycles=7))
RANDOM = np.random.default_rng(0)
WEATHER = np.float32(lfilter([0.3], [1, -0.95], RANDOM.normal(size=ROWS + HORIZON)))
CLEAN = 100 + 5 * np.cos(np.arange(ROWS + HORIZON) * np.pi / 6) + 8 * abs(WEATHER)
SERIES = np.float32(CLEAN + RANDOM.normal(size=len(CLEAN)))[:ROWS]
EVERY = np.ones(ROWS, bool)


def forecast(x, observed=EVERY, weather=WEATHER):
    covariates = Covariates(np.zeros((0, ROWS), "f4"), np.zeros((0, ROWS), bool), weather[None])
    return np.asarray(FORECAST(x, observed, covariates))


def test_it_finds_a_season_a_bent_effect_and_the_size_of_the_noise():
    quantiles = forecast(SERIES)
    assert abs(quantiles[:, MEDIAN] - CLEAN[ROWS:]).mean() < 0.6
    width = quantiles[:, QUANTILES.index(0.9)] - quantiles[:, QUANTILES.index(0.1)]
    assert 2 * 1.28 < width.mean() < 2 * 2.2
    assert (np.diff(quantiles) > 0).all()


def test_units_do_not_matter():
    other = forecast(SERIES * 1000 - 5e4, weather=WEATHER / 100 + 3)
    np.testing.assert_allclose((other + 5e4) / 1000, forecast(SERIES), atol=0.05)


def test_a_value_in_a_gap_is_never_read():
    observed = np.arange(ROWS) % 50 != 7
    same = (forecast(np.where(observed, SERIES, np.float32(x)), observed) for x in (0, np.nan))
    np.testing.assert_array_equal(*same)


def test_a_constant_or_no_history_gives_finite_numbers():
    np.testing.assert_allclose(forecast(0 * SERIES + 7), 7, atol=1e-3)
    assert np.isfinite(forecast(SERIES, ~EVERY)).all()
