import re

import numpy as np
import pandas as pd
import pytest

from tests.manual.examples import PAGES, blocks, run_commands
from tests.samples import ROOT


@pytest.mark.slow
def test_the_readmes_commands_go_from_a_csv_to_a_plot(tmp_path, capsys):
    assert len(run_commands("README.md")) == 3
    assert "2024-01-29 23:00:00,load," in capsys.readouterr().out
    assert (tmp_path / "forecast.png").read_bytes().startswith(b"\x89PNG")
    last_monday = pd.read_csv("load.csv")["load"][-168:-144]
    np.testing.assert_allclose(pd.read_csv("forecast.csv")["forecast"], last_monday, atol=45)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    links = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8"))
    for path, anchor in links:
        target = page.parent / path if path else page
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
