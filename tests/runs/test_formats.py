import json
import shutil

import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.runs.folder import FORMAT_VERSION
from autoformer_jax.sweeps.folder import FORMAT_VERSION as SWEEP_VERSION
from tests.samples import FIXTURES, TINY_RUN, changed

pytestmark = pytest.mark.usefixtures("no_run_plots")

STORED_SWEEP = {
    "over": {"train.learning_rate": [0.01, 0.003], "train.seed": [0, 1]},
    "chunk_size": 2,
}


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path):
    return shutil.copytree(FIXTURES / "work_folders" / f"v{request.param}", tmp_path / "moved")


def test_a_stored_run_scores_what_it_scored(stored):
    then = json.loads((stored / "results.json").read_text())
    now = af.runs.evaluate(stored)
    for split in ("validation", "test"):
        assert now[split]["windows"] == then[split]["windows"]
        assert now[split]["mse"] == pytest.approx(then[split]["mse"], rel=1e-4)
        for metric, error in then[split]["original_units"].items():
            assert now[split]["original_units"][metric] == pytest.approx(error, 1e-4)


def test_a_stored_run_resumes(stored):
    metrics = (stored / "metrics.jsonl").read_text()
    results = af.runs.train(TINY_RUN, stored)
    assert (results["resumed_from"], results["steps"]) == (18, 24)
    assert (stored / "metrics.jsonl").read_text().startswith(metrics)


def test_a_newer_format_is_refused(stored):
    path = stored / "config.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(af.UserError, match=f"format version {FORMAT_VERSION + 1}.*Upgrade"):
        af.runs.load_model(stored)


def test_opening_a_run_changes_no_file_and_logs_no_warning(stored, caplog):
    def files():
        return {path: path.stat().st_mtime_ns for path in stored.rglob("*")}

    before = files()
    af.runs.load_model(stored)
    assert files() == before
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []


@pytest.mark.parametrize("version", range(1, SWEEP_VERSION + 1))
def test_a_stored_sweep_resumes_to_the_table_that_it_reached(version, tmp_path):
    stored = shutil.copytree(FIXTURES / "sweep_folders" / f"v{version}", tmp_path / "moved")
    config, members = changed(TINY_RUN, sweep=STORED_SWEEP), []
    table = af.sweeps.run(config, stored, on_metrics=lambda row: members.append(row["member"]))
    assert set(members) == {2, 3}
    then = pd.read_csv(FIXTURES / "sweep_folders" / f"v{version}.csv", keep_default_na=False)
    pd.testing.assert_frame_equal(table, then, check_dtype=False, rtol=1e-4)
