"""What commit ce9c29b stored opens. A named model keeps its numbers, and others score no worse."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.training.snapshot import by_name
from tests.release.stored import assert_holds, read, run
from tests.samples import FIXTURES

STORED = FIXTURES / "ce9c29b"
RUNS = read(STORED / "runs.json")
ORIGIN, START = "2024-01-31 12:00", "2024-01-28"


def assert_forecasts(forecaster, name, table, **options):
    now = forecaster.predict(STORED / table, levels=80, mean=True, **options)
    then = pd.read_csv(STORED / f"{name}_forecast.csv", parse_dates=[now.columns[-6]])
    pd.testing.assert_frame_equal(now, then, check_dtype=False, rtol=1e-4)


@pytest.mark.parametrize("name", ["weeks", "closes"])
def test_a_named_model_keeps_its_holidays_and_its_numbers(name, tmp_path):
    af.Forecaster.load(STORED / "forecasters" / name).save(tmp_path / "again")
    for folder in (STORED / "forecasters" / name, tmp_path / "again"):
        forecaster = af.Forecaster.load(folder)
        assert_forecasts(forecaster, name, f"{name}.csv")
        scores = forecaster.backtest(STORED / f"{name}.csv").scores
        then = pd.read_csv(STORED / f"{name}_backtest.csv")
        pd.testing.assert_frame_equal(scores, then, check_dtype=False, rtol=1e-4)


@pytest.mark.parametrize("name", ["pretrained", "tuned", "blend"])
@pytest.mark.slow
def test_one_with_pretrained_weights_keeps_them_all_and_scores_no_worse(name):
    forecaster = af.Forecaster.load(STORED / "forecasters" / name)
    model, (file,) = forecaster.model, (STORED / "forecasters" / name).glob("*.npz")
    own = by_name(
        {"params": af.training.params_of(model), "buffers": af.training.buffers_of(model)}
    )
    with np.load(file) as stored:
        for key in (key for key in stored if key.startswith(("params", "buffers.shares"))):
            moved = key.replace("params.", "params.candidates.") if name == "blend" else key
            grown = np.asarray(own[moved])
            np.testing.assert_array_equal(grown[tuple(map(slice, stored[key].shape))], stored[key])
            assert np.count_nonzero(grown) == np.count_nonzero(stored[key])
    now = forecaster.backtest(STORED / "shops.csv", start=START).scores
    then = pd.read_csv(STORED / f"{name}_backtest.csv")
    for score in ("mae", "quantile_loss"):
        assert now[score][0] <= 1.001 * then[score][0]
    assert_forecasts(forecaster, name, "shops.csv", origin=ORIGIN)


@pytest.fixture
def copied(tmp_path, monkeypatch):
    ignored = shutil.ignore_patterns("forecasters")
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy", ignore=ignored))


@pytest.mark.usefixtures("copied")
def test_a_sweeps_winner_scores_and_forecasts_as_it_did():
    then = RUNS["sweep"]
    now = af.runs.evaluate(f"{then['folder']}/best")
    assert_holds(now, {split: then["results"][split] for split in ("validation", "test")})
    assert_forecasts(af.Forecaster.load(then["folder"]), "sweep", "shops.csv", origin=ORIGIN)


@pytest.mark.slow
@pytest.mark.usefixtures("copied", "no_run_plots")
@pytest.mark.parametrize("name", RUNS)
def test_the_command_that_began_a_folder_ends_it(name):
    then, folders = RUNS[name], sorted(Path("runs").iterdir())
    command = then["command"].replace("--config=blend.py", "")  # The folder has its candidates.
    assert run(f"{command} --workdir={then['folder']}") == 0
    assert sorted(Path("runs").iterdir()) == folders
    folder = Path(then["folder"], "best" if name == "sweep" else "")
    now = json.loads((folder / "results.json").read_text())
    expected = copy.deepcopy(then["results"]) | {"resumed_from": None if name == "sweep" else 16}
    if name == "blend":  # Its pretrained candidate has today's weights, which the losses are by.
        assert all(now["test"][x] <= expected["test"][x] for x in ("mse", "mae", "pinball"))
        for scores in (expected["test"], expected["validation"]):
            for key in scores.keys() - {"windows", "baselines"}:
                del scores[key]
        for each in (expected, *expected["candidates"].values()):
            del each["loss"]
    assert_holds(now, expected)
