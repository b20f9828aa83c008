import json

import numpy as np
import pytest

import autoformer_jax as af
from autoformer_jax.cli import main
from autoformer_jax.runs.stored_config import from_json, identity
from experiments import benchmark, recipe, studies, tables
from tests.samples import TINY_RUN, files

pytestmark = pytest.mark.usefixtures("no_run_plots")


def get_config():
    return TINY_RUN


def test_a_grid_keeps_each_result_with_its_config_and_resumes(tmp_path, capsys):
    def run(*flags):
        places = [f"--output={tmp_path / 'out'}", f"--workdir={tmp_path / 'work'}"]
        return main.run(benchmark.command, [f"--config={__file__}", *places, *flags], "benchmark")

    assert run("--models", "dlinear") == 0
    first = files(tmp_path / "out")
    assert run("--models", "dlinear", "line", "--data", "sines", "jump") == 0
    kept = files(tmp_path / "out")
    assert first.items() <= kept.items()
    assert len(kept) == 4

    path = tmp_path / "out" / "test_benchmark" / "jump-8-dlinear-0.json"
    result = json.loads(path.read_text())
    assert result["config"]["model"] == {"name": "dlinear", "window": TINY_RUN.model.window}
    assert min(result["validation_by_epoch"]) == pytest.approx(result["validation"]["mse"])
    path.write_text(path.read_text().replace('"window": 5', '"window": 7'))
    assert run("--models", "dlinear", "--data", "jump") == 2
    assert "model.window is 7 there and 5 here" in capsys.readouterr().err


def test_the_docs_tables_are_those_of_the_results():
    for page in (path.read_text(encoding="utf-8") for path in tables.PAGES):
        assert tables.filled(page) == page


@pytest.mark.parametrize("name", recipe.BENCHMARKS)
def test_the_recipes_results_are_those_of_todays_configs(name):
    config = recipe.recipe_for(name, None)
    path = min(benchmark.RESULTS.glob(f"recipe/{config.data.name}-??-autoformer-0.json"))
    assert identity(from_json(json.loads(path.read_text())["config"])) == identity(config)


def test_the_probes_agree_with_the_scores_and_with_the_line_by_hand(tmp_path):
    flags = ["--models", "line", "--seeds", "0", "--data", "jump", "slope_change"]
    places = [f"--output={tmp_path}", f"--workdir={tmp_path / 'work'}"]
    assert main.run(studies.command, flags + places, "studies") == 0
    jump, slope = (json.loads(path.read_text()) for path in sorted(tmp_path.glob("small/*")))
    assert jump["probe"]["No jump"] == pytest.approx(jump["test"]["original_units"]["mse"], 1e-4)
    # The line takes out the history's mean, so a jump that fills the context costs it nothing.
    assert jump["probe"]["96 steps after"] == pytest.approx(jump["probe"]["No jump"], 1e-4)
    dataset, errors = af.data.load_dataset(studies.study("jump", "line").data), []
    for origin in dataset.splits.test:
        window = dataset.table["value"].to_numpy()[origin - 96 : origin + 48].copy()
        window[90:] += 3
        window -= window[:96].mean()
        errors.append(window[:96] @ dataset.line - window[96:])
    assert jump["probe"]["6 steps after"] == pytest.approx(np.square(errors).mean(), 1e-3)
    before, after = slope["probe"].values()
    assert before < slope["test"]["original_units"]["mse"] < after
