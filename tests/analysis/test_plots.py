import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import autoformer_jax as af
from autoformer_jax.analysis.plots import plot_forecasts, plot_sweep
from tests.samples import noise, write_benchmark

VALUES = 1000 + np.float64(noise(200, 3)) * [1, 10, 100]
NAMES = ["=SUM(A1)", "$x_1$", r"$\nonsense$"]


@pytest.fixture
def dataset(data_folder):
    write_benchmark(data_folder / "weather.csv", VALUES, NAMES)
    config = af.DataConfig(name="weather", context=10, horizon=4, season=2, targets=NAMES[::-1])
    return af.data.load_dataset(config)


def test_draws_history_truth_and_forecast_in_original_units(dataset, tmp_path, monkeypatch):
    figures, forecast = [], noise(1, 4, 3)
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    plot_forecasts(dataset, np.array([170]), forecast, tmp_path / "plot.png", title="")

    axes, column = figures[0].axes[0], VALUES[:, 2]
    lines = {line.get_label(): line.get_ydata() for line in axes.lines}
    assert axes.get_ylabel() == NAMES[2]
    np.testing.assert_allclose(lines["history"], column[160:170])
    np.testing.assert_allclose(lines["truth"], column[170:174])
    np.testing.assert_allclose(lines["forecast"], forecast[0, :, 0])


def test_names_stay_text(dataset, tmp_path):
    with mpl.rc_context({"svg.fonttype": "none"}):
        plot_forecasts(dataset, np.array([170]), noise(1, 4, 3), tmp_path / "a.svg", title="")
    drawing = (tmp_path / "a.svg").read_text()
    assert all(f">{name}</text>" in drawing for name in NAMES)


def test_a_sweeps_lists_stand_at_even_steps_and_its_ranges_on_a_line(tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    table = pd.DataFrame({"rank": [1, 2, None], "member": [1, 0, 2], "rate": [0.1, 0.001, 9.0]})
    table = table.assign(lags=pd.array([None, 4, 4], "Int64"), validation_mse=[1.0, 2.0, np.nan])
    lines = pd.DataFrame({"member": [0, 1], "step": 5, "validation_mse": [2.0, 1.0]})
    plot_sweep(table, {"rate": "log", "lags": None}, lines, tmp_path / "a.png", title="t")

    _, rate, lags = figures[0].axes
    points = {line.get_label(): line.get_xydata().tolist() for line in rate.lines}
    assert (rate.get_xscale(), points["winner"]) == ("log", [[0.1, 1.0]])
    assert points["other members"] == [[0.001, 2.0]]
    assert [label.get_text() for label in lags.get_xticklabels()] == ["4", "None"]
    assert figures[0].get_suptitle() == "t, of which 1 diverged"
