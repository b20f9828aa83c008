import re
import shlex

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest

from autoformer_jax.cli.launch import Launch, load_for, parse_launch
from autoformer_jax.cli.main import main
from autoformer_jax.data import benchmarks
from tests.samples import noise
from tests.tables import hourly


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_gives_the_periods_a_plot_and_flags_that_train_takes(tmp_path, capsys):
    table = benchmarks.jump(6000, 0)
    table.to_csv("a.csv")
    assert main(["periods", "a.csv", "--output=found.csv"]) == 0
    report = capsys.readouterr().out
    assert "It suits Autoformer" in report
    assert pd.read_csv("found.csv")["period"].tolist() == [24, 168, 48]
    assert (tmp_path / "a_periods.png").read_bytes().startswith(b"\x89PNG")

    flags = re.search(r"(--data.context.*)[^@]*give train (.*?),", report).groups()
    argv = ["--data.path=a.csv", "--data.horizon=24", *shlex.split(" ".join(flags))]
    config = parse_launch(Launch, argv, "sweep")
    assert (config.data.context, list(config.sweep.over)) == (168, ["model.window"])
    assert load_for(config).table.index[0] == table.index[3000]


def test_the_flags_that_remedies_name_are_taken():
    model = parse_launch(Launch, ["--model.no_lag_zero", "--model.no_bridge"], "train").model
    assert (model.lag_zero, model.bridge) == (False, False)


def test_a_period_counts_if_half_of_the_series_have_it_and_names_stay_text(tmp_path, capsys):
    extra = 50 * np.sin(2 * np.pi * np.arange(400) / 7)
    parts = [hourly(seed=i).assign(meter=f"$x_{i}$") for i in range(3)]
    parts[0]["load"] += extra
    parts += [hourly(10).assign(meter=f"short {i}") for i in range(4)]  # These have no vote.
    pd.concat(parts).to_csv("a.csv", index=False)
    with mpl.rc_context({"svg.fonttype": "none"}):
        assert main(["periods", "a.csv", "--plot=a.svg", "--output=found.csv"]) == 0
    assert pd.read_csv("found.csv")["period"].tolist() == [24]
    assert "$x_0$" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize(
    ("values", "status", "answer"),
    [
        (noise(10), 0, "Too short to tell: it has 10 values"),
        (np.full(400, 5.0), 0, "constant or a straight line"),
        (noise(400).cumsum(), 0, "does not suit"),
        (np.full(400, np.nan), 2, "has no values"),
    ],
)
def test_a_series_with_nothing_to_find_gets_an_answer(values, status, answer, capsys):
    hourly(len(values)).assign(load=values).to_csv("a.csv", index=False)
    assert main(["periods", "a.csv", "--data.targets", "load"]) == status
    assert answer in "".join(capsys.readouterr())
