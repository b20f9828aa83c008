import jax
import pytest

import autoformer_jax as af
from tests.devices.ten_steps import TEN_STEPS, Reference


@pytest.fixture(scope="session")
def reference():
    with jax.default_device(jax.devices("cpu")[0]):
        return Reference(af.data.load_dataset(TEN_STEPS.data, marks="features"))
