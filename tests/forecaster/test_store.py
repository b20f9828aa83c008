import json
import subprocess
import sys

import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.forecaster import store
from tests.samples import FIXTURES, files
from tests.tables import METERS, hourly, meters, untrained

ORIGIN = "2024-01-31 16:00"


@pytest.fixture(scope="module")
def forecaster():
    return untrained(hourly(), calendar=())


def test_a_new_process_gives_the_same_numbers(tmp_path):
    forecaster = untrained(meters(), transforms="log", **METERS)
    forecaster.save(tmp_path / "saved")
    meters().to_parquet(tmp_path / "in.parquet")
    command = ["forecast", "saved", "in.parquet", "--levels=80", "--output=out.parquet"]
    subprocess.run(
        [sys.executable, "-m", "autoformer_jax", *command, f"--origin={ORIGIN}"],
        cwd=tmp_path,
        check=True,
    )
    here = forecaster.predict(meters(), origin=ORIGIN, levels=80)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), here, check_exact=True)


@pytest.mark.parametrize("version", range(1, store.FORMAT_VERSION + 1))
def test_a_stored_forecaster_gives_what_it_gave(version):
    forecaster = af.Forecaster.load(FIXTURES / "forecasters" / f"v{version}")
    now = forecaster.predict(meters(), origin=ORIGIN, levels=80, parts=True)
    then = pd.read_csv(FIXTURES / "forecasters" / f"v{version}.csv", parse_dates=["time"])
    pd.testing.assert_frame_equal(now, then, check_dtype=False, rtol=1e-4, atol=0.01)
    assert forecaster.backtest(meters()).windows == 93 + 153


def test_saving_replaces_only_a_forecaster_and_only_on_request(forecaster, tmp_path):
    forecaster.save(tmp_path / "saved")
    with pytest.raises(af.UserError, match="overwrite=True"):
        forecaster.save(tmp_path / "saved")
    forecaster.save(tmp_path / "saved", overwrite=True)
    (tmp_path / "saved" / "notes.txt").write_text("mine")
    before = files(tmp_path)
    for path in (tmp_path, tmp_path / "saved", tmp_path / "saved" / "notes.txt"):
        with pytest.raises(af.UserError, match="other files"):
            forecaster.save(path, overwrite=True)
    assert files(tmp_path) == before


def test_a_failed_save_leaves_what_was_there(forecaster, tmp_path, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    forecaster.save(tmp_path / "saved")
    before = files(tmp_path)
    monkeypatch.setattr(store, "write_json", full)
    for name in ("saved", "new"):
        with pytest.raises(OSError, match="No space"):
            forecaster.save(tmp_path / name, overwrite=True)
    assert (files(tmp_path), list(tmp_path.iterdir())) == (before, [tmp_path / "saved"])


def test_a_damaged_or_newer_forecaster_is_refused(forecaster, tmp_path):
    forecaster.save(tmp_path)
    for path in (tmp_path / "arrays").rglob("d/*"):
        path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(af.UserError, match="damaged"):
        af.Forecaster.load(tmp_path)
    (tmp_path / "forecaster.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(af.UserError, match=r"format version 99.*Upgrade"):
        af.Forecaster.load(tmp_path)
