"""Repeats, kept members, halving, points, and data sets and horizons as axes."""

import dataclasses
import json
import signal

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import autoformer_jax as af
from autoformer_jax.cli.main import main
from autoformer_jax.sweeps.group import rungs
from autoformer_jax.training.progress import StepSchedule
from tests.samples import DEFAULT_RUN, LINEAR_RUN, changed, metrics
from tests.tables import hourly

pytestmark = pytest.mark.usefixtures("no_run_plots")

BRIEF = changed(LINEAR_RUN, train={"epochs": 1, "steps_per_epoch": 8})
RATES = {"train.learning_rate": [1e-5, 0.02, 0.002]}


def swept(base=BRIEF, **sweep):
    return dataclasses.replace(base, sweep=af.SweepConfig(**sweep))


@pytest.fixture(scope="module")
def repeated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repeats")
    hourly().to_csv(folder / "load.csv", index=False)
    data = af.DataConfig(path=folder / "load.csv", context=28, horizon=8, calendar=())
    config = swept(dataclasses.replace(BRIEF, data=data), over=RATES, repeats=2, keep="all")
    return config, folder / "sweep", af.sweeps.run(config, folder / "sweep")


def test_settings_are_ranked_on_the_mean_of_their_own_runs(repeated, tmp_path):
    config, folder, table = repeated
    summary = pd.read_csv(folder / "summary.csv")
    assert summary["train.learning_rate"].tolist() == [0.02, 0.002, 1e-5]
    alone = [
        af.runs.train(changed(config, train={"learning_rate": 0.02, "seed": seed}), tmp_path / name)
        for seed, name in enumerate("ab")
    ]
    errors = [results["validation"]["mse"] for results in alone]
    found = summary.loc[0, ["seeds", "validation_mse_mean", "validation_mse_std"]].tolist()
    assert found == pytest.approx([2, np.mean(errors), np.std(errors, ddof=1)], rel=1e-3)
    assert (table["rank"].tolist(), table["member"][0]) == ([1, 1, 2, 2, 3, 3], 2)
    row, errors = af.runs.compare(folder).frame.iloc[0], [x["test"]["mae"] for x in alone]
    assert [row["seeds"], row["mae_mean"]] == pytest.approx([2, np.mean(errors)], rel=1e-4)


def test_any_member_or_their_average_loads_and_is_saved(repeated, tmp_path):
    config, folder, _ = repeated
    dataset = af.data.load_dataset(config.data)
    inputs = dataset.windows(dataset.splits.test[:2]).inputs
    models = [af.runs.load_model(folder, member=member) for member in (0, 5, [0, 5])]
    first, second, both = (jax.jit(lambda x, own=own: own(x).forecast)(inputs) for own in models)
    np.testing.assert_allclose(both, (first + second) / 2, atol=1e-6)
    assert not np.allclose(first, second, atol=0.01)

    af.Forecaster.load(folder, member=range(2, 4)).save(tmp_path)
    first, second, both = (
        af.Forecaster.load(path, member=member).predict(hourly(), levels=80)[["forecast", "hi_80"]]
        for path, member in [(folder, 2), (folder, 3), (tmp_path, None)]
    )
    np.testing.assert_allclose(both, (first + second) / 2, rtol=1e-5)
    with pytest.raises(af.UserError, match="has no folder for member 6"):
        af.runs.load_model(folder, member=6)


def test_a_setting_with_a_seed_that_diverged_has_no_rank_and_only_the_best_is_kept(tmp_path):
    config = swept(over={"train.learning_rate": [1e30, 0.002, 0.02]}, repeats=2)
    table = af.sweeps.run(config, tmp_path)
    assert table["rank"].fillna(0).tolist() == [1, 1, 2, 2, 0, 0]
    assert sorted(path.name for path in (tmp_path / "members").iterdir()) == ["4", "5"]


@pytest.mark.slow
def test_halving_stops_the_worst_and_a_stopped_sweep_ends_with_the_same_table(tmp_path):
    base = changed(BRIEF, train={"epochs": 9, "steps_per_epoch": 2})
    over = {"train.learning_rate": np.geomspace(1e-4, 0.03, 9)}
    whole = af.sweeps.run(swept(base, over=over), tmp_path / "whole")
    halved = af.sweeps.run(config := swept(base, over=over, prune=3), tmp_path / "halved")
    assert halved["steps"].tolist() == [18, 6, 6, *[2] * 6]
    assert halved["stopped_by"].tolist() == ["epochs", *["pruned"] * 8]
    assert len(metrics(tmp_path / "halved")) == 9 + 3 * 2 + 6
    assert halved["validation_mse"][0] == pytest.approx(whole["validation_mse"][0], rel=1e-5)

    for step in (2, 4, 8):

        def stop(line, step=step):
            if line["step"] == step:
                signal.raise_signal(signal.SIGTERM)

        with pytest.raises(af.Stopped):
            af.sweeps.run(config, tmp_path / "broken", on_metrics=stop)
    pd.testing.assert_frame_equal(af.sweeps.run(config, tmp_path / "broken"), halved)


@given(prune=st.integers(2, 5), settings=st.integers(5, 500), epochs=st.integers(4, 100))
def test_rungs_come_later_and_keep_fewer(prune, settings, epochs):
    schedule = StepSchedule(af.TrainConfig(epochs=epochs, steps_per_epoch=1), 100)
    *early, last = found = rungs(prune, settings, [schedule])
    assert (np.diff([0, *(rung.step(schedule) for rung in found)]) > 0).all()
    assert (np.diff([settings, *(rung.kept for rung in early), 0]) < 0).all()
    assert last.step(schedule) == epochs


