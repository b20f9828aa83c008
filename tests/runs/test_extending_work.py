"""More seeds for a sweep, another run's weights, the zero-shot row, and a run's record of code."""

import json
import subprocess

import jax
import numpy as np
import pandas as pd
import pytest
from flax import nnx

import autoformer_jax as af
from autoformer_jax.cli.main import main
from autoformer_jax.runs.provenance import checkout
from tests.samples import LINEAR_RUN, changed, files, metrics
from tests.tables import hourly

pytestmark = pytest.mark.usefixtures("no_run_plots")

BRIEF = changed(LINEAR_RUN, train={"epochs": 1, "steps_per_epoch": 8})
SMALL = ["--data.rows=600", "--data.context=28", "--data.horizon=8", "--train.max_steps=8"]


def sweep(folder, repeats, over=None):
    """Returns the table, and the members that took a step."""
    trained, over = set(), over or {"train.learning_rate": [1e-5, 0.02]}
    config = changed(BRIEF, sweep={"over": over, "repeats": repeats})
    return af.sweeps.run(config, folder, on_metrics=lambda x: trained.add(x["member"])), trained


def by_setting(table):
    return table.set_index(["setting", "train.seed"])["validation_mse"].sort_index()


@pytest.mark.slow
def test_more_seeds_train_alone_and_end_as_a_whole_sweep_does(tmp_path):
    sweep(tmp_path / "grown", 3)
    before = files(tmp_path / "grown" / "members")
    table, trained = sweep(tmp_path / "grown", 5)
    assert trained == {6, 7, 8, 9}
    assert before.items() <= files(tmp_path / "grown" / "members").items()
    pd.testing.assert_series_equal(by_setting(table), by_setting(sweep(tmp_path / "whole", 5)[0]))
    assert af.runs.compare(tmp_path / "grown").frame["seeds"].tolist() == [5]
    assert sweep(tmp_path / "grown", 5)[1] == set()
    with pytest.raises(af.UserError, match=r"sweep\.repeats"):
        sweep(tmp_path / "grown", 3)


@pytest.mark.slow
def test_a_winner_that_more_seeds_overturn_is_set_aside(tmp_path):
    """The rate is too low to learn, so the starting weights decide, and each seed differently."""
    windows = {"model.window": [15, 27], "train.learning_rate": [1e-9]}
    whole, first = (
        sweep(tmp_path / "whole", 3, windows)[0],
        sweep(tmp_path / "grown", 1, windows)[0],
    )
    winners = [table["model.window"][0] for table in (first, whole)]
    assert winners[0] != winners[1]
    sweep(tmp_path / "grown", 2, windows)
    grown = sweep(tmp_path / "grown", 3, windows)[0]
    pd.testing.assert_series_equal(by_setting(grown), by_setting(whole))
    for name, window in zip(("former_best/0", "best"), winners, strict=True):
        assert af.runs.load_model(tmp_path / "grown" / name).config.window == window
    grown, at_once = (af.runs.compare(tmp_path / name).frame for name in ("grown", "whole"))
    pd.testing.assert_frame_equal(grown, at_once)
    steps = [(line["member"], line["step"]) for line in metrics(tmp_path / "grown")]
    assert len(steps) == len(set(steps)) == len(metrics(tmp_path / "whole"))


OTHER_DATA = {
    "benchmark to benchmark": ["--data.name=jump", "--data.rows=600"],
    "benchmark to table": ["--data.path=undated.csv"],
    "table to itself": [],
    "table to table": ["--data.path", "later.csv"],
    "table to benchmark": ["--data.name=jump", "--data.rows=600"],
}


def weights_of(folder):
    return jax.tree.leaves(af.training.params_of(af.runs.load_model(folder)))


@pytest.mark.parametrize(
    "data", ["same", *(pytest.param(x, marks=pytest.mark.slow) for x in OTHER_DATA)]
)
def test_a_run_starts_from_anothers_weights_and_settings(data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    hourly().to_csv("load.csv", index=False)
    hourly()[50:].to_csv("later.csv", index=False)
    hourly().select_dtypes(float).to_csv("undated.csv", index=False)
    first = ["--data.path=load.csv", *SMALL[1:]] if data.startswith("table") else SMALL
    assert main(["train", *first, "--model.name=dlinear", "--model.window=5", "--workdir=a"]) == 0
    flags = ["--start_from=a", "--train.learning_rate=1e-12", "--train.seed=1", "--workdir=b"]
    flags += OTHER_DATA.get(data, [])
    assert main(["train", *flags]) == 0
    for before, after in zip(weights_of("a"), weights_of("b"), strict=True):
        np.testing.assert_allclose(after, before, atol=1e-7)
    assert af.runs.load_model("b").config.window == 5
    assert af.runs.compare("a", "b").frame["seeds"].tolist() == [1, 1]
    assert main(["train", *flags[:3], "--data.context=20", "--workdir=c"]) == 2
    assert "context" in capsys.readouterr().err


def test_the_shipped_weights_in_a_wider_network_are_refused_by_name():
    shipped = af.models.pretrained()
    with pytest.raises(af.UserError, match="shipped weights have 128"):
        af.models.PretrainedConfig(width=160)
    wider = af.models.PretrainedConfig(weights="random", width=160)
    model = nnx.eval_shape(lambda: wider.build(shipped.shapes, rngs=nnx.Rngs(0)))
    with pytest.raises(af.UserError, match=r"network\.candidate_block\S* is \[64\], .* \[80\]"):
        af.training.with_params(model, af.training.params_of(shipped))


@pytest.mark.slow
def test_the_zero_shot_row_is_the_untouched_models(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = ["evaluate", "pretrained", "--data.rows=600", "--data.context=96", "--data.horizon=8"]
    assert main(flags) == 0
    assert not list(tmp_path.iterdir())
    assert main([*flags, "--workdir=zero"]) == 0
    model = af.models.pretrained(8, context=96, dated=True)
    data = af.DataConfig(rows=600, context=96, horizon=8)
    dataset = af.data.load_dataset(data, marks=model.config.marks)
    batch = dataset.windows(dataset.splits.test)
    mse = float(np.mean((jax.jit(model)(batch.inputs).forecast - batch.target) ** 2))
    assert capsys.readouterr().out.count(f"{mse:.4f}") >= 2
    frame = af.runs.compare("zero", baselines="repeat_last").frame
    assert frame["mse_mean"][0] == pytest.approx(mse, rel=1e-3)
    assert frame["mse_best"].tolist() == [True, False]


def test_a_run_records_the_commit_and_the_changes_of_its_code(tmp_path, monkeypatch):
    def git(*words):
        command = ["git", "-c", "user.name=test", "-c", "user.email=", *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("gain = 1")
    git("init"), git("add", "."), git("commit", "-m", "Add a gain")
    af.runs.train(changed(BRIEF, train={"max_steps": 4}), "run")
    (tmp_path / "mine.py").write_text("gain = 2")
    af.runs.train(BRIEF, "run")
    first, second = json.loads((tmp_path / "run" / "config.json").read_text())["code"]
    assert first["working_directory"] == {"commit": git("rev-parse", "HEAD"), "changes": None}
    assert first["versions"]["jax"] == jax.__version__
    assert first["versions"]["autoformer_jax"]
    (tmp_path / "new.py").write_text("bias = 1")
    assert len({None, second["working_directory"]["changes"], checkout(tmp_path)["changes"]}) == 3
    assert checkout(tmp_path / "run") is None
