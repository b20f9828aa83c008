import re
import socket

import jax
import pytest
from jax import lax

from autoformer_jax.cli.main import main
from autoformer_jax.runs import checks
from autoformer_jax.training import checkpoint, sharding
from tests.processes import run_pair
from tests.samples import files

PARTS = ["devices", "parity", "storage", "speed", "forecast"]


def verdicts(output):
    return dict(re.findall(r"^(\w+) +(ok|FAILED) ", output, re.MULTILINE))


@pytest.fixture
def check(monkeypatch, capsys, tmp_path):
    """Runs the command with only the named slow parts, and returns its status and its output."""

    def run(*slow_parts, workdir=tmp_path):
        for name in {"parity", "speed", "forecast"} - set(slow_parts):
            monkeypatch.setattr(checks, f"check_{name}", lambda mesh: "Left out.")
        return main(["check", f"--workdir={workdir}"]), capsys.readouterr().out

    return run


@pytest.mark.slow
def test_a_sound_machine_passes_every_part(check, monkeypatch):
    monkeypatch.setattr(sharding, "all_devices", lambda: jax.devices()[:3])
    status, output = check("parity", "speed", "forecast")
    assert (status, verdicts(output)) == (0, dict.fromkeys(PARTS, "ok"))
    assert f"3 CPU devices on {socket.gethostname()}" in output
    assert re.search(r"on 33 windows takes [\d.]+ ms", output)


@pytest.mark.parametrize(
    ("precision", "verdict"),
    [(None, "ok"), pytest.param("tensorfloat32", "FAILED", marks=pytest.mark.slow)],
)
def test_parity_on_a_device_that_rounds_as_a_gpu_does(check, monkeypatch, precision, verdict):
    bind = lax.dot_general_p.bind

    def rounding(*factors, precision, **options):
        if precision != (lax.Precision.HIGHEST,) * 2:
            factors = [lax.reduce_precision(x, exponent_bits=8, mantissa_bits=10) for x in factors]
        return bind(*factors, precision=precision, **options)

    monkeypatch.setattr(lax.dot_general_p, "bind", rounding)
    with jax.default_matmul_precision(precision):
        status, output = check("parity")
    assert (status, verdicts(output)["parity"]) == (2 if precision else 0, verdict)
    assert ("Unset JAX_DEFAULT_MATMUL_PRECISION" in output) == bool(precision)
    if precision:
        jax.clear_caches()  # They hold products that round.


@pytest.mark.parametrize("workdir", [".", "new/folder"])
def test_the_work_folder_is_left_as_it_was(check, tmp_path, workdir):
    (tmp_path / "checkpoints" / "1").mkdir(parents=True)
    (tmp_path / "checkpoints" / "1" / "mine").write_text("mine")
    before = files(tmp_path), sorted(tmp_path.rglob("*"))
    status, output = check(workdir=tmp_path / workdir)
    assert (status, verdicts(output)["storage"]) == (0, "ok")
    assert (files(tmp_path), sorted(tmp_path.rglob("*"))) == before


def test_a_folder_that_cannot_be_written_fails_and_the_rest_goes_on(check, tmp_path):
    (tmp_path / "file").write_text("mine")
    status, output = check(workdir=tmp_path / "file" / "run")
    assert (status, verdicts(output)) == (2, dict.fromkeys(PARTS, "ok") | {"storage": "FAILED"})
    assert "give another --workdir" in output


def test_a_save_that_fails_leaves_nothing_in_the_bucket(check, bucket, monkeypatch):
    def write(path, _):
        (path / "half").write_text("half")
        raise ValueError("PERMISSION_DENIED")

    monkeypatch.setattr(checkpoint, "_write", write)
    status, output = check(workdir="gs://bucket/run")
    assert (status, verdicts(output)["storage"], bucket.store) == (2, "FAILED", {})
    assert "PERMISSION_DENIED" in output


@pytest.mark.slow
def test_two_processes_report_once_and_fail_together(tmp_path):
    (tmp_path / "file").touch()

    def arguments(port, process):
        flags = f"--coordinator=127.0.0.1:{port} --num_processes=2 --process_id={process}".split()
        return [
            "-m",
            "autoformer_jax",
            "check",
            f"--workdir={tmp_path}/file",
            "--distributed",
            *flags,
        ]

    statuses, (first, second) = run_pair(arguments)
    assert statuses == [2, 2]
    assert verdicts(first) == dict.fromkeys(PARTS, "ok") | {"storage": "FAILED"}
    assert "2 CPU devices of 2 processes" in first
    assert not verdicts(second)
