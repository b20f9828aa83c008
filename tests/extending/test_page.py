"""docs/extending.md, run as it is written."""

import json
import re
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.cli.main import main
from tests.manual.examples import blocks
from tests.samples import metrics

PYTHON = blocks("docs/extending.md", "python")


@pytest.mark.slow
def test_the_config_file_trains_is_swept_reopens_and_is_refused_without_it(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(PYTHON[0])
    for command in blocks("docs/extending.md", "sh")[0].splitlines():
        assert main(command.split()[1:]) == 0, capsys.readouterr().err
    assert "Compiling one step for 3 members" in capsys.readouterr().err

    table = pd.read_csv("runs/gains/results.csv").set_index("model.gain")
    alone = json.loads((tmp_path / "runs/mine/results.json").read_text())
    assert table["validation_mse"][0.5] == pytest.approx(alone["validation"]["mse"], rel=1e-4)
    dataset = af.data.load_dataset(af.DataConfig(rows=600, context=28, horizon=8))
    batch = dataset.windows(dataset.splits.validation)
    assert table["validation_mse"][0] == pytest.approx(float(np.mean(batch.target**2)), rel=1e-5)
    assert alone["validation"]["mse"] < 0.5 * table["validation_mse"][0]

    exported = jax.export.deserialize(bytearray((tmp_path / "mine.jax").read_bytes()))
    error = exported.call(*vars(batch.inputs).values())["forecast"] - batch.target
    assert np.mean(error**2) == pytest.approx(alone["validation"]["mse"], rel=1e-4)

    # A new process has never seen the class.
    program = (
        "from autoformer_jax.cli.main import main\n"
        "print([main(['evaluate', 'runs/mine', *more]) for more in ([], ['--config=mine.py'])])"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert re.match(
        r"error: The model 'mine' \(MineConfig\) is not built in.*--config", done.stderr
    )
    assert re.search(rf"test +mine +{alone['test']['mse']:.4f}.*\[2, 0\]", done.stdout, re.DOTALL)


@pytest.mark.slow
def test_the_mixer_trains_with_the_loss_the_optimiser_and_the_callback(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    exec("\n".join([PYTHON[0], *PYTHON[2:]]), names)
    results, lines = names["results"], metrics(tmp_path / "runs" / "time_mixer")
    assert results["stopped_by"] == "callback"
    assert [line["train_loss"] < 0.06 for line in lines] == [False] * (len(lines) - 1) + [True]
    assert results["test"]["mse"] < 0.5 * results["test"]["baselines"]["repeat_last"]["mse"]

    model = af.runs.load_model("runs/time_mixer")
    mixer = af.training.params_of(model)["decoder"][0]["cross_correlation"]
    assert mixer["map"]["kernel"].shape == (14, 11)  # The encoder's tokens, and the decoder's.
    assert "no auto-correlation" in str(af.runs.inspect("runs/time_mixer"))


@pytest.mark.slow
def test_the_model_joins_the_blend_and_backs_a_pretrained_forecaster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(PYTHON[0])
    exec("\n".join(PYTHON[:2]), names := {"__name__": __name__})
    fitted, anywhere, table = names["fitted"], names["anywhere"], names["table"]
    assert list(fitted.model.chosen) == ["pretrained", "mine"]
    assert fitted.results["candidates"]["mine"]["steps"] > 0
    wave = 100 + 10 * np.sin(np.arange(600, 608) * np.pi / 12)
    for name, forecaster, within in (("blend", fitted, 0.5), ("own", anywhere, 6)):
        forecast = forecaster.predict(table)
        assert np.mean(abs(forecast["forecast"] - wave)) < within
        forecaster.save(name)
        pd.testing.assert_frame_equal(af.Forecaster.load(name).predict(table), forecast)

    # A new process has never seen the class.
    table.to_csv("table.csv", index=False)
    program = (
        "from autoformer_jax.cli.main import main\n"
        "print([main(['forecast', folder, 'table.csv', *more])"
        " for more in ([], ['--config=mine.py']) for folder in ('blend', 'own')])"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.endswith("[2, 2, 0, 0]\n")
    assert done.stderr.count("(MineConfig) is not built in") == 2
