import json

import numpy as np
import pytest

import autoformer_jax as af
from autoformer_jax.cli import main
from autoformer_jax.runs.config import load_config
from autoformer_jax.runs.stored_config import identity
from experiments import studies, tables
from tests.samples import FIXTURES, ROOT

pytestmark = pytest.mark.usefixtures("no_run_plots")


def test_the_docs_tables_are_those_of_the_results():
    for page in (path.read_text(encoding="utf-8") for path in (ROOT / "docs").glob("*.md")):
        assert tables.filled(page) == page


@pytest.mark.parametrize("name", ["etth1", "etth2", "ettm2", "weather", "exchange", "illness"])
def test_the_recipes_results_are_those_of_todays_configs(name):
    config = load_config(ROOT / "experiments" / "configs" / f"{name}.py")
    run = next(run for run in tables.runs_of("recipe") if run.data == config.data.name)
    settings = identity(config) | {"data.horizon": run.settings["data.horizon"]}
    # A setting that is newer than the study had its default there.
    assert identity(af.Config()).keys() == settings.keys()
    then = identity(af.Config()) | run.settings
    assert {name: then[name] for name in settings} == settings
    assert run.settings.keys() - settings.keys() == {"data.hash", "data.folder", "train.max_steps"}


def test_a_studys_file_gives_the_table_that_its_folders_give(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "RESULTS", tmp_path)
    folder = FIXTURES / "work_folders" / "v2"
    tables.record(folder)
    line = "<!-- table v2 --baselines line --original_units -->\n"
    expected = af.runs.compare(folder, baselines=["line"], original_units=True)
    assert tables.filled(line) == line + expected.markdown()


def test_the_probes_agree_with_the_scores_and_with_the_line_by_hand(tmp_path, capsys):
    flags = ["--models", "line", "--seeds", "0", "--data", "jump", "slope_change"]
    assert main.run(studies.command, [*flags, f"--workdir={tmp_path}"], "studies") == 0
    jump, slope = (
        json.loads(line) | json.loads((folder / "results.json").read_text())
        for line, folder in zip(
            capsys.readouterr().out.splitlines(), sorted(tmp_path.iterdir()), strict=False
        )
    )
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
