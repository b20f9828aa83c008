import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import autoformer_jax as af
from autoformer_jax.layers.embedding import CalendarTables


def test_fixed_tables_sum_sinusoids_and_have_nothing_to_train():
    tables = CalendarTables(5, 6, learned=False, rngs=nnx.Rngs(0))
    marks = [12, 31, 6, 23, 3]
    expected = [
        sum(wave(mark * 10000 ** (-2 * i / 6)) for mark in marks)
        for i in range(3)
        for wave in (np.sin, np.cos)
    ]
    np.testing.assert_allclose(tables(jnp.array(marks, float)), expected, atol=1e-5)
    assert not nnx.state(tables, nnx.Param)


@pytest.mark.parametrize("hour", [24, -1, 0.25])
def test_a_mark_that_is_no_row_gives_nan(hour):
    tables = CalendarTables(4, 6, learned=True, rngs=nnx.Rngs(0))
    assert np.isnan(tables(jnp.array([1, 1, 0, hour], float))).all()


def test_refuses_another_count_of_marks():
    with pytest.raises(af.UserError, match=r"4 or 5 marks.*not 2"):
        CalendarTables(2, 6, learned=True, rngs=nnx.Rngs(0))
