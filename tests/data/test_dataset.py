import numpy as np
import pytest

import autoformer_jax as af
from tests.samples import noise, write_benchmark


def load(folder, values, **settings):
    write_benchmark(folder / "weather.csv", values, ["Load", "Wind", "a,b"])
    config = af.DataConfig(name="weather", context=6, horizon=4, season=2, **settings)
    return af.data.load_dataset(config)


def test_windows_are_rows_scaled_by_the_training_rows_alone(data_folder):
    values = np.float64(noise(100, 3)) + np.arange(100)[:, None]
    dataset = load(data_folder, values)
    scaled = (values - values[:70].mean(axis=0)) / values[:70].std(axis=0)
    hours = np.sin(2 * np.pi * np.arange(100) / 24)

    batch = dataset.windows([80, 6])
    np.testing.assert_allclose(batch.inputs.history, [scaled[74:80], scaled[:6]], atol=1e-6)
    np.testing.assert_allclose(batch.target, [scaled[80:84], scaled[6:10]], atol=1e-6)
    np.testing.assert_allclose(batch.inputs.history_marks[0, :, 0], hours[74:80], atol=1e-6)
    np.testing.assert_allclose(batch.inputs.future_marks[0, :, 0], hours[80:84], atol=1e-6)
    with pytest.raises(af.UserError, match=r"origin 97. Keep to 6\.\.96"):
        dataset.windows([97])


@pytest.mark.parametrize(
    ("targets", "names", "columns"),
    [
        ("Wind", ["Wind"], [1]),
        (("wind", "LOAD"), ["Wind", "Load"], [1, 0]),
        (("Wind, Load",), ["Wind", "Load"], [1, 0]),
        (("a,b",), ["a,b"], [2]),
    ],
)
def test_targets_are_found_by_name(data_folder, targets, names, columns):
    values = np.float64(noise(100, 3)) * [1, 10, 100]
    dataset = load(data_folder, values, targets=targets)
    batch = dataset.windows([50])
    assert dataset.target_names == names
    assert batch.inputs.history.shape == (1, 6, 3)
    truth = dataset.unscale(batch.target, [50])[0]
    np.testing.assert_allclose(truth, values[50:54, columns], rtol=1e-4)


@pytest.mark.parametrize(
    ("targets", "message"), [("Laod", "Did you mean 'Load'"), (("Load", "load"), "twice")]
)
def test_wrong_targets_are_refused(data_folder, targets, message):
    with pytest.raises(af.UserError, match=message):
        load(data_folder, noise(100, 3), targets=targets)


def test_constant_channels_and_large_offsets_scale_well(data_folder):
    wave = np.resize([-1.0, 1.0], 100)
    values = np.stack([np.zeros(100), np.full(100, 0.1), 1e9 + wave], axis=1)
    scaled = load(data_folder, values).series.values
    np.testing.assert_allclose(scaled, wave[:, None] * [0, 0, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "ETTh3"}, "Did you mean 'ETTh"),
        ({"horizon": 0}, "data.horizon is 0"),
        ({"rows": 10**9}, "The limit is 1,000,000"),
        ({"name": "ETTh1", "seed": 1}, "train.seed"),
        ({"season": 5000}, "shorter data.season"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(af.UserError, match=message):
        af.data.load_dataset(af.DataConfig(**settings))
