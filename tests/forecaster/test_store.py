import contextlib
import itertools
import json
import math
import subprocess
import sys

import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.forecaster import store
from autoformer_jax.storage.files import as_path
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


class Killed(BaseException):
    pass


@pytest.mark.parametrize("replaces", [False, True])
def test_a_save_in_a_bucket_may_be_killed_at_any_object(forecaster, bucket, monkeypatch, replaces):
    """Each save marks its record and its two objects of arrays, so that a mixture would show."""
    folder, allowed, mark = as_path("gs://bucket/saved"), [math.inf], [""]

    class Objects(dict):
        def __setitem__(self, name, content):
            self.spend()
            super().__setitem__(name, content)

        def __delitem__(self, name):
            self.spend()
            super().__delitem__(name)

        def spend(self):
            allowed[0] -= 1
            if allowed[0] < 0:
                raise Killed

    def write_checkpoint(path, _):
        assert not path.exists()  # Orbax refuses to overwrite.
        for name in "ab":
            (path / name).write_text(mark[0])

    def save(name, changes=math.inf):
        mark[0], allowed[0] = name, changes
        with contextlib.suppress(Killed):
            forecaster.save(folder, overwrite=True)
            return True
        return False

    def found():
        if not (place := store.locate(folder)):
            return None
        names = "forecaster.json", "arrays/a", "arrays/b"
        (whole,) = {(place / name).read_text() for name in names}
        return whole

    # An object appears only once it is written, where this file system would show it empty.
    monkeypatch.setattr(
        type(folder), "write_text", lambda path, x: bucket.pipe(str(path), x.encode())
    )
    monkeypatch.setattr(store, "write_checkpoint", write_checkpoint)
    monkeypatch.setattr(store, "write_json", lambda path, _: path.write_text(mark[0]))
    monkeypatch.setattr(store, "build_model", lambda *_: forecaster.model)
    for changes in itertools.count():
        bucket.store = Objects()
        old = "old" if replaces and save("old") else None
        finished = save("new", changes)
        assert (first := found()) in (old, "new")
        save("newer", 3)  # A second kill must not cost the spare copy.
        assert found() in (first, "newer")
        assert save("last")
        assert (found(), len(bucket.store)) == ("last", 3)
        if finished:
            break
    assert changes > 3
    with pytest.raises(af.UserError, match="overwrite=True"):
        forecaster.save(folder)


def test_a_users_own_arrays_in_a_bucket_are_not_replaced(forecaster, bucket):
    as_path("gs://bucket/mine/arrays/x.npy").write_text("mine")
    with pytest.raises(af.UserError, match="other files"):
        forecaster.save("gs://bucket/mine", overwrite=True)
