import jax
import jax.numpy as jnp
import numpy as np
import pytest

from autoformer_jax.ops.layout import channels_first, channels_last
from autoformer_jax.ops.normalization import compressed, seasonal_norm
from tests.samples import noise


# The small spread shows the epsilon, and the offset a norm that is taken in 16 bits.
@pytest.mark.parametrize(
    ("dtype", "offset", "spread", "tolerance"),
    [(jnp.float32, 0, 0.003, 1e-5), (jnp.bfloat16, 100, 1, 0.02)],
)
def test_is_a_layer_norm_less_its_mean_over_time(dtype, offset, spread, tolerance):
    x = (offset + spread * noise(2, 7, 6)).astype(dtype)
    scale, bias, exact = noise(6, seed=1), noise(6, seed=2), np.float64(x)
    unit = (exact - exact.mean(-1, keepdims=True)) / np.sqrt(exact.var(-1, keepdims=True) + 1e-5)
    actual = jax.jit(lambda x: channels_last(seasonal_norm(channels_first(x), scale, bias)))(x)
    assert actual.dtype == dtype
    expected = scale * (unit - unit.mean(axis=1, keepdims=True))
    np.testing.assert_allclose(np.float64(actual), expected, atol=tolerance)


def test_compressing_is_arcsinh_with_its_slope_at_any_size():
    x = np.float32([0, 1e-3, 0.7, 40, 1e12, 1e30])
    x = np.concatenate([x, -x])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(compressed)))(x)
    np.testing.assert_allclose(values, np.arcsinh(x), rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(slopes, 1 / np.hypot(x, 1), rtol=1e-5)
