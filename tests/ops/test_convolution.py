import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from autoformer_jax.ops.convolution import circular_convolution
from autoformer_jax.ops.layout import channels_first, channels_last
from tests.samples import noise


@given(length=st.integers(1, 6), inputs=st.integers(1, 4), outputs=st.integers(1, 4))
def test_three_taps_wrap_round(length, inputs, outputs):
    x, kernel = noise(2, length, inputs), noise(3, inputs, outputs, seed=1)
    expected = [
        sum(x[:, (t + tap - 1) % length] @ kernel[tap] for tap in range(3)) for t in range(length)
    ]
    actual = channels_last(jax.jit(circular_convolution)(channels_first(x), kernel))
    np.testing.assert_allclose(actual, np.stack(expected, axis=1), atol=1e-5)
