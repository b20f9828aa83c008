import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoformer_jax as af
from autoformer_jax.ops.lags import Selection
from tests import oracle
from tests.samples import noise

jitted = jax.jit(af.ops.auto_correlation, static_argnames=("factor", "share_lags"))


def auto_correlation(q, k, v, factor=1, share_lags=False):
    """Returns NumPy arrays, since every new way to index a JAX array compiles."""
    return jax.device_get(jitted(q, k, v, factor=factor, share_lags=share_lags))


def test_worked_example():
    def two_heads(rows):
        return np.array(rows, np.float32).T.reshape(1, 8, 2, 2)

    q = two_heads([[1, 0, 0, 0, 1, 0, 0, 0]] * 4)
    periodic = [[0.4, 0.8] * 4, [0.2, 0.4, 0.6, 0.8] * 2]
    v = two_heads([np.arange(1, 9) / 10, np.arange(8, 0, -1) / 10, *periodic])
    result = auto_correlation(q, q, v)

    np.testing.assert_allclose(result.scores, [[2, 0, 0, 0, 2, 0, 0, 0]], atol=1e-6)
    assert sorted(result.lags[0].tolist()) == [0, 4]
    np.testing.assert_allclose(result.weights, [[0.5, 0.5]], atol=1e-6)
    expected = two_heads([[0.3, 0.4, 0.5, 0.6] * 2, [0.6, 0.5, 0.4, 0.3] * 2, *periodic])
    np.testing.assert_allclose(result.values, expected, atol=1e-6)


def test_queries_that_trail_the_keys_by_three_steps_have_lag_three():
    k = noise(1, 8, 2, 2)
    assert auto_correlation(np.roll(k, 3, axis=1), k, k).lags[0, 0] == 3


@pytest.mark.parametrize(
    ("length", "source", "factor", "share_lags"),
    [(1, 5, 3, False), (2, 2, 0.5, True), (24, 9, 1, False), (27, 61, 2, True), (97, 97, 3, False)],
)
def test_equals_direct_circular_correlation(length, source, factor, share_lags):
    q, k, v = noise(3, length, 4, seed=1), noise(3, source, 4, seed=2), noise(3, source, 5, seed=3)
    result = auto_correlation(q, k, v, factor=factor, share_lags=share_lags)
    values, lags, weights, scores = oracle.auto_correlation(q, k, v, factor, share_lags)
    np.testing.assert_array_equal(result.lags, lags)
    np.testing.assert_allclose(result.scores, scores, atol=1e-4)
    np.testing.assert_allclose(result.weights, weights, atol=1e-5)
    np.testing.assert_allclose(result.values, values, atol=1e-4)


@pytest.mark.parametrize(
    ("length", "factor", "count"), [(24, 10, 24), (2, 1, 1), (1, 3, 1), (96, 3, 13), (96, 1, 4)]
)
def test_lag_count_stays_within_the_length(length, factor, count):
    select = jax.jit(lambda scores: Selection(factor=factor).select(scores)[0])
    x = noise(2, length, 2)
    result = jax.eval_shape(functools.partial(af.ops.auto_correlation, factor=factor), x, x, x)
    lags = np.asarray(select(x[..., 0]))
    assert result.lags.shape == lags.shape == (2, count)
    assert len(set(lags[0].tolist())) == count


def test_heads_change_nothing():
    flat = [noise(1, 8, 4, seed=seed) for seed in range(3)]
    split = auto_correlation(*(x.reshape(1, 8, 2, 2) for x in flat))
    expected = oracle.auto_correlation(*flat, factor=1)[0]
    np.testing.assert_allclose(split.values.reshape(1, 8, 4), expected, atol=1e-5)


def test_gradient_equals_finite_differences_of_the_loops():
    arrays = [np.float64(noise(2, 9, 3, seed=seed)) for seed in range(3)]
    with jax.enable_x64():
        gradients = jax.jit(jax.grad(lambda a: (jitted(*a).values ** 2).sum()))(arrays)
    direction = np.float64(noise(2, 9, 3, seed=4))

    def loss(which, step):
        moved = [x + step * direction * (i == which) for i, x in enumerate(arrays)]
        return (oracle.auto_correlation(*moved, factor=1)[0] ** 2).sum()

    for which, gradient in enumerate(gradients):
        slope = (loss(which, 1e-6) - loss(which, -1e-6)) / 2e-6
        assert (np.asarray(gradient) * direction).sum() == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize("shape", [(3, 2, 11, 4), (3, 11, 4)], ids=["batches", "samples"])
