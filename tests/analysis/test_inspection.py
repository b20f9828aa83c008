import dataclasses

import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.analysis.blocks import BlockLags
from autoformer_jax.analysis.inspection import agreement
from autoformer_jax.cli.main import main
from tests.samples import TINY_RUN, changed, forward
from tests.tables import hourly

pytestmark = pytest.mark.usefixtures("no_run_plots")


def inspected(folder, *configs):
    folders = [folder / str(i) for i in range(len(configs))]
    for config, workdir in zip(configs, folders, strict=True):
        af.runs.train(config, workdir)
    return af.runs.inspect(*folders)


def test_the_command_saves_the_lags_that_the_model_gives(tmp_path, capsys):
    af.runs.train(TINY_RUN, tmp_path)
    assert main(["inspect", str(tmp_path)]) == 0
    assert "encoder 1" in capsys.readouterr().out
    assert (tmp_path / "lags.png").read_bytes().startswith(b"\x89PNG")
    dataset = af.data.load_dataset(TINY_RUN.data, marks="features")
    origins = np.array(dataset.splits.validation)
    out = forward(af.runs.load_model(tmp_path), dataset.windows(origins).inputs)
    saved = pd.read_csv(tmp_path / "lags.csv", parse_dates=["origin"]).query("block == 'cross 1'")
    assert saved["origin"].unique().tolist() == dataset.table.index[origins].tolist()
    assert saved["lag"].tolist() == out.lags[2].ravel().tolist()
    np.testing.assert_allclose(saved["weight"], out.weights[2].ravel(), atol=1e-5)


@pytest.mark.parametrize(
    ("patch", "lead", "expected"),
    [(1, None, [10, 15, 20, 25, 30, 5]), (1, 3, [2, 7, 12, 17, 22, 27]), (5, None, [5, 10, 15])],
)
def test_a_lag_spans_whole_periods_in_either_direction(patch, lead, expected):
    scores = np.zeros(35 if patch == 1 else 4)
    block = BlockLags(name="", lags=None, weights=None, scores=scores, patch=patch, lead=lead)
    periods = [10] if patch == 1 else [5]
    assert block.every_lag[block.on_periods(periods)].tolist() == sorted(expected)


def test_a_run_that_learns_nothing_is_flat(tmp_path):
    model = af.AutoformerConfig(network=False)
    config = changed(dataclasses.replace(TINY_RUN, model=model), train={"learning_rate": 1e-9})
    found = inspected(tmp_path, config)
    assert list(found.warnings) == ["flat"]
    assert "no lags" in str(found)


def test_a_run_with_no_context_to_see_the_period_in_copies_the_trend(tmp_path):
    table = hourly().assign(load=lambda t: t["load"] + 10 * np.arange(400))
    model = af.AutoformerConfig(network=False)
    train = af.TrainConfig(epochs=1, steps_per_epoch=96, learning_rate=0.02)
    forecaster = af.Forecaster(24, context=1, calendar=(), model=model, train=train, verbose=False)
    forecaster.fit(table, workdir=tmp_path)
    with pytest.raises(af.UserError, match="Give it as table="):
        af.runs.inspect(tmp_path)
    assert list(af.runs.inspect(tmp_path, table=table).warnings) == ["trend_only"]


def test_heavy_smoothing_leaves_the_lags_stuck(tmp_path):
    found = inspected(tmp_path, changed(TINY_RUN, model={"smoothing": 12}))
    assert "stuck_lags" in found.warnings


def test_one_lag_on_a_random_walk_changes_with_the_seed(tmp_path):
    config = changed(TINY_RUN, data={"name": "random_walk"}, model={"lags": 1, "lag_zero": False})
    found = inspected(tmp_path, config, changed(config, train={"seed": 1}))
    assert "unstable_lags" in found.warnings
    assert agreement([found._runs[0]] * 2, []) == pytest.approx(1)
    with pytest.raises(af.UserError, match="each seed once"):
        af.runs.inspect(*[tmp_path / "0"] * 2)


def test_runs_that_differ_in_more_than_the_seed_are_refused(tmp_path):
    with pytest.raises(af.UserError, match=r"more than train\.seed: train\.learning_rate"):
        inspected(tmp_path, TINY_RUN, changed(TINY_RUN, train={"learning_rate": 0.003}))
