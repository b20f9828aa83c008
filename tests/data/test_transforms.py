import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import autoformer_jax as af
from autoformer_jax.data.scaling import Transform
from tests.tables import hourly, load

ALL = [("log",), ("log1p",), ("difference",), ("log", "difference"), ("difference", "log1p")]


@pytest.mark.parametrize("names", ALL)
@given(values=arrays(float, (2, 9, 3), elements=st.floats(0.01, 1e6)))
def test_the_inverse_gives_the_series_back(names, values):
    transform, last, rest = Transform(names), values[:, :1], values[:, 1:]
    back = transform.undo(transform.apply(rest, last), last)
    np.testing.assert_allclose(back, rest, rtol=1e-9, atol=1e-8)


@pytest.mark.parametrize("names", ALL)
def test_a_windows_target_comes_back_in_original_units(names):
    table = hourly()
    dataset = load(table, transforms=names)
    back = dataset.unscale(dataset.windows([350]).target, [350])
    np.testing.assert_allclose(back.ravel(), table["load"][350:358], rtol=1e-6)


def test_the_model_sees_the_standardised_growth_rates():
    table = hourly()
    rates = np.diff(np.log(table["load"]))
    expected = (rates - rates[:279].mean()) / rates[:279].std()
    seen = load(table, transforms=["difference", "log"]).series.values[1:, 0]
    np.testing.assert_allclose(seen, expected, atol=1e-5)


def test_a_value_with_no_logarithm_is_named():
    table = hourly()
    table.loc[7, "load"] = 0
    with pytest.raises(af.UserError, match=r"row 7, column 'load'.*log1p"):
        load(table, transforms="log")
