import pandas as pd
import pytest

from tests.manual.examples import run_python


@pytest.mark.slow
def test_the_opening_example_forecasts_the_next_months(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    forecast = run_python("docs/reading.md")["forecast"]
    assert forecast["time"].tolist() == pd.date_range("2024-03", periods=3, freq="MS").tolist()
    assert forecast["target"].tolist() == 3 * ["Index"]
    assert forecast["forecast"].tolist() == pytest.approx(3 * [118], abs=1)
    assert "Line 10 has 'Source: made up'" in capsys.readouterr().err
