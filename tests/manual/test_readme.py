import re

import numpy as np
import pandas as pd
import pytest

from autoformer_jax.cli.main import main
from tests.manual.examples import PAGES, blocks, run_commands, run_python
from tests.samples import ROOT


@pytest.mark.slow
def test_the_readmes_examples_forecast_train_sweep_and_find_a_period(tmp_path, capsys):
    run_commands("README.md")
    printed = capsys.readouterr()
    assert "2024-01-29 23:00:00,load," in printed.out
    assert "Compiling one step for 4 members" in printed.err
    assert (tmp_path / "forecast.png").read_bytes().startswith(b"\x89PNG")
    names, last_monday = run_python("README.md"), pd.read_csv("load.csv")["load"][-168:-144]
    for forecast in (pd.read_csv("forecast.csv"), names["forecast"]):
        np.testing.assert_allclose(forecast["forecast"], last_monday, atol=45)
    assert sorted(names["lags"].ravel().tolist()) == [0, 24, 48, 72]


def test_the_example_table_is_the_manuals_and_replaces_no_other_file(tmp_path, capsys):
    assert main(["example", "load.csv"]) == main(["example", "load.csv"]) == 0
    assert (tmp_path / "load.csv").read_bytes() == (ROOT / "examples" / "load.csv").read_bytes()
    (tmp_path / "load.csv").write_text("mine")
    assert main(["example", "load.csv"]) == 2
    assert "Name a new file" in capsys.readouterr().err
    assert (tmp_path / "load.csv").read_text() == "mine"


@pytest.mark.parametrize("page", ["README.md", "CHANGELOG.md"])  # MkDocs checks those in docs/.
def test_links_lead_to_a_file_and_a_heading(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = ROOT / (path or page)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize(("language", "runner"), [("python", "run_python"), ("sh", "run_commands")])
def test_each_example_is_run_by_a_test_or_says_why_not(language, runner):
    tests = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("*.py"))
    assert [
        page
        for page in PAGES
        if blocks(page, language)
        and f'{runner}("{page}")' not in tests
        and f'blocks("{page}", "{language}")' not in tests
    ] == []
