import pytest

import autoformer_jax as af
from tests.samples import TINY_RUN


@pytest.fixture(scope="session")
def dataset():
    return af.data.load_dataset(TINY_RUN.data)
