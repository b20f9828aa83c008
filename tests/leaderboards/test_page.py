import numpy as np
import pytest

from tests.manual.examples import run_python

pytest.importorskip("fev")
pytest.importorskip("gluonts")


def test_the_page_runs_as_one_program_and_both_harnesses_agree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_python("docs/leaderboards.md")
    assert max(names[model]["test_error"] for model in ("zero_shot", "line")) < 0.8
    medians = [forecast.median for forecast in names["forecasts"]]
    np.testing.assert_allclose(medians, [[100, 100, 100, 100, 100, 40, 40]] * 3, atol=5)

    task = names["fev"].Task(**names["task"].to_dict() | {"eval_metric": "MASE"})
    by_fev = names["fev_summary"](task)["test_error"]
    assert names["scores"]["MASE[0.5]"].item() == pytest.approx(by_fev, rel=1e-5)
