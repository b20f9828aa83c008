"""`update`, a backtest's files, and a command's input, output and cache."""

import gzip
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.cli.main import main
from autoformer_jax.errors import UserError
from autoformer_jax.storage import compiled, memory
from autoformer_jax.storage.files import as_path
from autoformer_jax.storage.lock import sole_writer
from tests.samples import files
from tests.tables import hourly, line

TABLE = pd.concat(
    [
        hourly(tz="UTC").assign(site=site, meter=meter)
        for site, meter in [("=1+1", 1), ("Zürich", 2)]
    ]
)
TRAIN = ["train", "--data.horizon=4", "--data.context=28", "--model.name=line"]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("daily")
    TABLE.to_csv(folder / "all.csv", index=False)
    line(4, context=28, series_id=["site", "meter"]).fit(TABLE).save(folder / "f")
    return str(folder / "f"), str(folder / "all.csv")


def test_update_replaces_a_runs_forecaster_which_training_again_leaves(stored, tmp_path, capsys):
    TABLE[TABLE["time"] < "2024-01-28"].to_csv(tmp_path / "old.csv", index=False)
    flags = [f"--data.path={tmp_path / 'old.csv'}", "--data.series_id=site,meter", "--data.lead=2"]
    train, run = [*TRAIN, *flags, f"--workdir={tmp_path / 'run'}"], str(tmp_path / "run")
    assert main(train) == 0
    expected = af.Forecaster.load(run, verbose=False).update(TABLE).predict(TABLE, levels=80)
    before = files(tmp_path / "run")
    with sole_writer(as_path(run)):
        assert main(["update", run, stored[1]]) == 2
    assert main(["update", run, str(tmp_path / "absent.csv")]) == 2
    assert main(["update", run, stored[1], f"--output={tmp_path / 'copy'}"]) == 0
    assert files(tmp_path / "run") == before
    assert main(["update", run, stored[1]]) == main(train) == 0
    assert "up to 2024-01-31 23:00" in capsys.readouterr().err
    for folder in (run, tmp_path / "copy"):
        found = af.Forecaster.load(folder).predict(TABLE, levels=80)
        pd.testing.assert_frame_equal(found, expected)


def test_a_backtest_writes_its_forecasts_and_its_scores_by_series(stored, tmp_path):
    paths = {"forecasts": tmp_path / "a.parquet", "by_series": tmp_path / "b.csv.gz"}
    flags = [f"--{name}={path}" for name, path in paths.items()]
    assert main(["backtest", *stored, "--at=10:00", "--update_every=2", *flags]) == 0
    expected = af.Forecaster.load(stored[0]).backtest(stored[1], at="10:00", update_every=2)
    pd.testing.assert_frame_equal(
        pd.read_parquet(paths["forecasts"]), expected.forecasts, check_dtype=False
    )
    np.testing.assert_allclose(pd.read_csv(paths["by_series"])["mae"], expected.by_series["mae"])
    assert gzip.decompress(paths["by_series"].read_bytes()).splitlines()[1].startswith(b"'=1+1,1,")


def test_a_workbook_is_one_and_keeps_text_as_text(stored, tmp_path):
    assert main(["forecast", *stored, f"--output={tmp_path / 'o.xlsx'}"]) == 0
    rows, expected = (
        pd.read_excel(tmp_path / "o.xlsx"),
        af.Forecaster.load(stored[0]).predict(TABLE),
    )
    assert rows["site"].tolist() == expected["site"].tolist()
    assert pd.to_datetime(rows["time"]).tolist() == expected["time"].tolist()
    np.testing.assert_allclose(rows["forecast"], expected["forecast"])
    assert main(["forecast", *stored, f"--output={tmp_path / 'o.json'}"]) == 2


def test_the_output_is_never_the_input_under_another_name(stored, tmp_path):
    os.link(stored[1], tmp_path / "hard.csv")
    (tmp_path / "soft.csv").symlink_to(stored[1])
    for name in ("hard.csv", "soft.csv"):
        assert main(["forecast", *stored, f"--output={tmp_path / name}"]) == 2
    assert len(pd.read_csv(stored[1])) == len(TABLE)


