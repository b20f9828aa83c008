"""The options beyond the original, against direct computations."""

import functools

import jax
import numpy as np
import pytest

import autoformer_jax as af
from tests import oracle
from tests.samples import noise

Q, K, V = noise(2, 11, 4, seed=1), noise(2, 15, 4, seed=2), noise(2, 15, 4, seed=3)


def found(q, k, v, **options):
    return jax.device_get(jax.jit(functools.partial(af.ops.auto_correlation, **options))(q, k, v))


@pytest.mark.parametrize("edges", ["inside", "zeros"])
def test_edges(edges):
    decompose, windows = functools.partial(af.ops.decompose, edges=edges), [4, 7, 30]

    @jax.jit
    def trends(x, traced):
        static = [decompose(x, window=window)[1] for window in windows]
        return static, jax.vmap(lambda window: decompose(x, window=window)[1])(traced)

    expected = [oracle.moving_average(Q, window, edges) for window in windows]
    for trend in trends(Q, np.array(windows)):
        np.testing.assert_allclose(trend, expected, atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"lag_zero": False},
        {"by_magnitude": True},
        {"smoothing": 2},
        {"smoothing": 8},
        {"memory": "newest"},
        {"lag_zero": False, "by_magnitude": True, "share_lags": True, "memory": "newest"},
    ],
    ids=str,
)
def test_the_choice_of_lags(options):
    q = (Q + K[:, :11]) / 4  # Lag 0 would lead.
    result = found(q, K, V, factor=2, **options)
    expected = oracle.auto_correlation(q, K, V, 2, **options)
    for got, due in zip(vars(result).values(), expected, strict=True):
        np.testing.assert_allclose(got, due, atol=1e-4)
    assert not np.allclose(expected[0], oracle.auto_correlation(q, K, V, 2)[0], atol=0.01)


@pytest.mark.parametrize(("per", "groups"), [("head", 2), ("channel", 4)])
def test_each_head_or_channel_has_the_lags_that_it_would_have_alone(per, groups):
    result = found(*(x.reshape(2, -1, 2, 2) for x in (Q, K, V)), factor=1, per=per)
    for i, group in enumerate(np.arange(4).reshape(groups, -1)):
        values, lags, *_ = oracle.auto_correlation(Q[..., group], K[..., group], V[..., group], 1)
        np.testing.assert_allclose(result.values.reshape(2, 11, 4)[..., group], values, atol=1e-5)
        np.testing.assert_array_equal(result.lags.reshape(2, groups, -1)[:, i], lags)


def test_without_lag_zero_a_single_step_still_has_it():
    assert found(Q[:, :1], K, V, lag_zero=False).lags.tolist() == [[0], [0]]
