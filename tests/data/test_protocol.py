"""The standard protocol against the figures that other loaders give."""

import numpy as np
import pytest

import autoformer_jax as af
from tests.samples import noise, write_benchmark

# Rows; training, validation and test windows; marks; the MSE and MAE of repeat-last on the test.
STANDARD = {
    "ETTh1": (17420, (8449, 2785, 2785), 4, (1.2944, 0.7132)),
    "ETTh2": (17420, (8449, 2785, 2785), 4, (0.4317, 0.4216)),
    "ETTm2": (69680, (34369, 11425, 11425), 5, (0.2665, 0.3278)),
    "weather": (52696, (36696, 5175, 10444), 4, (0.2591, 0.2542)),
    "exchange_rate": (7588, (5120, 665, 1422), 4, (0.0811, 0.1964)),
    "national_illness": (966, (617, 74, 170), 4, (6.2133, 1.6222)),
}


def counts(dataset):
    return len(dataset.splits.train), len(dataset.splits.validation), len(dataset.splits.test)


@pytest.mark.parametrize("name", STANDARD)
def test_windows_of_a_file_of_the_published_length(name, data_folder):
    rows, windows, marks, _ = STANDARD[name]
    write_benchmark(data_folder / f"{name}.csv", noise(rows, 1))
    dataset = af.data.load_dataset(af.DataConfig(name=name), marks="features")
    assert counts(dataset) == windows
    assert dataset.shapes.marks == marks


@pytest.mark.parametrize("name", STANDARD)
def test_windows_and_repeat_last_on_the_published_file(name, published, caplog):
    published(name)
    _, windows, _, errors = STANDARD[name]
    dataset = af.data.load_dataset(af.DataConfig(name=name))
    assert counts(dataset) == windows
    assert not caplog.records
    origins = np.array(dataset.splits.test)
    error = (dataset.naive(origins, 1) - dataset.truth(origins)) / dataset.scales(origins)[1]
    found = np.mean(error**2), np.mean(np.abs(error))
    np.testing.assert_allclose(found, errors, rtol=0, atol=5e-5)
