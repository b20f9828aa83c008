import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoformer_jax as af
from tests import oracle
from tests.samples import noise

decompose = jax.jit(af.ops.decompose, static_argnames=("window", "edges"))


def test_by_hand():
    seasonal, trend = decompose(np.array([[3], [6], [0], [9]]), window=3)
    np.testing.assert_allclose(np.ravel(trend), [4, 3, 5, 6], rtol=1e-6)
    np.testing.assert_allclose(np.ravel(seasonal), [-1, 3, -5, 3], rtol=1e-6)


def test_even_window_takes_its_extra_step_from_the_past():
    _, trend = decompose(np.array([[2.0], [4.0], [8.0]]), window=2)
    np.testing.assert_array_equal(np.ravel(trend), [2, 3, 6])


# The windows are odd, even, square, longer than the series, and long enough to be summed in halves.
@pytest.mark.parametrize(
    ("length", "window"), [(1, 4), (7, 1), (2, 59), (96, 24), (97, 25), (30, 2101)]
)
def test_equals_the_clamped_mean(length, window):
    x = noise(2, length, 3)
    seasonal, trend = decompose(x, window=window)
    assert seasonal.shape == trend.shape == x.shape
    expected = oracle.moving_average(x, window)
    np.testing.assert_allclose(trend, expected, atol=1e-5)
    np.testing.assert_allclose(seasonal, x - expected, atol=1e-5)


def test_keeps_its_precision_on_a_long_series_with_an_offset():
    x = 1e4 + noise(1, 5000, 1)
    np.testing.assert_allclose(decompose(x)[1], oracle.moving_average(x, 25), rtol=0, atol=0.01)


@pytest.mark.parametrize("edges", ["repeat", "inside", "zeros"])
@pytest.mark.parametrize(("length", "window"), [(9, 5), (9, 2), (9, 1), (7, 10), (3, 12), (1, 4)])
def test_derivatives_of_both_modes_are_those_of_the_averaging_matrix(length, window, edges):
    def trend(x):
        return af.ops.decompose(x[:, None], window=window, edges=edges)[1][:, 0]

    def derivatives(x):
        squares = jax.grad(lambda x: (trend(x) ** 2).sum() / 2)
        return jax.jacrev(trend)(x), jax.jacfwd(trend)(x), jax.jacrev(squares)(x)

    matrix = oracle.moving_average(np.eye(length)[None], window, edges)[0]
    expected = matrix, matrix, matrix.T @ matrix
    np.testing.assert_allclose(jax.jit(derivatives)(noise(length)), expected, atol=1e-6)


def test_gradient_under_a_shard_map_that_checks_its_types():
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("batch",))
    split, x = jax.sharding.PartitionSpec("batch"), noise(mesh.size, 9, 1)
    gradient = jax.grad(lambda x: (af.ops.decompose(x, window=5)[1] ** 2).sum() / 2)
    found = jax.jit(jax.shard_map(gradient, mesh=mesh, in_specs=split, out_specs=split))(x)
    matrix = oracle.moving_average(np.eye(9)[None], 5)[0]
    np.testing.assert_allclose(found, matrix.T @ matrix @ x, atol=1e-6)


@pytest.mark.parametrize("shape", [(4, 2, 30, 3), (4, 30, 3)], ids=["batches", "samples"])
def test_vmap(shape):
    x = noise(*shape)
    _, trends = jax.jit(jax.vmap(af.ops.decompose))(x)
    expected = oracle.moving_average(x.reshape(-1, 30, 3), 25)
    np.testing.assert_allclose(trends, expected.reshape(shape), atol=1e-6)


def test_a_numpy_window_gives_the_same_program():
    def program(window):
        return str(jax.make_jaxpr(functools.partial(af.ops.decompose, window=window))(noise(9, 1)))

    assert program(np.int64(25)) == program(np.uint8(25)) == program(25)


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
