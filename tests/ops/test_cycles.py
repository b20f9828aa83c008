import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from autoformer_jax.ops import cycles

LENGTH = 40
seeds = st.integers(0, 2**16)
variogram, decompose = jax.jit(cycles.variogram), jax.jit(cycles.decompose_by_period)
aggregate = jax.jit(cycles.aggregate_cycles, static_argnums=2)


def series(seed, gaps):
    random = np.random.default_rng(seed)
    weights = np.float32(random.random(LENGTH) >= gaps)
    return np.float32(random.normal(size=LENGTH)) * weights, weights


@given(seeds, st.sampled_from([0, 0.3, 0.9]))
def test_the_variogram_is_the_sum_over_observed_pairs(seed, gaps):
    x, weights = series(seed, gaps)
    pairs = [
        [(x[t] - x[t - lag]) ** 2 for t in range(lag, LENGTH) if weights[t] and weights[t - lag]]
        for lag in range(LENGTH)
    ]
    sums, counts = variogram(x, weights)
    assert counts.tolist() == [len(own) for own in pairs]
    np.testing.assert_allclose(sums, [sum(own) for own in pairs], atol=1e-4)


@given(seeds, st.sampled_from([2, 3, 5.3, 7, 11.8, 45]))
def test_cycles_are_summed_without_wrapping(seed, period):
    x, _ = series(seed, 0)
    for doubling, sums in enumerate(aggregate(x, np.float32(period), 3), 1):
        lags = [
            sum(round(2**bit * period) for bit in range(doubling) if cycle >> bit & 1)
            for cycle in range(2**doubling)
        ]
        expected = [sum(x[t - lag] for lag in lags if lag <= t) for t in range(LENGTH)]
        np.testing.assert_allclose(sums, expected, atol=1e-5)


@given(seeds, st.integers(2, 13))
def test_the_trend_is_the_mean_of_the_observed_rows_in_a_period(seed, period):
    x, weights = series(seed, 0.2)
    weights[0] = 1
    trend, covered, trailing = decompose(x, weights, np.float32(period))
    for t in range(period // 2, LENGTH - (period - 1) // 2):
        window = slice(t - period // 2, t + (period + 1) // 2)
        count = weights[window].sum()
        np.testing.assert_allclose(covered[t], count / period, atol=1e-6)
        np.testing.assert_allclose(trend[t], x[window].sum() / max(count, 1), atol=1e-5)
        assert trailing[window.stop - 1] == trend[t]


@given(seeds, st.sampled_from([3, 7, 9]), st.integers(0, 12))
def test_a_line_under_a_cycle_is_found_up_to_both_ends(seed, period, padding):
    shape = np.random.default_rng(seed).normal(size=period)
    line, weights = 0.3 * np.arange(LENGTH) - 4, np.float32(np.arange(LENGTH) >= padding)
    x = np.float32(line + np.resize(shape - shape.mean(), LENGTH)) * weights
    trend = decompose(x, weights, np.float32(period))[0]
    np.testing.assert_allclose(trend[padding:], line[padding:], atol=1e-4)


@given(seeds, st.sampled_from([1, 64, 65, 5000]))
def test_the_running_sum_is_numpys(seed, length):
    x = np.float32(np.random.default_rng(seed).normal(size=(2, length)))
    np.testing.assert_allclose(jax.jit(cycles.running_sum)(x), np.float64(x).cumsum(1), atol=1e-4)
