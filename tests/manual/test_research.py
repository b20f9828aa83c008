import json
import runpy

import jax
import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from tests import oracle
from tests.manual.examples import blocks, run_commands, run_python
from tests.samples import ROOT


@pytest.mark.slow
def test_the_papers_page_goes_from_a_mixer_to_latex(tmp_path):
    names = run_python("docs/papers.md")
    frame, lines = names["table"].frame, (tmp_path / "mixer.tex").read_text().splitlines()
    assert dict(zip(frame["model"], frame["seeds"], strict=True)) == {
        **dict.fromkeys(names["models"], 3),
        "seasonal_naive": 1,
    }
    assert r"linear\_mixer MASE" in lines[2]
    firsts = [" ".join(line.split(" & ")[:2]).strip() for line in lines[4:-2]]
    assert firsts == ["jump 12", "jump 24", "jump Mean", "Lowest", "Wins", "Weights"]
    assert "".join(lines[4:6]).count("textbf") == frame[["mse_best", "mase_best"]].sum().sum()
    assert frame["mse_p"].between(0, 1).all()
    assert (frame.query("model == 'seasonal_naive'")["mase_p"] < 0.05).all()


def test_the_model_page_forecasts_with_the_papers_number_of_lags():
    outputs = run_python("docs/model.md")["outputs"]
    assert outputs.forecast.shape == (8, 24, 7)
    assert np.isfinite(outputs.forecast).all()
    assert outputs.lags[0].shape == (8, int(3 * np.log(96)))


@pytest.mark.slow
def test_the_recipe_pages_command_beats_the_naive_forecasts(tmp_path):
    run_commands("docs/recipe.md")
    test = json.loads((tmp_path / "runs/recipe/results.json").read_text())["test"]
    for naive in ("repeat_last", "seasonal_naive"):
        assert test["mse"] < 0.5 * test["baselines"][naive]["mse"]


def test_the_benchmarks_pages_table_follows_its_protocol(capsys):
    run_commands("docs/benchmarks.md")
    values = af.data.load_dataset(af.DataConfig(name="jump")).table["value"].to_numpy()
    scaled = values / values[: len(values) * 7 // 10].std()
    origins = range(len(values) * 8 // 10, len(values) - 48 + 1)
    repeat_last = np.mean([(scaled[i : i + 48] - scaled[i - 1]) ** 2 for i in origins])
    lines = capsys.readouterr().out.replace("**", "").splitlines()
    header, row = (next(x for x in lines if x.startswith(s)) for s in ("| Data", "| jump"))
    cells = dict(zip(header.split(" | "), row.split(" | "), strict=True))
    assert cells["repeat_last MSE"] == f"{repeat_last:.3f}"
    assert float(cells["line MSE"]) < float(cells["seasonal_naive MSE"])


@pytest.mark.slow
def test_the_library_page_runs_as_one_program():
    names = run_python("docs/library.md")
    assert names["found"].lags.shape == (1, 4)
    assert 24 in names["found"].lags.ravel().tolist()
    trends = [oracle.moving_average(names["x"], window) for window in (5, 13, 25)]
    np.testing.assert_allclose(names["trends"], trends, atol=1e-5)

    block, hidden = names["block"], names["hidden"]
    mixed = hidden + jax.jit(lambda x: block.correlation(x, x).values)(hidden)
    seasonal = mixed - oracle.moving_average(mixed, 25)
    np.testing.assert_allclose(names["value"], np.mean(seasonal**2), rtol=1e-4)
    assert np.any(names["gradients"]["correlation"]["value"]["kernel"][...])

    assert names["out"].forecast.shape == (8, 24, 1)
    assert names["forecast"].shape == (1, 12, 1)
    assert len(names["sharded"].addressable_shards[0].data) == 2
    np.testing.assert_allclose(names["sharded"], names["out"].forecast, atol=1e-5)


def test_optuna_is_told_each_trials_own_error():
    names = runpy.run_path(f"{ROOT}/examples/optuna_search.py")
    tables = pd.concat(pd.read_csv(f"runs/search/{batch}/results.csv") for batch in (0, 1))
    told = sorted((trial.params["rate"], trial.value) for trial in names["study"].trials)
    found = tables[["train.learning_rate", "validation_mse"]].sort_values("train.learning_rate")
    np.testing.assert_allclose(told, found)


@pytest.mark.slow
def test_the_own_loop_example_trains_three_windows_at_once_and_under_pmap():
    names = runpy.run_path(f"{ROOT}/examples/own_loop.py")
    first, last = np.mean(names["history"][:3], axis=0), np.mean(names["history"][-3:], axis=0)
    assert len(set(last)) == 3
    assert (last < 0.8 * first).all()
    assert names["state"].step == len(names["loader"])
    assert names["scores"]["mse"] < 1


def test_the_blocks_examples_models_agree_with_plain_loops():
    names = runpy.run_path(f"{ROOT}/examples/blocks.py")
    mlp, rnn, history = names["mlp"], names["rnn"], np.asarray(names["history"])

    def linear(layer, x):
        return x @ np.asarray(layer.kernel[...]) + np.asarray(layer.bias[...])

    trend = oracle.moving_average(history, 13, "inside")
    ahead = linear(mlp.out, linear(mlp.hidden, (history - trend).swapaxes(1, 2)).clip(0))
    np.testing.assert_allclose(mlp(history), ahead.swapaxes(1, 2) + trend[:, -1:], atol=1e-5)

    states, found = np.zeros((2, 16, 8)), np.asarray(rnn(history))
    for t in range(36):
        keys = linear(rnn.key, states)
        recall = oracle.auto_correlation(states, keys, states, 1, lag_zero=False)[0][:, 0]
        state = np.tanh(linear(rnn.update, np.hstack([history[:, t], states[:, -1], recall])))
        if t > 15:  # While states are 0, scores tie and any lag may be kept.
            np.testing.assert_allclose(found[:, t], state, atol=1e-4)
        states = np.concatenate([states[:, 1:], found[:, t, None]], axis=1)


@pytest.mark.slow
def test_the_sweeps_page_trains_its_members_and_loads_the_best():
    names = run_python("docs/sweeps.md")
    table, model = names["table"], names["model"]
    assert table["member"].tolist() == pd.read_csv("runs/drawn/results.csv")["member"].tolist()
    assert len(table) == table["validation_mse"].nunique() == 3
    dataset = af.data.load_dataset(names["config"].data)
    scores = af.training.score(model, dataset, dataset.splits.validation)
    assert scores["mse"] == pytest.approx(table["validation_mse"].min(), rel=1e-5)


@pytest.mark.slow
def test_the_sweeps_pages_commands_run_as_written(capsys):
    run_commands("docs/sweeps.md")
    assert "| jump | 48 | " in capsys.readouterr().out


@pytest.mark.slow
def test_the_training_pages_config_file_trains_and_is_fine_tuned(tmp_path, capsys):
    (tmp_path / "my_config.py").write_text(blocks("docs/training.md", "python")[0])
    run_commands("docs/training.md")
    assert "The weights of step 96," in capsys.readouterr().out
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    model = af.runs.load_model("runs/b")
    assert (model.config.d_model, model.shapes.context, model.shapes.horizon) == (16, 96, 24)
    first, tuned = (json.loads((tmp_path / f"runs/{x}/results.json").read_text()) for x in "ab")
    assert tuned["validation"]["mse"] < first["validation"]["mse"]
