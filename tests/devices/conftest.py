import jax
import numpy as np
import pytest

from tests.devices.ten_steps import DEFAULT_STEPS, PAPER_STEPS, Reference
from tests.samples import PAPER_THEN_DEFAULT, noise, write_benchmark


@pytest.fixture(scope="session")
def weather(tmp_path_factory):
    """The folder with the default's data: three noisy waves, of which two are targets."""
    folder = tmp_path_factory.mktemp("weather")
    waves = np.sin(2 * np.pi * np.arange(600)[:, None] / [24, 14, 9])
    write_benchmark(folder / "weather.csv", waves + 0.2 * noise(600, 3))
    return folder


@pytest.fixture(autouse=True)
def _with_weather(_isolated, weather, monkeypatch):
    monkeypatch.setenv("AUTOFORMER_DATA", str(weather))


@pytest.fixture(scope="module")
def paper(float64):
    with jax.default_device(jax.devices("cpu")[0]):
        return Reference(PAPER_STEPS)


@pytest.fixture(scope="module")
def default(float64, weather):
    with jax.default_device(jax.devices("cpu")[0]), pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOFORMER_DATA", str(weather))
        return Reference(DEFAULT_STEPS)


@pytest.fixture(params=PAPER_THEN_DEFAULT)
def reference(request):
    return request.getfixturevalue(request.param)
