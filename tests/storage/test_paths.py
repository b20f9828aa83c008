import io
import os

import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.cli.main import main
from autoformer_jax.storage.files import absolute, as_path
from tests.samples import FIXTURES
from tests.tables import hourly, meters

FORECASTER = str(FIXTURES / "forecasters" / "v2")


@pytest.fixture
def table(tmp_path, monkeypatch, bucket):
    monkeypatch.chdir(tmp_path)
    meters().to_csv("in.csv", index=False)
    return "in.csv"


def test_a_commands_table_and_plot_go_into_a_bucket(table, tmp_path):
    hourly().to_csv(table)
    for name in ("a.csv", "a.parquet"):
        assert main(["periods", table, f"--output=gs://b/{name}", "--plot=gs://b/a.svg"]) == 0
    from_csv = pd.read_csv(io.BytesIO(as_path("gs://b/a.csv").read_bytes()))
    from_parquet = pd.read_parquet(io.BytesIO(as_path("gs://b/a.parquet").read_bytes()))
    assert from_csv["period"].tolist() == pytest.approx(from_parquet["period"].tolist())
    assert 24 in from_csv["period"].round().tolist()
    assert "<svg" in as_path("gs://b/a.svg").read_text()
    assert [path.name for path in tmp_path.iterdir()] == [table]


@pytest.mark.slow
def test_a_forecast_and_an_export_go_into_a_bucket(table, capsys):
    flags = ["--origin=2024-01-31 16:00", "--output=gs://b/a.csv", "--plot=gs://b/a.png"]
    assert main(["forecast", FORECASTER, table, *flags]) == 0
    assert "2024-01-31 16:00" in as_path("gs://b/a.csv").read_text()
    assert as_path("gs://b/a.png").read_bytes().startswith(b"\x89PNG")
    assert [main(["export", FORECASTER, "gs://b/a.jax"]) for _ in range(2)] == [0, 2]
    assert "gs://b/a.jax exists" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["forecast", "backtest"])
@pytest.mark.parametrize(
    ("output", "words"), [("s3://b/a.csv", "is not a path"), ("/gs/b/a.csv", "symbolic link")]
)
def test_an_output_that_cannot_be_written_is_refused_first(table, command, output, words, capsys):
    assert main([command, "absent", table, f"--output={output}"]) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("path", ["/gs/home/run", "/s3/run", "/az/run", "/hf/run"])
def test_a_local_path_does_not_become_a_bucket(path, monkeypatch):
    with pytest.raises(af.UserError, match=f"The local path {path} would be taken for"):
        as_path(path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "getcwd", lambda: path)
        with pytest.raises(af.UserError, match="symbolic link"):
            absolute(as_path("runs"))
    assert str(as_path(f"/data{path}")) == f"/data{path}"
