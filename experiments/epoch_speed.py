"""Times what a run spends outside its steps: the start, and an epoch's validation and saving.

python -m experiments.epoch_speed --config=experiments/configs/etth1.py
"""

import dataclasses
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import numpy as np

from autoformer_jax.cli import main


def first_step(argv: Sequence[str], cache: Path) -> float:
    """Seconds from the command's start to the line of metrics of its first step."""
    with tempfile.TemporaryDirectory() as folder:
        flags = [*argv, f"--workdir={folder}", "--train.max_steps=2", "--train.checkpoint_every=1"]
        metrics, start = Path(folder, "metrics.jsonl"), time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-m", "experiments.train", *flags],
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)},
            stdout=subprocess.DEVNULL,
        ) as process:
            while process.poll() is None and not (metrics.exists() and metrics.stat().st_size):
                time.sleep(0.01)
            seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(process.returncode)
    return seconds


def epoch_and_steps(argv: Sequence[str], prog: str) -> tuple[float, float]:
    """Median seconds of the epochs after the first: whole, and within the compiled steps."""
    import jax

    from autoformer_jax import runs
    from autoformer_jax.cli.launch import Launch, parse_launch
    from autoformer_jax.training.trainer import Trainer

    config, stepping, ends = parse_launch(Launch, argv, prog), [0.0], []
    config = dataclasses.replace(config, train=dataclasses.replace(config.train, epochs=4))
    dispatch = Trainer.dispatch

    def timed(trainer: Trainer, *arguments: object) -> object:
        start = time.perf_counter()
        result = jax.block_until_ready(dispatch(trainer, *arguments))
        stepping[0] += time.perf_counter() - start
        return result

    def note(row: dict[str, object]) -> None:
        if "validation_mse" in row:
            ends.append((time.perf_counter(), stepping[0]))

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Trainer, "dispatch", timed):
        runs.train(config, folder, on_metrics=note)
    whole, steps = (statistics.median(np.diff(marks)) for marks in zip(*ends, strict=True))
    return whole, steps


def command(argv: Sequence[str], prog: str) -> None:
    whole, steps = epoch_and_steps(argv, prog)
    print(f"An epoch: {whole:.2f} s, which is {whole / steps:.3f} times its steps' {steps:.2f} s.")
    with tempfile.TemporaryDirectory() as cache:
        for state in ("cold", "warm"):
            print(f"The first step, with a {state} cache: {first_step(argv, Path(cache)):.1f} s.")


if __name__ == "__main__":
    sys.exit(main.run(command, sys.argv[1:], "python -m experiments.epoch_speed"))
