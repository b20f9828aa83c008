import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from autoformer_jax.ops.ridge import line_forecast, line_moments


@given(seen=st.integers(1, 40), horizon=st.integers(1, 300), targets=st.sampled_from([1, 9, 30]))
def test_moments_and_forecasts_are_those_of_each_window(seen, horizon, targets):
    random = np.random.default_rng(seen)
    values = (50 + random.normal(size=(700, targets))).astype(np.float32)
    origins = np.append(random.integers(seen, 700 - horizon, 500), [seen, 700 - horizon])
    windows = np.stack([values[at - seen : at + horizon] for at in origins]).astype(float)
    level = windows[:, :seen].mean(axis=1, keepdims=True)
    centred, kernel = windows - level, random.normal(size=(seen, horizon))
    expected = np.tensordot(centred[:, :seen], centred, [(0, 2), (0, 2)])
    np.testing.assert_allclose(
        line_moments(values, None, origins, seen, horizon), expected, atol=1e-7
    )
    expected = level + np.einsum("wst,sh->wht", centred[:, :seen], kernel)
    np.testing.assert_allclose(line_forecast(kernel, windows[:, :seen]), expected)