@pytest.mark.parametrize("flag", ["--output=o.csv", "--plot=o.png"])
def test_a_full_disk_leaves_the_old_output(stored, tmp_path, monkeypatch, capsys, flag):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.chdir(tmp_path)
    (tmp_path / flag[-5:]).write_text("yesterday's")
    monkeypatch.setattr(os, "fsync", full)
    assert main(["forecast", *stored, flag]) == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["yesterday's"]
    assert flag[-5:] in capsys.readouterr().err


def test_in_a_pipe_it_reads_writes_utf8_and_survives_a_damaged_cache(stored, tmp_path):
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    command = [sys.executable, "-m", "autoformer_jax", "forecast", stored[0], "-"]
    options = {"env": environment | {"PYTHONIOENCODING": "ascii"}, "stderr": subprocess.PIPE}
    table = TABLE.to_csv(index=False).encode()
    first = subprocess.run(command, input=table, stdout=subprocess.PIPE, check=True, **options)
    assert "Zürich,2,2024-02-01 00:00:00+00:00,load," in first.stdout.decode()

    cached = subprocess.run(command, input=table, stdout=subprocess.PIPE, check=True, **options)
    assert (cached.stdout, cached.stderr) == (first.stdout, first.stderr)

    entries = list(tmp_path.rglob("*-cache"))
    for entry in entries:
        entry.write_bytes(b"damaged")
    closed, pipe = os.pipe()
    os.close(closed)
    second = subprocess.run(command, input=table, stdout=pipe, **options)
    os.close(pipe)
    assert entries
    assert second.returncode == 0
    assert b"Traceback" not in second.stderr


def test_the_cache_is_trimmed_by_last_use_whoever_owns_it(tmp_path, monkeypatch):
    monkeypatch.setattr(compiled, "MOST_CACHE_BYTES", 25)
    monkeypatch.setattr("pwd.getpwuid", lambda uid: {}[uid])
    for used, name in enumerate("cab"):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (used, 0))
    compiled.trim(str(tmp_path))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


@pytest.mark.parametrize(
    ("flag", "remedy"),
    [
        ("--model.d_model=8192", "Lower model.d_model"),
        ("--train.batch_size=10000000", "Lower train.batch_size"),
    ],
)
def test_a_run_that_could_not_fit_in_memory_is_refused(flag, remedy, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(memory, "host_bytes", lambda: 24 * 2**30)
    assert main(["train", flag, f"--workdir={tmp_path / 'run'}"]) == 2
    assert remedy in capsys.readouterr().err


def test_a_forecast_comes_in_chunks_and_one_too_large_to_hold_is_refused(stored, monkeypatch):
    forecaster = af.Forecaster.load(stored[0], verbose=False)
    whole = forecaster.predict(TABLE, levels=80)
    monkeypatch.setattr("autoformer_jax.forecaster.request._ROWS_AT_ONCE", 10)
    pd.testing.assert_frame_equal(forecaster.predict(TABLE, levels=80), whole)
    monkeypatch.setattr(memory, "host_bytes", lambda: 100)
    with pytest.raises(UserError, match="some of the series at a time"):
        forecaster.predict(TABLE)


@pytest.mark.parametrize(
    "flags",
    [
        "forecast --output=x.csv --lags=./x.csv",
        "forecast --output=x --save=x",
        "backtest --output=x.csv --by_step=a/../x.csv",
    ],
)
def test_two_outputs_in_one_file_are_refused_at_once(flags, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main([*flags.split(), "--horizon=4", "absent.csv"]) == 2
    assert "Give each its own" in capsys.readouterr().err
    assert not files(tmp_path)


def test_a_stray_file_beside_a_forecaster_is_refused_before_any_work(stored, tmp_path, capsys):
    af.Forecaster.load(stored[0]).save(tmp_path / "forecaster")
    (tmp_path / "forecaster" / "notes.txt").touch()
    training = [*TRAIN, "--data.path=absent.csv", f"--workdir={tmp_path}"]
    for command in (["update", str(tmp_path / "forecaster"), "absent.csv"], training):
        assert main(command) == 2
        assert "such as notes.txt" in capsys.readouterr().err
