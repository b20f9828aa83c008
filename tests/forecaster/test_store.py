import contextlib
import copy
import itertools
import json
import math
import os
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import autoformer_jax as af
from autoformer_jax.forecaster import store
from autoformer_jax.storage.files import as_path
from tests.samples import FIXTURES, files
from tests.tables import METERS, hourly, line, meters, untrained

ORIGIN = "2024-01-31 16:00"


@pytest.fixture(scope="module")
def forecaster():
    return untrained(hourly(), calendar=())


@pytest.fixture(scope="module")
def other():
    return line(3, context=28).fit(hourly())


def horizon_in(folder):
    return af.Forecaster.load(folder).config.data.horizon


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


def test_a_failed_save_leaves_what_was_there(forecaster, other, tmp_path, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    forecaster.save(tmp_path / "saved")
    before = files(tmp_path)
    monkeypatch.setattr(os, "fsync", full)
    for name in ("saved", "new"):
        with pytest.raises(OSError, match="No space"):
            other.save(tmp_path / name, overwrite=True)
    assert files(tmp_path) == before | {tmp_path / "new" / ".lock": b""}


def test_a_save_that_does_not_read_back_replaces_nothing(forecaster, other, tmp_path, monkeypatch):
    forecaster.save(tmp_path)
    monkeypatch.setattr(store, "write_bytes", lambda path, x: path.write_bytes(x[:-1]))
    with pytest.raises(af.UserError, match="damaged"):
        other.save(tmp_path, overwrite=True)
    assert horizon_in(tmp_path) == 8


@pytest.mark.parametrize("name", ["run[1]", "a*b?"])
def test_a_path_that_looks_like_a_pattern_works(name, other, tmp_path, no_run_plots):
    line(8, context=28).fit(hourly(), workdir=tmp_path / name).save(tmp_path / f"{name}.saved")
    assert af.runs.load_model(tmp_path / name).shapes.horizon == horizon_in(tmp_path / name) == 8
    other.save(tmp_path / f"{name}.saved", overwrite=True)
    assert horizon_in(tmp_path / f"{name}.saved") == 3


def test_a_save_onto_a_link_replaces_what_it_points_to(forecaster, other, tmp_path):
    forecaster.save(tmp_path / "real")
    (tmp_path / "link").symlink_to(tmp_path / "real")
    other.save(tmp_path / "link", overwrite=True)
    assert (tmp_path / "link").is_symlink()
    assert (horizon_in(tmp_path / "real"), len(list(tmp_path.iterdir()))) == (3, 2)


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_kill_between_the_renames_leaves_the_old_or_the_new(
    other, tmp_path, monkeypatch, renames
):
    shutil.copytree(FIXTURES / "forecasters" / "v1", tmp_path / "f")
    replace, done = os.replace, itertools.count()

    def until_killed(*paths):
        if next(done) < renames:
            return replace(*paths)
        raise Killed

    with monkeypatch.context() as patch, contextlib.suppress(Killed):
        patch.setattr(os, "replace", until_killed)
        other.save(tmp_path / "f", overwrite=True)
    assert horizon_in(tmp_path / "f") == (3 if renames == 2 else 8)
    other.save(tmp_path / "f", overwrite=True)
    assert len([x for x in (tmp_path / "f").iterdir() if x.name != ".lock"]) == 2


def test_a_damaged_or_newer_forecaster_is_refused(forecaster, tmp_path):
    forecaster.save(tmp_path)
    for path in tmp_path.glob("*.npz"):
        path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(af.UserError, match="damaged"):
        af.Forecaster.load(tmp_path)
    (tmp_path / "forecaster.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(af.UserError, match=r"format version 99.*Upgrade"):
        af.Forecaster.load(tmp_path)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("replaces", [False, True])
def test_a_save_in_a_bucket_may_be_killed_at_any_object(
    forecaster, other, bucket, monkeypatch, replaces
):
    folder, allowed = as_path("gs://bucket/saved"), [math.inf]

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

    def save(which, changes=math.inf):
        allowed[0] = changes
        with contextlib.suppress(Killed):
            copy.copy(which).save(folder, overwrite=True)
            return True
        return False

    # An object appears only once it is written, where this file system would show it empty.
    monkeypatch.setattr(type(folder), "write_bytes", lambda path, x: bucket.pipe(str(path), x))
    for changes in itertools.count():
        bucket.store = Objects()
        old = 8 if replaces and save(forecaster) else None
        finished = save(other, changes)
        assert (store.locate(folder) and horizon_in(folder)) in (old, 3)
        assert save(other)
        assert (horizon_in(folder), len(bucket.store)) == (3, 2)
        if finished:
            break
    assert changes > 1
    with pytest.raises(af.UserError, match="overwrite=True"):
        forecaster.save(folder)


def test_a_users_own_arrays_in_a_bucket_are_not_replaced(forecaster, bucket):
    as_path("gs://bucket/mine/arrays/x.npy").write_text("mine")
    with pytest.raises(af.UserError, match="other files"):
        forecaster.save("gs://bucket/mine", overwrite=True)


def test_of_two_updates_that_overlap_the_second_is_refused(tmp_path):
    table = pd.concat(hourly().assign(shop=shop) for shop in "abc")
    line(8, context=28, series_id="shop").fit(table.query("shop == 'a'")).save(tmp_path)
    first, second = (af.Forecaster.load(tmp_path) for _ in range(2))
    for _ in range(2):  # Its own saves are not in its way.
        first.update(table.query("shop == 'b'")).save(tmp_path, overwrite=True)
    with pytest.raises(af.UserError, match="Load it and update it again"):
        second.update(table.query("shop == 'c'")).save(
            tmp_path / ".." / tmp_path.name, overwrite=True
        )
    af.Forecaster.load(tmp_path).update(table.query("shop == 'c'")).save(tmp_path, overwrite=True)
    assert "Fitted to 3 series" in repr(af.Forecaster.load(tmp_path))
