"""The unfinished runs and sweeps of release 0.1.0 score as they did, and end where they would."""

import json
import shutil
from pathlib import Path

import filelock
import pandas as pd
import pytest

import autoformer_jax as af
from tests.release.stored import (
    RELEASE,
    assert_forecasts,
    assert_has_table,
    assert_holds,
    read,
    run,
)

pytestmark = pytest.mark.usefixtures("beside_the_table")

TABLE = {"series_id": "meter", "future": ("temperature",), "context": 28, "horizon": 8}


def copied(then, to=None):
    return Path(shutil.copytree(RELEASE / then["folder"], to or then["folder"]))


def command_of(then, workdir):
    return f"{then['command']} --no_refit --workdir={workdir}"


def resumed(then, workdir):
    """The stored folder, after the command that began it has carried it to its end."""
    folder = copied(then, workdir)
    metrics = folder / "metrics.jsonl"
    first, *rest = metrics.read_text().splitlines(keepends=True)
    # Training afresh would write the same lines again, so one gets a loss that no run gives.
    marked = json.loads(first) | {"train_loss": 1234.5}
    metrics.write_text("".join([json.dumps(marked), "\n", *rest]))

    assert run(command_of(then, workdir)) == 0
    rows = [json.loads(line) for line in metrics.read_text().splitlines()]
    assert len(rows) == len(then["metrics"])
    assert_holds(rows, [marked, *then["metrics"][1:]])
    return folder


@pytest.mark.parametrize("preset", ["recipe", "paper"])
def test_a_stored_run_scores_what_it_scored(preset):
    then = read(RELEASE / f"{preset}_run.json")
    folder = copied(then, "moved")
    assert_holds(af.runs.evaluate(folder), then["scores_when_cut"])

    model = af.runs.load_model(folder)
    harmonics = 1 if preset == "paper" else 12
    data = af.DataConfig(path="meters.csv", common_split=False, harmonics=harmonics, **TABLE)
    dataset = af.data.load_dataset(data, marks=model.config.marks)
    scores = af.training.score(model, dataset, dataset.splits.test, batch_size=32)
    assert_holds(scores, then["scores_when_cut"]["test"])


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["recipe", "paper"])
def test_the_command_that_began_a_run_ends_it(preset):
    then = read(RELEASE / f"{preset}_run.json")
    folder = resumed(then, "moved")
    expected = then["results"] | {"resumed_from": then["scores_when_cut"]["steps"]}
    assert_holds(read(folder / "results.json"), expected)
    assert_forecasts(af.Forecaster.load(folder), f"{preset}_forecast.csv", levels=())


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["recipe", "paper"])
def test_the_command_that_began_a_sweep_ends_it(preset):
    then = read(RELEASE / f"{preset}_sweep.json")
    folder = resumed(then, "moved")
    assert_has_table(pd.read_csv(folder / "results.csv"), RELEASE / f"{preset}_sweep.csv")
    assert_holds(read(folder / "best" / "results.json"), then["results"])
    assert_forecasts(af.Forecaster.load(folder), f"{preset}_sweep_forecast.csv", levels=())


@pytest.mark.parametrize("name", ["recipe_run", "paper_run", "recipe_sweep", "paper_sweep"])
def test_a_folder_takes_the_command_that_began_it_and_no_other(name, capsys):
    """The lock is tried once the settings and the rows agree, and spares a second training."""
    then = read(RELEASE / f"{name}.json")
    folder = copied(then)
    with filelock.FileLock(folder / ".lock"):
        assert run(command_of(then, folder)) == 2
        assert f"Another run is writing to {folder}" in capsys.readouterr().err
        assert run(f"{command_of(then, folder)} --train.seed=1") == 2
        assert "train.seed is 0 there and 1 here" in capsys.readouterr().err
