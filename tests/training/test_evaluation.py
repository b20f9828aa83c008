import dataclasses
from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from tests.samples import forward, noise, tiny_model, write_benchmark

VALUES = np.float64(noise(1000, 3)).cumsum(axis=0) * [1, 10, 100]
# The season is longer than the context.
CONFIG = af.DataConfig(
    name="weather",
    context=10,
    horizon=14,
    season=12,
    targets=("c2", "c0"),
    validation_fraction=0.03,
    test_fraction=0.171,
)


def load(folder, values=VALUES):
    write_benchmark(folder / "weather.csv", values)
    dataset = af.data.load_dataset(CONFIG, marks="features")
    return tiny_model(dataset.shapes), dataset


def assert_figures(figures, error, deviation):
    for scores, e in [(figures, error / deviation), (figures["original_units"], error)]:
        assert scores["mse"] == pytest.approx(np.mean(e**2), rel=1e-5)
        assert scores["mae"] == pytest.approx(np.mean(np.abs(e)), rel=1e-5)


@pytest.mark.parametrize(
    ("split", "first", "windows", "batch_size"),
    [("test", 829, 158, 32), ("test", 829, 158, 7), ("validation", 799, 17, 32)],
)
def test_every_window_is_scored_at_any_batch_size(data_folder, split, first, windows, batch_size):
    model, dataset = load(data_folder)
    scores = af.training.score(
        model, dataset, getattr(dataset.splits, split), batch_size=batch_size
    )

    values, origins = VALUES[:, [2, 0]], range(first, first + windows)
    mean, deviation = values[:799].mean(axis=0), values[:799].std(axis=0)
    truth = np.array([values[t : t + 14] for t in origins])
    forecast = np.float64(forward(model, dataset.windows(origins).inputs).forecast)
    error = forecast * deviation + mean - truth
    last = np.array([values[t - 1 : t] for t in origins])
    seasonal = np.array([np.tile(values[t - 12 : t], (2, 1))[:14] for t in origins])

    assert scores["windows"] == windows
    assert_figures(scores, error, deviation)
    unit = abs(values[12:799] - values[:787]).mean(axis=0)
    assert scores["mase"] == pytest.approx(np.mean(abs(error) / unit), rel=1e-5)
    assert scores["quantile_loss"] == scores["mae"]
    assert list(scores["by_target"]) == ["c2", "c0"]
    assert_figures(scores["by_target"]["c0"], error[..., 1], deviation[1])
    assert_figures(scores["baselines"]["repeat_last"], last - truth, deviation)
    assert_figures(scores["baselines"]["seasonal_naive"], seasonal - truth, deviation)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NormalConfig(af.models.ModelConfig):
    name: str = "standard_normal"
    takes_steps = False

    def build(self, shapes, *, rngs):
        return Normal(self, shapes)


class Normal(af.models.Model):
    def __init__(self, config, shapes):
        self.config, self.shapes = config, shapes

    def forward(self, inputs, options):
        zeros = 0 * self.shapes.select_targets(inputs.history[:, :1]).repeat(14, axis=1)
        quantiles = {level: zeros + NormalDist().inv_cdf(level) for level in (0.25, 0.95)}
        return af.Outputs(forecast=zeros, quantiles=quantiles)


def test_a_run_keeps_each_windows_quantile_loss(data_folder, tmp_path, no_run_plots):
    dataset = load(data_folder)[1]
    test = af.runs.train(af.Config(data=CONFIG, model=NormalConfig()), tmp_path / "run")["test"]
    values = VALUES[:, [2, 0]]
    scaled = (values - values[:799].mean(axis=0)) / values[:799].std(axis=0)
    truth, losses = np.array([scaled[t : t + 14] for t in range(829, 987)]), 0
    for level in np.arange(1, 10) / 10:
        error = truth - NormalDist().inv_cdf(level)
        losses += 2 * np.maximum(level * error, (level - 1) * error) / 9
    original = np.mean(losses * values[:799].std(axis=0))
    assert test["original_units"]["quantile_loss"] == pytest.approx(original, rel=1e-5)
    kept = pd.read_parquet(tmp_path / "run" / "errors.parquet").query("method == 'model'")
    np.testing.assert_allclose(kept["quantile_loss"], losses.mean(axis=(1, 2)), rtol=1e-5)
    np.testing.assert_allclose(kept["mse"], np.mean(truth**2, axis=(1, 2)), rtol=1e-5)
    assert kept["start"].tolist() == dataset.table.index[829:987].tolist()
    assert kept["end"].iloc[-1] == dataset.table.index[-1]


def test_refuses_origins_and_models_that_do_not_fit(data_folder):
    model, dataset = load(data_folder)
    with pytest.raises(af.UserError, match=r"Keep to 10\.\.986"):
        af.training.score(model, dataset, [9])
    other = tiny_model(dataclasses.replace(dataset.shapes, targets=(0, 2)))
    with pytest.raises(af.UserError, match="The model is built for"):
        af.training.score(other, dataset, dataset.splits.test)
