import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from autoformer_jax.data.streams import shards
from autoformer_jax.forecaster import store
from autoformer_jax.runs import folder as work_folder
from autoformer_jax.sweeps import folder as sweep_folder
from tests.manual.examples import blocks, run_commands, run_python
from tests.samples import ROOT


@pytest.mark.slow
def test_the_corpus_page_learns_its_wave_from_a_mix_of_sources():
    names = run_python("docs/corpus.md")
    wave = 50 + 9 * np.sin(2 * np.pi * np.arange(72) / 12)
    forecast = names["forecaster"].predict(pd.DataFrame({"y": wave[:60]}))["forecast"]
    np.testing.assert_allclose(forecast, wave[60:], atol=1)
    assert names["batch"].target.shape == (20, 12, 1)


@pytest.mark.slow
def test_the_corpus_pages_commands_run_as_written(capsys):
    run_commands("docs/corpus.md")
    assert "2024-01-29 23:00:00,load," in capsys.readouterr().out


def run_script(script):
    """Runs a whole shell block, ends any process that it leaves, and returns what it printed."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with subprocess.Popen(
        ["bash", "-c", script],
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            return shell.communicate(timeout=500)[0]
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)


@pytest.mark.slow
def test_the_rehearsal_starts_on_four_devices_and_resumes_in_two_processes():
    Path("experiments").symlink_to(ROOT / "experiments")
    one_process, two_processes = blocks("docs/scale.md", "sh")
    results = Path("runs/rehearsal/results.json")

    assert "on 4 CPU devices, in runs/rehearsal" in run_script(one_process)
    first = json.loads(results.read_text())
    assert (first["resumed_from"], first["steps"]) == (None, 10)

    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    output = run_script(two_processes.replace("127.0.0.1:12355", address))
    assert "on 4 CPU devices of 2 processes" in output
    assert output.count("The results, the checkpoints") == 1
    second = json.loads(results.read_text())
    assert (second["resumed_from"], second["steps"]) == (10, 20)
    assert second["validation"]["mse"] < first["validation"]["mse"]


def test_the_formats_page_reads_the_shipped_weights_from_a_saved_forecaster():
    names = run_python("docs/formats.md")
    assert names["record"]["data"]["horizon"] == 24
    with np.load(ROOT / "autoformer_jax/models/zero_shot/weights.npz") as shipped:
        for name, weights in shipped.items():
            np.testing.assert_array_equal(names["arrays"][f"params.{name}"], weights)


def test_the_formats_page_gives_the_versions_that_are_written():
    page = (ROOT / "docs" / "formats.md").read_text(encoding="utf-8")
    listed = {name: int(x) for name, x in re.findall(r"\| `(\w+)\.json` \| (\d+) \|", page)}
    assert listed == {
        "config": work_folder.FORMAT_VERSION,
        "sweep": sweep_folder.FORMAT_VERSION,
        "forecaster": store.FORMAT_VERSION,
        "corpus": shards.FORMAT_VERSION,
    }
