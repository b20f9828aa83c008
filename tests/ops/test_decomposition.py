import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import autoformer_jax as af
from tests import oracle
from tests.samples import noise

decompose = jax.jit(af.ops.decompose, static_argnames="window")


def test_by_hand():
    seasonal, trend = af.ops.decompose(np.array([[3], [6], [0], [9]]), window=3)
    np.testing.assert_allclose(trend[:, 0], [4, 3, 5, 6], rtol=1e-6)
    np.testing.assert_allclose(seasonal[:, 0], [-1, 3, -5, 3], rtol=1e-6)


def test_even_window_takes_its_extra_step_from_the_past():
    _, trend = af.ops.decompose(np.array([[2.0], [4.0], [8.0]]), window=2)
    np.testing.assert_array_equal(trend[:, 0], [2, 3, 6])


@given(length=st.integers(1, 40), window=st.integers(1, 60))
@example(length=96, window=24)
@example(length=97, window=25)
@example(length=30, window=2101)
def test_equals_the_clamped_mean(length, window):
    x = noise(2, length, 3)
    seasonal, trend = decompose(x, window=window)
    assert seasonal.shape == trend.shape == x.shape
    np.testing.assert_allclose(trend, oracle.moving_average(x, window), atol=1e-5)
    np.testing.assert_allclose(seasonal + trend, x, atol=1e-6)


def test_keeps_its_precision_on_a_long_series_with_an_offset():
    x = 1e4 + noise(1, 5000, 1)
    np.testing.assert_allclose(decompose(x)[1], oracle.moving_average(x, 25), rtol=0, atol=0.01)


def test_gradient_is_the_transposed_average():
    matrix = oracle.moving_average(np.eye(9)[None], 5)[0]
    cotangent = noise(9, 1)
    gradient = jax.grad(lambda x: (af.ops.decompose(x, window=5)[1] * cotangent).sum())
    np.testing.assert_allclose(gradient(jnp.zeros((9, 1))), matrix.T @ cotangent, atol=1e-6)


def test_vmap():
    x = noise(4, 2, 30, 3)
    _, trends = jax.vmap(af.ops.decompose)(x)
    np.testing.assert_allclose(trends[3], oracle.moving_average(x[3], 25), atol=1e-6)


def test_refuses_a_bad_shape_or_window():
    with pytest.raises(AssertionError, match="rank"):
        af.ops.decompose(noise(10))
    with pytest.raises(af.UserError, match="window is 0"):
        af.ops.decompose(noise(1, 10, 1), window=0)


@jax.jit
def trends(x, windows):
    return jax.vmap(lambda window: af.ops.decompose(x, window=window)[1])(windows)


@given(length=st.sampled_from([1, 2, 19]), windows=st.tuples(*[st.integers(1, 60)] * 3))
def test_vmap_sweeps_the_window(length, windows):
    x = noise(2, length, 3)
    expected = [oracle.moving_average(x, window) for window in windows]
    np.testing.assert_allclose(trends(x, np.array(windows)), expected, atol=1e-5)


def test_a_traced_window_below_one_gives_nan():
    assert np.isnan(trends(noise(2, 19, 3), np.array([0, -1, -8]))).all()
