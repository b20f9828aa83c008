"""What differs in a bucket, on a file system in memory. Orbax's own writing is not covered."""

import time

import pytest
from etils import epath

import autoformer_jax as af
from autoformer_jax.cli.main import main
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.writer import MetricsLog
from autoformer_jax.storage import lock
from autoformer_jax.storage.files import as_path, json_objects
from autoformer_jax.training import checkpoint
from tests.buckets import Bucket


@pytest.fixture
def folder(bucket):
    return as_path("gs://bucket/run")


def test_a_living_writer_keeps_others_out_and_leaves_no_lease(folder):
    with lock.sole_writer(folder) as check:
        with pytest.raises(af.UserError, match="Another run is writing to gs://bucket/run"):
            lock.sole_writer(folder).__enter__()
        check()
    assert not (folder / ".lock").exists()


def test_a_dead_writers_lease_is_taken_over(folder):
    (folder / ".lock").write_text("dead 1")
    with lock.sole_writer(folder):
        assert "dead 1" not in (folder / ".lock").read_text()


def test_a_writer_that_lost_its_lease_learns_of_it_and_leaves_it_alone(folder):
    with lock.sole_writer(folder) as check:
        for _ in range(2):  # A renewal may have been under way the first time.
            (folder / ".lock").write_text("other 1")
            time.sleep(0.25)
        with pytest.raises(af.UserError, match="Another run"):
            check()
    assert (folder / ".lock").read_text() == "other 1"


def test_metrics_are_written_whole(folder):
    path = folder / "metrics.jsonl"
    path.write_text('{"step": 1}\n{"step": 2, "stale": true}\n')
    log = MetricsLog(path, keep=lambda row: row["step"] < 2)
    log.add([{"step": 2}])
    log.flush()
    assert json_objects(path, by_line=True) == [{"step": 1}, {"step": 2}]


def test_orbax_is_given_the_address_unchanged(folder, monkeypatch):
    paths = []
    monkeypatch.setattr(checkpoint, "_write", lambda path, _: paths.append(path))
    WorkFolder("gs://bucket/run").checkpoints.save(
        checkpoint.Checkpoint(number=7, arrays={}, metadata={})
    )
    assert paths == [epath.Path("gs://bucket/run/checkpoints/7")]


@pytest.mark.parametrize("address", ["s3://bucket/run", "gs:/bucket/run", "gs://", "GS://bucket"])
def test_another_address_does_not_become_a_local_folder(address):
    with pytest.raises(af.UserError, match="gs://BUCKET/FOLDER"):
        as_path(address)


def test_the_evaluate_command_looks_in_the_bucket(folder, capsys):
    assert main(["evaluate", "gs://bucket/run"]) == 2
    assert "gs://bucket/run does not exist" in capsys.readouterr().err


def test_missing_credentials_get_a_message(folder, monkeypatch):
    def refuse(*_):
        raise RuntimeError("Anonymous caller, 401")

    monkeypatch.setattr(Bucket, "exists", refuse)
    with pytest.raises(af.UserError, match=r"cannot be reached \(RuntimeError: Anonymous caller"):
        af.runs.load_model("gs://bucket/run")
