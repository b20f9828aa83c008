import jax
import numpy as np
import pytest

from autoformer_jax.ops.convolution import circular_convolution
from tests.samples import noise


@pytest.mark.parametrize(
    ("length", "inputs", "outputs"),
    [(1, 1, 1), (1, 3, 2), (2, 4, 1), (2, 2, 2), (5, 2, 3), (6, 3, 2)],
)
def test_three_taps_wrap_round(length, inputs, outputs):
    x, kernel = noise(2, length, inputs), noise(3, inputs, outputs, seed=1)
    expected = [
        sum(x[:, (t + tap - 1) % length] @ kernel[tap] for tap in range(3)) for t in range(length)
    ]
    actual = np.moveaxis(
        np.asarray(jax.jit(circular_convolution)(np.moveaxis(x, -1, 0), kernel)), 0, -1
    )
    np.testing.assert_allclose(actual, np.stack(expected, axis=1), atol=1e-5)
