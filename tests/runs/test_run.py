import dataclasses
import json
import shutil

import chex
import jax.numpy as jnp
import numpy as np
import pytest

import autoformer_jax as af
from tests.samples import (
    DEFAULT_RUN,
    LINEAR_RUN,
    TINY_RUN,
    changed,
    files,
    metrics,
    newest,
    noise,
    write_benchmark,
)

pytestmark = pytest.mark.usefixtures("no_run_plots")

LENGTH = {"epochs": 9, "patience": 9, "max_steps": 100, "checkpoint_every": 50}
HUNDRED_STEPS = changed(TINY_RUN, train=LENGTH)
# Its cosine schedule must go on where it was. A checkpoint at step 50 falls inside an epoch.
DEFAULT_STEPS = changed(DEFAULT_RUN, train=LENGTH | {"epochs": 3, "steps_per_epoch": 36})


def kept_steps(folder):
    return {int(path.name) for path in (folder / "checkpoints").iterdir()}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, af.runs.train(HUNDRED_STEPS, folder)


@pytest.fixture(scope="module")
def unbroken_default(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, af.runs.train(DEFAULT_STEPS, folder)


@pytest.fixture(params=["paper", "default"])
def preset(request, unbroken, unbroken_default):
    """A config, and its unbroken run."""
    both = {"paper": (HUNDRED_STEPS, unbroken), "default": (DEFAULT_STEPS, unbroken_default)}
    return both[request.param]


@pytest.fixture
def finished(unbroken, tmp_path):
    return shutil.copytree(unbroken[0], tmp_path / "finished")


def test_a_run_learns_and_fills_its_folder(unbroken):
    folder, results = unbroken
    names = {
        "config.json",
        "metrics.jsonl",
        "checkpoints",
        "errors.parquet",
        "forecast.png",
        "results.json",
    }
    assert {path.name for path in folder.iterdir()} - {".lock"} == names
    assert json.loads((folder / "results.json").read_text()) == results
    assert (results["steps"], results["stopped_by"]) == (100, "max_steps")
    assert results["resumed_from"] is None
    assert (results["validation"]["windows"], results["test"]["windows"]) == (53, 113)
    errors = [row["validation_mse"] for row in metrics(folder) if "validation_mse" in row]
    assert errors[-1] < 0.8 * errors[0]


def assert_same_run(folder, results, unbroken):
    assert results == unbroken[1] | {"resumed_from": 50}
    chex.assert_trees_all_equal(af.runs.load_model(folder), af.runs.load_model(unbroken[0]))
    assert newest(folder).checksum() == newest(unbroken[0]).checksum()  # Adam's moments too.
    losses = [[row["train_loss"] for row in metrics(path)] for path in (folder, unbroken[0])]
    assert losses[0] == losses[1]


def test_an_interrupted_run_ends_as_an_unbroken_one(preset, tmp_path):
    config, unbroken = preset

    def interrupt(row):
        if row["step"] == 50:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        af.runs.train(config, tmp_path, on_metrics=interrupt)
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 55, "train_loss": 1.0}\n{"step": 6')  # What a kill leaves.
    assert_same_run(tmp_path, af.runs.train(config, tmp_path), unbroken)


def test_raising_max_steps_continues_the_same_run(preset, tmp_path):
    config, unbroken = preset
    assert af.runs.train(changed(config, train={"max_steps": 50}), tmp_path)["steps"] == 50
    assert_same_run(tmp_path, af.runs.train(config, tmp_path), unbroken)


def test_a_finished_run_is_left_as_it_is(unbroken, finished):
    before = files(finished)
    assert af.runs.train(HUNDRED_STEPS, finished, on_metrics=pytest.fail) == unbroken[1]
    assert af.runs.evaluate(finished).items() <= unbroken[1].items()
    assert files(finished) == before


def test_lost_results_are_made_again_without_training(unbroken, finished):
    (finished / "results.json").write_text('{"test": {')
    results = af.runs.train(HUNDRED_STEPS, finished, on_metrics=pytest.fail)
    assert results["test"] == unbroken[1]["test"]


def test_other_settings_are_refused_and_nothing_is_lost(finished):
    before = files(finished)
    with pytest.raises(af.UserError, match=r"model\.d_model is 4 there and 8 here"):
        af.runs.train(changed(HUNDRED_STEPS, model={"d_model": 8}), finished)
    assert files(finished) == before


def test_a_damaged_checkpoint_is_trained_again_from_the_last_good_one(unbroken, finished, caplog):
    path = finished / "checkpoints" / "100" / "facts" / "metadata"
    path.write_text(path.read_text().replace('"step": 100', '"step": 101'))
    results = af.runs.train(HUNDRED_STEPS, finished)
    assert "100 is damaged: its checksum is wrong" in caplog.text
    assert "Falling back to the last good checkpoint, 96" in caplog.text
    assert results == unbroken[1] | {"resumed_from": 96}
    assert metrics(finished) == metrics(unbroken[0])


def test_a_run_with_no_good_checkpoint_is_refused_and_nothing_is_lost(finished):
    for path in files(finished / "checkpoints"):
        path.write_bytes(b"")
    before = files(finished)
    with pytest.raises(af.UserError, match=r"Every checkpoint .* is damaged \(100, 96"):
        af.runs.train(HUNDRED_STEPS, finished)
    assert files(finished) == before


def test_a_checkpoint_of_another_model_is_refused(finished):
    path = finished / "config.json"
    path.write_text(path.read_text().replace('"d_ff": 8', '"d_ff": 4'))
    with pytest.raises(af.UserError, match=r"another model: .*float32\[8, 4\] there"):
        af.runs.load_model(finished)


@pytest.mark.parametrize("name", ["config.json", "results.json"])
def test_another_programs_file_is_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(af.UserError, match=name):
        af.runs.train(TINY_RUN, tmp_path)
    assert files(tmp_path) == {tmp_path / name: b'{"mine": 1}'}


def with_rate(rate, *, after, **train):
    """The run, with the learning rate ``rate`` from step ``after + 1``."""

    def schedule(step):
        return jnp.where(step < after, 0.01, rate)

    return changed(LINEAR_RUN, train=LENGTH | {"schedule": schedule, **train})


def test_early_stopping_keeps_the_best_weights(tmp_path):
    uphill = with_rate(-0.03, after=24, patience=2)  # From the third epoch on.
    results = af.runs.train(uphill, tmp_path)
    assert (results["stopped_by"], results["steps"], results["best_step"]) == ("patience", 48, 24)
    assert kept_steps(tmp_path) == {24, 36, 48}
    errors = {row["step"]: row.get("validation_mse") for row in metrics(tmp_path)}
    assert results["validation"]["mse"] == errors[24] < errors[48]


def test_a_nan_loss_stops_the_run_and_keeps_the_good_checkpoints(tmp_path):
    message = r"nan at step 54.*last good checkpoint \(step 50\) and the best \(step 48\)"
    with pytest.raises(af.DivergenceError, match=message):
        af.runs.train(with_rate(np.nan, after=52), tmp_path)
    assert kept_steps(tmp_path) == {48, 50}
    assert not (tmp_path / "results.json").exists()
    errors = {row["step"]: row.get("validation_mse") for row in metrics(tmp_path)}
    assert af.runs.evaluate(tmp_path)["validation"]["mse"] == errors[48]


def test_data_times_1000_changes_only_the_errors_in_original_units(tmp_path, data_folder):
    data = af.DataConfig(name="weather", context=28, horizon=8, targets=("c2", "c0"))
    config = changed(TINY_RUN, data=dataclasses.asdict(data), model={"embedding": "fixed"})
    tests = []
    for scale in (1, 1000):
        write_benchmark(data_folder / "weather.csv", scale * np.float64(noise(600, 3)))
        tests.append(af.runs.train(config, tmp_path / str(scale))["test"])
    small, large = tests

    assert list(large["by_target"]) == ["c2", "c0"]
    assert af.runs.load_model(tmp_path / "1000").shapes.targets == (2, 0)
    for metric, factor in [("mae", 1000), ("mse", 1000**2)]:
        assert large[metric] == pytest.approx(small[metric], rel=1e-4)
        original = small["original_units"][metric]
        assert large["original_units"][metric] == pytest.approx(factor * original, rel=1e-4)
    with pytest.raises(af.UserError, match="rows of weather are not those"):
        af.runs.evaluate(tmp_path / "1")
