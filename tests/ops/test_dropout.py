import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoformer_jax as af
from tests.samples import noise

SHAPE = (32, 96, 64)
# Five standard errors of a correlation, and ten of a share.
CHANCE = 5 / np.sqrt(np.prod(SHAPE))


@jax.jit
def dropped(seed, rate):
    return af.ops.dropout(jnp.ones(SHAPE), jax.random.key(seed), rate=rate)


@given(seed=st.integers(0, 2**31 - 1), rate=st.floats(0.01, 0.9))
def test_drops_the_stated_share_and_scales_the_rest(seed, rate):
    y = np.asarray(dropped(seed, rate))
    assert (y == 0).mean() == pytest.approx(rate, abs=CHANCE)
    np.testing.assert_allclose(y[y != 0], 1 / (1 - rate), rtol=1e-5)


@given(seed=st.integers(0, 1000))
def test_neighbours_and_other_keys_are_independent(seed):
    mask = np.asarray(dropped(seed, 0.5))
    others = [np.roll(mask, 1, axis) for axis in range(3)] + [np.asarray(dropped(seed + 1, 0.5))]
    for other in others:
        assert abs(np.corrcoef(mask.ravel(), other.ravel())[0, 1]) < CHANCE


def test_vmap_sweeps_the_rate():
    x = noise(10_000)
    sweep = jax.vmap(lambda rate: af.ops.dropout(x, jax.random.key(0), rate=rate))
    none, half = np.asarray(jax.jit(sweep)(np.float32([0, 0.5])))
    np.testing.assert_array_equal(none, x)
    assert (half == 0).mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("axis", [0, 1])
def test_the_parts_or_samples_of_an_array_get_the_mask_of_the_whole(axis):
    @jax.jit
    def run(x, parts):
        key = jax.random.key(0)
        drop = jax.vmap(lambda x, i: af.ops.dropout(x, key, rate=0.5, part=i, axis=axis))
        return af.ops.dropout(x, key, rate=0.5, axis=axis), drop(parts, np.arange(len(parts)))

    x = noise(6, 6, 10)
    # Along axis 0, the parts are single samples with no batch axis.
    whole, parts = map(np.asarray, run(x, np.stack(np.split(x, 3, axis)) if axis else x))
    assert 0.4 < (whole == 0).mean() < 0.6
    np.testing.assert_array_equal(np.concatenate(parts, axis) if axis else parts, whole)
