import re
import runpy
import shutil

import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.cli.main import main
from autoformer_jax.runs.config import load_config
from tests import oracle
from tests.samples import ROOT, noise

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples_of(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(r"^```python\n(.*?)^```", text, flags=re.DOTALL | re.MULTILINE)


def python_of(page):
    return "\n".join(examples_of(page))


@pytest.mark.slow
def test_the_papers_page_goes_from_a_mixer_to_latex(tmp_path):
    exec(python_of("docs/papers.md"), names := {})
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


def test_the_library_page_runs_as_one_program():
    names = {}
    exec(python_of("docs/library.md"), names)
    assert len(names["sharded"].addressable_shards[0].data) == 2
    assert 24 in names["found"].lags.ravel().tolist()
    assert names["forecast"].shape == (1, 12, 1)


@pytest.fixture(autouse=True)
def _in_a_new_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def run_commands(page):
    """Runs the page's `autoformer` commands, and returns them."""
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy("examples/load.csv", "load.csv")
    text = (ROOT / page).read_text(encoding="utf-8")
    for command in (commands := re.findall(r"^autoformer (.*)", text, re.MULTILINE)):
        assert main(command.split()) == 0
    return commands


@pytest.mark.slow
def test_the_tables_page_runs_as_one_program(capsys):
    names = {}
    exec(python_of("docs/tables.md"), names)
    assert "the model beats every naive forecast" in capsys.readouterr().out
    assert names["forecast"]["time"].tolist() == names["weather"]["time"].tolist()
    assert (
        np.corrcoef(names["out"]["forecast"].ravel(), names["forecast"]["forecast"])[0, 1] > 0.999
    )


@pytest.mark.slow
def test_the_day_ahead_example_gives_the_23_hours_of_the_day_when_the_clocks_change():
    times = pd.date_range(end="2024-04-02", periods=1100, freq="h", tz="Europe/Berlin")
    temperature = 8 + 6 * np.sin(np.arange(1100) / 17)
    true = 900 + 80 * np.sin(np.pi * times.hour / 12) - 9 * temperature
    table = pd.DataFrame(
        {"time": times, "load": true + 5 * noise(1100), "temperature": temperature}
    )
    is_past = times < "2024-03-30 10:00"  # The last three readings of those are late.
    table[is_past][:-3].to_csv("load.csv", index=False)
    table[~is_past].drop(columns="load").to_csv("weather.csv", index=False)
    exec(examples_of("docs/daily.md")[0], names := {})
    is_tomorrow = times.strftime("%F") == "2024-03-31"
    assert names["tomorrow"]["time"].tolist() == times[is_tomorrow].tolist()
    assert np.mean(abs(names["tomorrow"]["forecast"] - true[is_tomorrow])) < 15
    assert set(names["trial"].forecasts["origin"].dt.hour) == {10}
    assert "beats every" in names["trial"].verdict
    assert names["energy"]["steps"] == 23
    assert names["energy"]["mean"] == pytest.approx(true[is_tomorrow].to_numpy().sum(), rel=0.02)
    due_to_heat = names["reasons"].query("part == 'temperature'")["value"][:23]
    assert np.corrcoef(due_to_heat, temperature[is_tomorrow])[0, 1] < -0.9
    assert len(names["alarms"]) <= 1
    assert af.Forecaster.load("day_ahead").config.data.lead == 14


@pytest.mark.slow
def test_the_sales_example_adds_up_slow_items_and_new_ones():
    random, days = np.random.default_rng(0), pd.date_range("2024-01-01", periods=254)
    keys = [["north", "south"], ["tea", "jam", "new"], days]
    table = pd.MultiIndex.from_product(keys, names=["store", "item", "day"]).to_frame(index=False)
    table["price"] = np.where(table["day"].dt.isocalendar()["week"] % 4 == 0, 2.0, 3.0)
    rates = table["item"].map({"tea": 20, "jam": 0.4, "new": 6}) * (4 - table["price"])
    table["units"] = random.poisson(rates) * ((table["item"] != "new") | (table["day"] > days[190]))
    is_past = table["day"] < days[240]
    table[is_past & (table["units"] > 0)].to_csv("sales.csv", index=False)
    table[~is_past].drop(columns="units").to_csv("prices.csv", index=False)
    exec(examples_of("docs/daily.md")[1], names := {})
    assert len(names["forecast"].groupby(["store", "item"])) == 6
    np.testing.assert_allclose(names["by_store"]["mean"], rates[~is_past].sum() / 2, rtol=0.15)
    needed = rates[~is_past].groupby([table["store"], table["item"]]).sum()
    assert (names["stock"].set_index(["store", "item"])["q_0.95"] > needed).all()
    cheap_days = (table["price"][~is_past] == 2).sum() / 6
    assert names["due_to_price"]["tea"] == pytest.approx(2 * 20 * cheap_days, rel=0.25)
    assert names["worst"]["item"].iloc[0] == "jam"


@pytest.mark.slow
def test_the_readmes_commands_go_from_a_csv_to_a_plot(tmp_path, capsys):
    assert len(run_commands("README.md")) == 3
    assert "2024-01-29 23:00:00,load," in capsys.readouterr().out
    assert (tmp_path / "forecast.png").read_bytes().startswith(b"\x89PNG")
    last_monday = pd.read_csv("load.csv")["load"][-168:-144]
    np.testing.assert_allclose(pd.read_csv("forecast.csv")["forecast"], last_monday, atol=45)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "printed"),
    [
        ("analysis", "It suits Autoformer"),
        ("corpus", "2024-01-29 23:00:00,load,"),
        ("decisions", "time,target,part,value"),
        ("pretrained", "the model beats every naive forecast"),
        ("sweeps", "| jump | 48 | "),
        ("tables", "the model beats every naive forecast"),
        ("training", "The weights of step 100,"),
    ],
)
def test_a_pages_commands_run_as_written(page, printed, capsys):
    run_commands(f"docs/{page}.md")
    assert printed in capsys.readouterr().out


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


