"""Signals, kills and second writers. AUTOFORMER_KILLS=20 runs the long form."""

import os
import random
import signal
import subprocess
import sys
import time

import pytest

import autoformer_jax as af
from tests.samples import DEFAULT_RUN, ROOT, TINY_RUN, changed, metrics, newest

pytestmark = pytest.mark.usefixtures("no_run_plots")

KILLS = int(os.environ.get("AUTOFORMER_KILLS", 2))
LONG_RUN = changed(DEFAULT_RUN, train={"epochs": max(KILLS, 4), "checkpoint_every": 4})


def get_config():
    return LONG_RUN


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, af.runs.train(LONG_RUN, folder)


def assert_ends_as_unbroken(folder, unbroken):
    results = af.runs.train(LONG_RUN, folder)
    assert results | {"resumed_from": None} == unbroken[1]
    assert newest(folder).checksum() == newest(unbroken[0]).checksum()  # Every bit of the state.
    assert metrics(folder) == metrics(unbroken[0])
    return results


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_a_run_killed_at_random_moments_ends_bit_for_bit_as_an_unbroken_one(unbroken, tmp_path):
    command = [sys.executable, "-m", "experiments.train", f"--config={__file__}"]
    rng, kills_in_mid_save = random.Random(0), 0

    def saved():
        return set(tmp_path.glob("checkpoints/*[0-9]"))

    def saving():
        return any(tmp_path.glob("checkpoints/*tmp*"))

    for kill in range(KILLS):
        before = saved()
        with subprocess.Popen([*command, f"--workdir={tmp_path}"], cwd=ROOT) as process:
            try:
                if kill % 4 == 3:  # While it starts, restores or compiles.
                    time.sleep(rng.uniform(3, 12))
                    continue
                wait_for(lambda before=before: saved() - before, process)
                if kill % 2 == 0:
                    wait_for(saving, process)
                time.sleep(rng.uniform(0, 0.02 if kill % 2 == 0 else 0.5))
                process.send_signal(signal.SIGSTOP)
                with pytest.raises(af.UserError, match="Another run is writing"):
                    af.runs.train(LONG_RUN, tmp_path)
            finally:
                process.kill()
        assert process.returncode == -signal.SIGKILL
        kills_in_mid_save += saving()

    print(f"{kills_in_mid_save} of {KILLS} kills came in mid-save.")
    assert kills_in_mid_save
    assert assert_ends_as_unbroken(tmp_path, unbroken)["resumed_from"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_the_step_at_hand(tmp_path, number):
    def send(row):
        if row["step"] == 12:
            signal.raise_signal(number)

    handler = signal.getsignal(number)
    with pytest.raises(af.Stopped, match="Step 16 is saved") as stop:
        af.runs.train(TINY_RUN, tmp_path, on_metrics=send)
    assert (stop.value.signal, newest(tmp_path).number) == (number, 16)
    assert signal.getsignal(number) == handler
