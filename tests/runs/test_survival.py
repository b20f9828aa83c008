"""Signals, kills and second writers. AUTOFORMER_KILLS=20 runs the long form."""

import os
import random
import signal
import subprocess
import sys
import time

import pytest

import autoformer_jax as af
from tests.samples import (
    FIXTURES,
    PAPER_THEN_DEFAULT,
    PRESETS,
    ROOT,
    TINY_RUN,
    changed,
    metrics,
    newest,
)
from tests.streams.samples import run_on

pytestmark = pytest.mark.usefixtures("no_run_plots")

KILLS = int(os.environ.get("AUTOFORMER_KILLS", 2))
LENGTH = {"epochs": max(KILLS, 4), "patience": 99, "checkpoint_every": 4}


def get_config():
    if os.environ["PRESET"] == "corpus":
        return run_on(FIXTURES / "corpus_v1", PRESETS["default"], **LENGTH)
    return changed(PRESETS[os.environ["PRESET"]], train=LENGTH)


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.mark.parametrize("preset", [*PAPER_THEN_DEFAULT, "corpus"])
@pytest.mark.slow
def test_a_run_killed_at_random_moments_ends_bit_for_bit_as_an_unbroken_one(
    preset, tmp_path, tmp_path_factory, monkeypatch
):
    monkeypatch.setenv("PRESET", preset)
    config, unbroken = get_config(), tmp_path_factory.mktemp("unbroken")
    expected = af.runs.train(config, unbroken)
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
                    af.runs.train(config, tmp_path)
            finally:
                process.kill()
        assert process.returncode == -signal.SIGKILL
        kills_in_mid_save += saving()

    print(f"{kills_in_mid_save} of {KILLS} kills came in mid-save.")
    assert kills_in_mid_save
    results = af.runs.train(config, tmp_path)
    assert results["resumed_from"]
    assert results | {"resumed_from": None} == expected
    assert newest(tmp_path).checksum() == newest(unbroken).checksum()  # Every bit of the state.
    assert metrics(tmp_path) == metrics(unbroken)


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