def test_vmap(shape):
    arrays = noise(3, *shape)
    result = jax.jit(jax.vmap(af.ops.auto_correlation))(*arrays)
    expected = oracle.auto_correlation(*arrays.reshape(3, -1, 11, 4), factor=1)
    for got, due in zip(vars(result).values(), expected, strict=True):
        np.testing.assert_allclose(got, due.reshape(*shape[:-2], *due.shape[1:]), atol=1e-5)


def test_numpy_scalars_give_the_same_program():
    def program(**options):
        call = functools.partial(af.ops.auto_correlation, **options)
        return str(jax.make_jaxpr(call)(*noise(3, 20, 2)))

    assert program(factor=np.float32(1.5)) == program(factor=1.5)
    assert program(lags=np.int64(3), smoothing=np.uint8(2)) == program(lags=3, smoothing=2)


def test_bfloat16_is_scored_in_float32():
    q, k, v = (noise(2, 192, 4, seed=seed).astype(jnp.bfloat16) for seed in range(3))
    result = auto_correlation(q, k, v)
    values, lags, _, scores = oracle.auto_correlation(*map(np.float32, (q, k, v)), factor=1)
    assert result.values.dtype == jnp.bfloat16
    np.testing.assert_array_equal(result.lags, lags)
    np.testing.assert_allclose(result.scores, scores, atol=1e-4)
    np.testing.assert_allclose(np.float32(result.values), values, atol=0.02)


@pytest.mark.parametrize(
    "shapes",
    [
        [(8,), (8,), (8,)],
        [(8, 4), (1, 8, 4), (1, 8, 4)],
        [(2, 8, 4), (1, 8, 4), (1, 8, 4)],
        [(2, 8, 4), (2, 8, 1), (2, 8, 4)],
        [(2, 8, 4), (2, 8, 4), (2, 7, 4)],
    ],
)
def test_refuses_shapes_that_do_not_fit(shapes):
    with pytest.raises(AssertionError, match="Chex"):
        jitted(*(noise(*shape) for shape in shapes))


@jax.jit
def keeping(q, k, v, counts):
    return jax.vmap(lambda keep: af.ops.auto_correlation(q, k, v, lags=6, keep=keep).values)(counts)


@given(counts=st.tuples(st.integers(1, 6), st.integers(1, 6)), seed=st.integers(0, 99))
def test_vmap_sweeps_the_number_of_lags(counts, seed):
    q, k, v = noise(3, 2, 20, 4, seed=seed)
    expected = [oracle.auto_correlation(q, k, v, (n + 0.5) / np.log(20))[0] for n in counts]
    np.testing.assert_allclose(keeping(q, k, v, np.array(counts)), expected, atol=1e-4)


def test_keeping_more_lags_than_were_compiled_for_gives_nan_unless_all_are_kept():
    assert np.isnan(keeping(*noise(3, 2, 20, 4), np.array([7, 0]))).all()
    everything, more = keeping(*noise(3, 2, 5, 4), np.array([5, 9]))
    np.testing.assert_array_equal(everything, more)
    assert np.isfinite(more).all()


@pytest.mark.parametrize("split", [(3, 2), (6,)], ids=["batches", "samples"])
def test_parts_of_a_padded_batch_share_the_lags_of_its_real_samples(split):
    q, k, v = noise(3, 6, 20, 4)
    q[5] *= 100  # The padding would outvote the rest.

    def lags(q, k, v, mask):
        shard = af.ops.Shard(mask=mask, axis_name="part")
        return af.ops.auto_correlation(q, k, v, factor=2, share_lags=shard).lags

    parts = [x.reshape(*split, *x.shape[1:]) for x in (q, k, v, np.arange(6) < 5)]
    found = np.asarray(jax.jit(jax.vmap(lags, axis_name="part"))(*parts)).reshape(6, -1)
    np.testing.assert_array_equal(
        found[:5], oracle.auto_correlation(q[:5], k[:5], v[:5], 2, True)[1]
    )


@pytest.mark.parametrize("name", ["lags", "factor"])
def test_a_traced_count_of_lags_is_refused_with_advice_that_works(name):
    x, call = noise(1, 24, 2), af.ops.auto_correlation
    with pytest.raises(af.UserError, match="must be static under jit"):
        jax.jit(lambda count: call(x, x, x, **{name: count}))(2)
    kept = jax.jit(lambda count: call(x, x, x, lags=5, keep=count))(2)
    np.testing.assert_allclose(kept.values, call(x, x, x, lags=2).values, atol=1e-5)
