import numpy as np
import pytest

import autoformer_jax as af
from autoformer_jax.ops.ridge import line_forecast
from tests.tables import hourly, load


def test_it_is_ridge_regression_on_the_windows_with_whole_horizons():
    table = hourly().assign(other=hourly(seed=1)["load"])
    table.loc[100, "load"] = np.nan
    dataset = load(table)
    values = np.float64(dataset.series.values)
    windows = np.array(
        [
            values[t - 28 : t + 8, c] - values[t - 28 : t, c].mean()
            for t in dataset.splits.train
            for c in (0, 1)
            if c or not t <= 100 < t + 8
        ]
    )
    stacked = np.vstack([windows, np.eye(28, 36)])
    expected = np.linalg.lstsq(stacked[:, :28], stacked[:, 28:])[0]
    np.testing.assert_allclose(dataset.line, expected, atol=1e-8)


def test_a_forecaster_on_the_line_scores_what_the_report_gives_for_it():
    table, line = hourly(), af.models.LineConfig()
    forecaster = af.Forecaster(8, context=28, model=line, verbose=False).fit(table)
    test = forecaster.results["test"]
    assert test["mse"] == pytest.approx(test["baselines"]["line"]["mse"], rel=1e-4)
    with pytest.raises(af.UserError, match="only the context that it was trained on"):
        forecaster.predict(table, context=20)


@pytest.mark.parametrize(
    ("name", "mse"),
    [
        ("ETTh1", 0.383),
        ("ETTh2", 0.289),
        ("ETTm2", 0.182),
        ("weather", 0.196),
        ("exchange_rate", 0.082),
        ("national_illness", 2.579),
    ],
)
def test_on_the_published_files(name, mse, published):
    published(name)
    dataset = af.data.load_dataset(af.DataConfig(name=name))
    origins = np.array(dataset.splits.test)
    forecast = line_forecast(dataset.line, dataset.host_windows(origins).inputs.history)
    error = forecast - dataset.scale(dataset.truth(origins), origins)
    assert np.mean(error**2) == pytest.approx(mse, abs=6e-4)
