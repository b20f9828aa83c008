import jax
import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from autoformer_jax import ops
from autoformer_jax.ops.dates import Date

aggregate = jax.jit(lambda x, keys, seen: ops.aggregate_by_key(x, keys, size=5, observed=seen))


@given(st.integers(0, 2**16))
def test_each_step_gets_the_mean_of_the_observed_rows_with_its_key(seed):
    random = np.random.default_rng(seed)
    x, observed = random.normal(size=(2, 12, 3)).astype("f4"), random.random((2, 12, 3)) < 0.6
    keys, expected = random.integers(-1, 7, (2, 12), dtype="i4"), np.zeros_like(x)
    for window, step, channel in np.ndindex(x.shape):
        alike = (keys[window] == keys[window, step]) & observed[window, :, channel]
        if 0 <= keys[window, step] < 5 and alike.any():
            expected[window, step, channel] = x[window, alike, channel].mean()
    found = aggregate(np.where(observed, x, np.nan), keys, observed)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_forecast_by_key_depends_equally_on_the_rows_with_that_key():
    keys, observed = np.array([[1, 0, 1, 1]], "i4"), np.arange(4)[None] < 3
    gradient = jax.grad(lambda x: aggregate(x, keys, observed)[0, 3, 0])(np.ones((1, 4, 1), "f4"))
    assert gradient.ravel().tolist() == [0.5, 0, 0.5, 0]


def test_dates_agree_with_pandas_on_every_day_of_four_centuries():
    days = pd.date_range("1801-01-01", "2199-12-31", unit="s")
    date = jax.jit(Date.of)(days.to_numpy("M8[D]").astype("i4"))
    np.testing.assert_array_equal(date.year, days.year - 1800 - (days.month < 3))
    np.testing.assert_array_equal(date.month, (days.month - 3) % 12)
    np.testing.assert_array_equal(date.of_month, days.day - 1)
    np.testing.assert_array_equal(date.to_month_end, days.days_in_month - days.day)
    np.testing.assert_array_equal(date.weekday, days.day_of_week)
    assert set(np.asarray(date.of_year)[(days.month == 12) & (days.day == 25)]) == {299}
    easters = days[np.asarray(date.after_easter) == 0]
    assert len(easters) == 399
    assert {"1943-04-25", "2008-03-23", "2024-03-31"} <= set(easters.strftime("%F"))
