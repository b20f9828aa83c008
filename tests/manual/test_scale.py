import numpy as np
import pandas as pd
import pytest

from tests.manual.examples import run_commands, run_python


@pytest.mark.slow
def test_the_corpus_page_learns_its_wave_from_a_mix_of_sources():
    names = run_python("docs/corpus.md")
    wave = 50 + 9 * np.sin(2 * np.pi * np.arange(72) / 12)
    forecast = names["forecaster"].predict(pd.DataFrame({"y": wave[:60]}))["forecast"]
    np.testing.assert_allclose(forecast, wave[60:], atol=1)
    assert names["batch"].target.shape == (20, 12, 1)


@pytest.mark.slow
def test_the_corpus_pages_commands_run_as_written(capsys):
    run_commands("docs/corpus.md")
    assert "2024-01-29 23:00:00,load," in capsys.readouterr().out