def test_the_analysis_page_finds_its_period_and_its_jump():
    names = {}
    exec(python_of("docs/analysis.md"), names)
    assert (names["periods"]["period"].tolist(), names["change"].time) == ([24], 1500)


@pytest.mark.slow
def test_the_sweeps_page_trains_its_members_and_loads_the_best():
    names = {}
    exec(python_of("docs/sweeps.md"), names)
    table, model = names["table"], names["model"]
    assert table["member"].tolist() == pd.read_csv("runs/drawn/results.csv")["member"].tolist()
    assert len(table) == table["validation_mse"].nunique() == 3
    dataset = af.data.load_dataset(names["config"].data)
    scores = af.training.score(model, dataset, dataset.splits.validation)
    assert scores["mse"] == pytest.approx(table["validation_mse"][0], rel=1e-5)


@pytest.mark.slow
def test_the_corpus_page_learns_its_wave_from_a_mix_of_sources():
    names = {}
    exec(python_of("docs/corpus.md"), names)
    wave = 50 + 9 * np.sin(2 * np.pi * np.arange(72) / 12)
    forecast = names["forecaster"].predict(pd.DataFrame({"y": wave[:60]}))["forecast"]
    np.testing.assert_allclose(forecast, wave[60:], atol=1)
    assert names["batch"].target.shape == (20, 12, 1)


@pytest.mark.slow
def test_the_pretrained_page_finds_the_week_and_its_bare_model_agrees(capsys):
    names = {}
    exec(python_of("docs/pretrained.md"), names)
    assert "the model beats every naive forecast" in capsys.readouterr().out
    for forecast in (names["forecast"]["forecast"], np.ravel(names["outputs"].forecast)):
        np.testing.assert_allclose(forecast, 2 * [100, 100, 100, 100, 100, 40, 40], atol=3)


@pytest.mark.slow
def test_the_decisions_page_finds_its_total_its_price_and_its_closure():
    exec(python_of("docs/decisions.md"), names := {})
    expected = 14 * 100 + 4 * 40 + 7 * 30
    assert names["stock"]["q_0.95"].between(expected, 1.1 * expected).all()
    due_to_price = names["parts"].query("part == 'price'").groupby("store")["value"].sum()
    np.testing.assert_allclose(due_to_price, 7 * 30, rtol=0.15)
    worst = names["alarms"].nlargest(3, "score")
    assert sorted(worst["day"]) == names["days"][200:203].tolist()


def test_the_training_pages_config_loads(tmp_path):
    path, names = tmp_path / "config.py", {}
    path.write_text(python_of("docs/training.md"))
    exec(path.read_text(), names)
    config = load_config(path)
    assert f'"{config.data.name}"' in path.read_text()
    assert config == names["get_config"]() != af.Config()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
