import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoformer_jax as af


def epochs(seed, windows=100, batch_size=8):
    loader = af.data.shuffled_origins(
        range(10, 10 + windows), batch_size=batch_size, epochs=2, seed=seed
    )
    return np.array([loader[step] for step in range(len(loader))]).reshape(2, -1).tolist()


@given(seed=st.integers(0, 2**31 - 1), windows=st.integers(8, 100), batch_size=st.integers(1, 8))
def test_an_epoch_meets_each_window_once_but_for_a_partial_batch(seed, windows, batch_size):
    for origins in epochs(seed, windows, batch_size):
        assert len(origins) == len(set(origins)) == windows - windows % batch_size
        assert set(origins) <= set(range(10, 10 + windows))


def test_each_seed_and_epoch_has_its_own_order():
    assert epochs(0) == epochs(0)
    assert len({tuple(order) for seed in range(3) for order in epochs(seed)}) == 6


def test_a_batch_larger_than_the_data_is_refused():
    with pytest.raises(af.UserError, match="batch_size is 32, and there are only 20"):
        epochs(0, windows=20, batch_size=32)
