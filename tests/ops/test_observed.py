"""Masks of what was observed. The properties draw values and masks, as each new shape compiles."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import autoformer_jax as af
from tests import oracle
from tests.samples import noise

SEEDS, SHARES = st.integers(0, 999), st.sampled_from([0.2, 0.5, 0.8])
WINDOWS = [4, 15]


def draw_mask(shape, share, seed):
    return np.random.default_rng([seed, *shape]).random(shape) < share


def spoil(x, mask):
    garbage = np.resize(np.array([np.nan, np.inf, -np.inf, 1e30, 7], x.dtype), x.shape)
    return np.where(mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim)), x, garbage)


def assert_matches(result, expected):
    for got, due in zip(vars(result).values(), expected, strict=True):
        np.testing.assert_allclose(got, due, atol=1e-4)


def correlate(q, k, v, observed, keys_observed=None, **options):
    call = jax.jit(functools.partial(af.ops.auto_correlation, **options))
    return jax.device_get(call(q, k, v, observed=observed, keys_observed=keys_observed))


@functools.partial(jax.jit, static_argnames="edges")
def static_and_traced(x, observed, traced, edges):
    def decompose(window):
        return jnp.stack(af.ops.decompose(x, window=window, edges=edges, observed=observed))

    return jnp.stack([decompose(window) for window in WINDOWS]), jax.vmap(decompose)(traced)


@pytest.mark.parametrize("edges", ["repeat", "inside", "zeros"])
@settings(max_examples=6)
@given(seed=SEEDS, share=SHARES)
@example(seed=0, share=0)
@example(seed=0, share=1)
def test_the_trend_is_the_mean_of_what_was_observed(edges, seed, share):
    x, mask = noise(2, 11, 3, seed=seed), draw_mask((2, 11, 3), share, seed)
    trends = [oracle.moving_average(x, w, edges, None if share == 1 else mask) for w in WINDOWS]
    expected = [(np.where(mask, x - trend, 0), trend) for trend in trends]
    for parts in static_and_traced(spoil(x, mask), mask, np.array(WINDOWS), edges):
        np.testing.assert_allclose(parts, expected, atol=1e-5)


@pytest.mark.parametrize("edges", ["repeat", "inside", "zeros"])
def test_a_traced_window_below_one_still_gives_nan(edges):
    mask = draw_mask((2, 11, 3), 0.5, 0)
    _, parts = static_and_traced(noise(2, 11, 3), mask, np.array([0, -3]), edges)
    assert np.isnan(np.asarray(parts)[:, 1]).all()


def test_an_empty_window_gets_the_mean_of_its_series():
    x = np.array([[2, 4, np.nan, np.nan, np.nan, 9], [np.nan] * 6])[..., None].astype(jnp.bfloat16)
    decompose = jax.jit(jax.vmap(functools.partial(af.ops.decompose, window=2)))
    seasonal, trend = map(np.asarray, decompose(x, observed=~np.isnan(x[..., 0])))
    assert seasonal.dtype == trend.dtype == jnp.bfloat16
    assert trend[..., 0].tolist() == [[2, 3, 4, 5, 5, 9], [0] * 6]
    assert seasonal[..., 0].tolist() == [[0, 1, 0, 0, 0, 0], [0] * 6]


@jax.jit
@jax.grad
def channels_first_gradient(x, observed, cotangents):
    return (jnp.stack(af.ops.decompose(x, window=3, axis=-1, observed=observed)) * cotangents).sum()


@settings(max_examples=6)
@given(seed=SEEDS, share=SHARES)
@example(seed=0, share=0)
def test_the_gradient_of_a_decomposition_with_time_last_ignores_the_gaps(seed, share):
    x, mask, cotangents = noise(2, 9, 2), draw_mask((2, 9), share, seed), noise(2, 2, 9, 2, seed=1)
    expected = np.zeros_like(x)
    for index in np.ndindex(x.shape):  # The function is linear.
        unit = np.zeros_like(x)
        unit[index] = 1
        trend = oracle.moving_average(unit, 3, observed=mask)
        expected[index] = (cotangents * [mask[..., None] * (unit - trend), trend]).sum()
    found = channels_first_gradient(
        np.moveaxis(spoil(x, mask), -1, 0), mask, np.moveaxis(cotangents, -1, 1)
    )
    np.testing.assert_allclose(found, np.moveaxis(expected, -1, 0), atol=1e-5)


@jax.jit
@functools.partial(jax.grad, has_aux=True)
def gradients_and_result(arrays, observed, keys_observed):
    result = af.ops.auto_correlation(
        *arrays, factor=2, observed=observed, keys_observed=keys_observed
    )
    return (result.values**2).sum() + result.scores.sum(), result


@settings(max_examples=8)
@given(seed=SEEDS, share=SHARES, scale=st.sampled_from([1, 30]))
@example(seed=0, share=0, scale=1)
@example(seed=0, share=1, scale=1)
def test_short_keys_with_gaps_give_the_values_and_gradients_of_the_loops(seed, share, scale):
    """At the large scale, the weights of all lags but the best underflow to 0."""
    arrays = [np.float64(noise(2, n, 3, seed=seed + i)) for i, n in enumerate([11, 8, 8])]
    arrays[0] *= scale**2
    masks = [draw_mask((2, 11), share**0.25, seed), *[draw_mask((2, 8, 3), share, seed)] * 2]
    named = {} if share == 1 else {"observed": masks[0], "keys_observed": masks[1]}
    with jax.enable_x64():
        spoiled = list(map(spoil, arrays, masks))
        gradients, result = jax.device_get(gradients_and_result(spoiled, *masks[:2]))
    assert_matches(result, oracle.auto_correlation(*arrays, 2, **named))

    directions = [np.float64(noise(*x.shape, seed=i)) for i, x in enumerate(arrays)]

    def loss(step):
        moved = [x + step * direction for x, direction in zip(arrays, directions, strict=True)]
        values, _, _, scores = oracle.auto_correlation(*moved, 2, **named)
        return (values**2).sum() + scores.sum()

    slope = sum(map(np.vdot, gradients, directions))
    assert slope == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, rel=1e-5)
    assert not any(gradient[~mask].any() for gradient, mask in zip(gradients, masks, strict=True))


def test_long_keys_with_gaps_and_every_option():
    options = {"lag_zero": False, "by_magnitude": True, "smoothing": 1, "memory": "newest"}
    call = jax.jit(
        functools.partial(af.ops.auto_correlation, lags=6, keep=4, share_lags=True, **options)
    )
    q, k, v = noise(2, 11, 3, seed=1), noise(2, 15, 3, seed=2), noise(2, 15, 5, seed=3)
    for share in (0, 0.6, 1):
        a, b = draw_mask((2, 11, 3), share, 0), draw_mask((2, 15), share, 0)
        result = call(spoil(q, a), spoil(k, b), spoil(v, b), observed=a, keys_observed=b)
        named = {} if share == 1 else {"observed": a, "keys_observed": b}
        values, _, _, scores = oracle.auto_correlation(q, k, v, 2, True, **options, **named)
        np.testing.assert_allclose(result.values, values, atol=1e-4)
        np.testing.assert_allclose(result.scores, scores, atol=1e-4)


@pytest.mark.parametrize(
    ("per", "groups", "shape"), [("head", 2, (2, 11)), ("channel", 4, (2, 11, 2, 2))]
)
def test_each_head_or_channel_has_the_result_that_it_would_have_alone(per, groups, shape):
    arrays, mask = noise(3, 2, 11, 4), draw_mask(shape, 0.7, 0)
    call = functools.partial(af.ops.auto_correlation, per=per)
    call = jax.vmap(call) if per == "head" else call  # With heads, rank 3 is one sample.
    spoiled = (spoil(x.reshape(2, 11, 2, 2), mask) for x in arrays)
    result = jax.device_get(jax.jit(call)(*spoiled, observed=mask))
    for i, group in enumerate(np.arange(4).reshape(groups, -1)):
        seen = mask if per == "head" else mask.reshape(2, 11, 4)[..., group]
        values, lags, *_ = oracle.auto_correlation(
            *arrays[..., group], 1, observed=seen, keys_observed=seen
        )
        np.testing.assert_allclose(result.values.reshape(2, 11, 4)[..., group], values, atol=1e-4)
        np.testing.assert_array_equal(result.lags.reshape(2, groups, -1)[:, i], lags)


def test_left_padding_favours_no_lag_that_has_enough_pairs():
    x, mask = np.ones((20, 1), jnp.bfloat16), np.arange(20) >= 12
    result = correlate(*[spoil(x, mask)] * 3, mask, lags=20)
    # Lag n has 8 - n pairs. Lag 7 has half of the 2 that a full correction needs.
    np.testing.assert_allclose(
        result.scores, [20] * 7 + [10] + [0] * 5 + [10] + [20] * 6, atol=1e-4
    )
    assert result.values.dtype == jnp.bfloat16
    np.testing.assert_array_equal(result.values, x)


def test_a_mask_for_the_keys_alone_leaves_the_queries_observed():
    q, k, mask = noise(1, 6, 2), noise(1, 6, 2, seed=1), np.arange(6)[None] > 1
    result = correlate(q, spoil(k, mask), spoil(k, mask), None, mask)
    assert_matches(result, oracle.auto_correlation(q, k, k, 1, keys_observed=mask))


def test_keys_of_another_length_need_their_own_mask():
    q, k, mask = noise(2, 8, 3), noise(2, 5, 3), np.ones((2, 8), bool)
    with pytest.raises(af.UserError, match="Give keys_observed"):
        correlate(q, k, k, mask)
    call = functools.partial(af.ops.auto_correlation, observed=mask, keys_observed=True)
    assert jax.eval_shape(call, q, k, k).values.shape == q.shape


@pytest.mark.parametrize(
    "mask",
    [np.ones(shape, bool) for shape in [(8,), (8, 1), (8, 7), (8, 8, 2), (8, 8, 3, 1)]]
    + [np.ones((8, 8), np.float32)],
)
def test_refuses_a_mask_of_the_wrong_shape_or_type(mask):
    x = noise(8, 8, 3)
    with pytest.raises(AssertionError, match="Chex"):
        jax.jit(af.ops.decompose)(x, observed=mask)
    with pytest.raises(AssertionError, match="Chex"):
        correlate(x, x, x, mask)