def test_points_keep_their_numbers_and_take_the_rest_from_the_config(tmp_path):
    points = [{"train.learning_rate": 1e-5}, {"model.window": 3}, {"train.learning_rate": 1e-5}]
    table = af.sweeps.run(swept(points=points), tmp_path).sort_values("setting")
    values = table[["train.learning_rate", "model.window"]].to_numpy().tolist()
    assert values == [[1e-5, 5], [0.01, 3], [1e-5, 5]]
    assert table["rank"].tolist() == [2, 1, 3]


@pytest.mark.slow
def test_one_command_gives_a_table_of_data_sets_horizons_and_models(tmp_path, capsys):
    over = ["data.name=sines,jump", "data.horizon=4,8", "model.name=dlinear,line"]
    flags = ["--data.rows=600", "--data.context=28", "--train.max_steps=4", "--sweep.repeats=3"]
    assert main(["sweep", f"--workdir={tmp_path}", *flags, "--sweep.over", *over]) == 0
    text = (tmp_path / "table.md").read_text("utf-8")
    assert capsys.readouterr().out.startswith(text)
    firsts = [line.split(" | ")[0][2:] for line in text.splitlines()[2:]]
    assert firsts == [*["sines"] * 3, *["jump"] * 3, "Lowest", "Wins", "Weights"]
    assert text.count("±") == 12
    errors = [
        json.loads(path.read_text())["test"]["mse"]
        for path in tmp_path.glob("jump-8-dlinear/members/*/results.json")
    ]
    row = pd.read_csv(tmp_path / "table.csv").set_index(["data", "horizon", "model"]).iloc[6]
    assert (row.name, row["seeds"], row["mse_best"]) == (("jump", 8, "dlinear"), 3, False)
    assert row["mse_std"] == pytest.approx(np.std(errors, ddof=1))
    assert (tmp_path / "table.tex").read_text().count(r"\textbf") == text.count("**") / 2 > 0


@pytest.mark.slow
def test_windows_that_round_to_the_same_tokens_are_one_member(tmp_path, caplog):
    base = changed(DEFAULT_RUN, model={"patch": 12}, train={"max_steps": 1})
    table = af.sweeps.run(swept(base, over={"model.window": [13, 25]}), tmp_path)
    assert table["model.window"].tolist() == [13]
    assert "model.window=25 gives the same network as model.window=13" in caplog.text


def test_contexts_are_ranked_on_the_same_windows(tmp_path):
    long, short = hourly(1000).assign(shop="a"), hourly(100).assign(shop="b")
    short.loc[70:, "load"] *= 30
    pd.concat([long, short]).to_csv(tmp_path / "shops.csv", index=False)
    data = af.DataConfig(path=tmp_path / "shops.csv", horizon=8, common_split=False)
    config = swept(
        dataclasses.replace(BRIEF, data=data), over={"data.context": [24, 96]}, keep="all"
    )
    table = af.sweeps.run(config, tmp_path / "sweep").set_index("data.context")
    dataset = af.data.load_dataset(dataclasses.replace(data, context=24))
    model = af.runs.load_model(tmp_path / "sweep", member=0)
    expected = af.training.score(model, dataset, range(700, 793))["mse"]
    assert table["validation_mse"][24] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"over": {"model.patch": [4, 999]}}, "model.patch is 999"),
        ({"over": {"data.horizon": [8, 5000]}}, "horizon 5,000"),
        ({"over": {"train.seed": [0, 1]}, "repeats": 2}, "Leave one out"),
        ({"over": RATES, "prune": 4}, "needs 4 settings"),
        ({"over": RATES, "points": [{}]}, "Give one"),
        ({"over": RATES, "repeats": 5000}, "15,000 members"),
        ({"over": {"model.name": ["line", "dlinear"], "model.widow": [3]}}, "no model has"),
        ({"points": [{"model.widow": 3}]}, "model.window"),
    ],
)
def test_a_mistake_is_refused_before_anything_trains(sweep, message, tmp_path):
    with pytest.raises(af.UserError, match=message):
        af.sweeps.run(swept(DEFAULT_RUN, **sweep), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_negated_flag_pins_a_swept_switch(tmp_path, monkeypatch):
    def refuse(config, *_, **__):
        raise af.UserError(seen.update(config.sweep.over))

    seen, text = {}, "af.Config(sweep=af.SweepConfig(over={'model.bridge': [True, False]}))"
    (tmp_path / "c.py").write_text(f"import autoformer_jax as af\nget_config = lambda: {text}")
    monkeypatch.setattr(af.sweeps, "run", refuse)
    main(["sweep", f"--config={tmp_path / 'c.py'}", "--model.no_bridge"])
    assert seen == {"model.bridge": (False,)}


def test_periods_advises_what_training_chooses_whatever_the_test_rows(tmp_path, capsys):
    steps = np.arange(3000)
    wave = np.where(steps < 2100, np.sin(2 * np.pi * steps / 130), 9 * np.sin(steps / 50))
    pd.DataFrame({"y": wave}).to_csv(path := tmp_path / "y.csv", index=False)
    assert main(["periods", str(path), f"--plot={tmp_path / 'y.png'}"]) == 0
    context = af.data.load_dataset(af.DataConfig(path=path, horizon=1)).config.context
    assert (context, "--data.context=260 " in capsys.readouterr().out) == (260, True)
