"""The lock on a file system that has no flock."""

import errno
import fcntl
import shutil

import pytest

import autoformer_jax as af
from autoformer_jax.storage import lock
from autoformer_jax.storage.files import as_path


@pytest.fixture(
    autouse=True, params=[errno.ENOSYS, pytest.param(errno.EOPNOTSUPP, marks=pytest.mark.slow)]
)
def _no_flock(request, monkeypatch):
    def flock(*_):
        raise OSError(request.param, "No flock here")

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.2)


def test_a_living_writer_keeps_others_out_and_a_killed_one_does_not(tmp_path):
    with lock.sole_writer(as_path(tmp_path / "run")) as check:
        with pytest.raises(af.UserError, match="Another run is writing"):
            lock.sole_writer(as_path(tmp_path / "run")).__enter__()
        check()
        # The copy holds what a kill at this moment would leave.
        shutil.copytree(
            tmp_path / "run", tmp_path / "killed", ignore=shutil.ignore_patterns("*.partial")
        )
    assert (tmp_path / "killed" / ".lease").exists()
    with lock.sole_writer(as_path(tmp_path / "killed")) as check:
        check()
    assert not (tmp_path / "killed" / ".lease").exists()
