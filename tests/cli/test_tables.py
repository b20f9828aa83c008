"""The commands on a user's own table."""

import io
import json

import jax
import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.cli.main import main
from tests.samples import FIXTURES, compilations, forward, random_inputs
from tests.tables import hourly, saved

TINY = [
    *("--data.horizon=8", "--data.context=28", "--model.d_model=4", "--model.d_ff=8"),
    *("--model.encoder_layers=1", "--train.epochs=1", "--train.steps_per_epoch=16"),
]
TABLE = hourly().rename(columns={"load": "=SUM(A1)"}).assign(meter="$x_1$")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    path = saved(TABLE.to_csv(sep=";", decimal=",", index=False), folder)
    flags = [f"--data.path={path}", "--data.series_id=meter", "--data.missing=-200", *TINY]
    assert main(["train", *flags, f"--workdir={folder / 'run'}"]) == 0
    return str(folder / "run"), str(path), flags


def test_forecast_writes_predicts_columns_with_names_kept_as_text(run, capsys):
    assert main(["forecast", *run[:2], "--levels", "80"]) == 0
    rows = pd.read_csv(io.StringIO(capsys.readouterr().out), parse_dates=["time"])
    expected = af.Forecaster.load(run[0]).predict(TABLE, levels=80).assign(target="'=SUM(A1)")
    pd.testing.assert_frame_equal(rows, expected, check_dtype=False)


def test_backtest_and_evaluate_score_the_windows_that_the_run_did(run, capsys, tmp_path):
    assert main(["backtest", *run[:2], f"--output={tmp_path / 'a.csv'}"]) == 0
    assert "=SUM(A1): the model" in capsys.readouterr().out
    mae = af.runs.evaluate(run[0])["test"]["original_units"]["mae"]
    assert pd.read_csv(tmp_path / "a.csv")["mae"][0] == pytest.approx(mae)


def test_the_same_command_trains_nothing_and_other_rows_are_refused(run, capsys, tmp_path):
    workdir, _, flags = run
    assert main(["train", *flags, f"--workdir={workdir}"]) == 0
    assert "Nothing to train" in capsys.readouterr().err
    other = saved(TABLE[1:].to_csv(index=False), tmp_path)
    assert main(["train", f"--data.path={other}", *flags[1:], f"--workdir={workdir}"]) == 2
    assert "are not those that" in capsys.readouterr().err


def test_the_refit_compiles_no_second_step(run, tmp_path):
    with compilations() as compiled:
        assert main(["train", *run[2], "--model.d_ff=12", f"--workdir={tmp_path}"]) == 0
    assert sum("dispatch" in name for name in compiled) == 1


def test_the_table_is_never_written_over(run, capsys):
    assert main(["forecast", *run[:2], f"--output={run[1]}"]) == 2
    assert "which is read" in capsys.readouterr().err


def test_a_named_data_sets_run_has_no_forecaster(run, capsys):
    assert main(["forecast", str(FIXTURES / "work_folders" / "v1"), run[1]]) == 2
    assert "holds no forecaster" in capsys.readouterr().err


def test_the_export_agrees_at_any_batch_size(run, tmp_path):
    path, model = tmp_path / "model.jax", af.Forecaster.load(run[0]).model
    assert [main(["export", run[0], str(path)]) for _ in range(2)] == [0, 2]
    exported = jax.export.deserialize(bytearray(path.read_bytes()))
    inputs = random_inputs(model.shapes, 5)
    expected = forward(model, inputs)
    for batch in (1, 5):
        found = exported.call(*(array[:batch] for array in vars(inputs).values()))
        for name in ("forecast", "trend", "seasonal"):
            np.testing.assert_allclose(found[name], getattr(expected, name)[:batch], atol=1e-5)


@pytest.mark.slow
def test_a_sweeps_winner_forecasts(run, tmp_path, capsys):
    over = ["--sweep.over", "train.learning_rate=0.01,0.001"]
    assert main(["sweep", *run[2], *over, f"--workdir={tmp_path}"]) == 0
    results = json.loads((tmp_path / "best" / "results.json").read_text())
    scores = af.Forecaster.load(tmp_path).backtest(TABLE).scores
    assert scores["mae"][0] == pytest.approx(results["test"]["original_units"]["mae"])
