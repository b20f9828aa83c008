"""One of two processes: `PRESET=paper python -m tests.devices.process FOLDER PORT ID`.

Starting takes long, so one pair plays all scenes. It prints what each came to, as JSON.
"""

import contextlib
import dataclasses
import io
import json
import os
import signal
import sys
from pathlib import Path

import jax

import autoformer_jax as af
from autoformer_jax.cli.main import main
from autoformer_jax.training.trainer import Trainer
from tests.devices.ten_steps import TEN_STEPS
from tests.samples import changed

CONFIG = TEN_STEPS[os.environ["PRESET"]]
TWO_EPOCHS = changed(CONFIG, train={"max_steps": None})
SWEEP = dataclasses.replace(CONFIG, sweep=af.SweepConfig(over={"train.seed": [2, 1, 0]}))


def get_config():
    return CONFIG


def command(folder, port, process):
    flags = f"--distributed --coordinator=127.0.0.1:{port} --num_processes=2 --process_id={process}"
    with contextlib.redirect_stdout(io.StringIO()) as table:
        status = main(["train", f"--config={__file__}", f"--workdir={folder}", *flags.split()])
    return status, table.getvalue()


def terminated(folder, process):
    """Process 1 gets SIGTERM before the dispatch from step 12, and process 0 much later."""
    dispatch, fed = Trainer.dispatch, []

    def spy(trainer, state, rows, origins, *others):
        own = sorted(origins.addressable_shards, key=lambda shard: shard.index[0].start)
        fed.append([int(origin) for shard in own for origin in shard.data[:, 0]])
        if state.step.addressable_data(0) == (12 if process else 20):
            os.kill(os.getpid(), signal.SIGTERM)
        return dispatch(trainer, state, rows, origins, *others)

    Trainer.dispatch = spy
    try:
        af.runs.train(TWO_EPOCHS, folder)
    except af.Stopped as stop:
        return str(stop), fed[0]
    finally:
        Trainer.dispatch = dispatch


def refusal(config, folder):
    try:
        af.runs.train(config, folder)
    except af.UserError as error:
        return str(error)


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    # Each has a folder of its own, as if on its own disk.
    root, port, process = Path(sys.argv[1], sys.argv[3]), sys.argv[2], int(sys.argv[3])
    scenes = {
        "command": command(root / "ten", port, process),
        "terminated": terminated(root / "stopped", process),
        "resumed": af.runs.train(TWO_EPOCHS, root / "stopped"),
        "unequal": refusal(changed(TWO_EPOCHS, train={"seed": process}), root / "unequal"),
        "other": refusal(changed(CONFIG, train={"seed": 5}), root / "ten"),
        "sweep": af.sweeps.run(SWEEP, root / "sweep").to_dict("list"),
    }
    print(json.dumps(scenes))
