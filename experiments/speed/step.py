"""Times the paper's step and its forecast beside neuralforecast's."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from typing import Any

from autoformer_jax.errors import UserError
from experiments.speed import step_sides
from experiments.speed.setup import Arguments, Figures

SIZES: dict[str, dict[str, int]] = {
    "small": {"d_model": 64, "d_ff": 256, "context": 96, "horizon": 96},
    "paper": {"d_model": 512, "d_ff": 2048, "context": 96, "horizon": 96},
    "long": {"d_model": 64, "d_ff": 256, "context": 336, "horizon": 720},
}
_OURS, _TASKS = "ours float32", ("train", "infer")
_LEAST_SECONDS = 1.0
# By default glibc returns each large array to the system, and the next one faults in afresh.
_TUNED = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**32)}


class _Side(contextlib.ExitStack):
    """A process that waits for its turn."""

    def __init__(self, name: str, size: dict[str, int], arguments: Arguments) -> None:
        super().__init__()
        self._name, (side, setting) = name, name.split(" ", 1)
        python = arguments.peer_python if side == "peer" else sys.executable
        # The sides share an accelerator, of which JAX would take most of the memory.
        variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} | (
            _TUNED if "tuned" in setting else {}
        )
        variables["PYTHONPATH"] = str(arguments.checkouts.get(side, ""))
        process = subprocess.Popen(
            [
                str(python),
                "-P",
                step_sides.__file__,
                json.dumps({"side": side, "setting": setting} | size),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | variables,
        )
        self._process = self.enter_context(process)
        self.ready = self._answer()

    def time(self, task: str, least_seconds: float) -> dict[str, float]:
        print(json.dumps([task, least_seconds]), file=self._process.stdin, flush=True)
        answer = self._answer()
        time.sleep(0.2)  # Its threads spin for a while after their work.
        return answer

    def _answer(self) -> dict[str, Any]:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise UserError(f"The side {self._name!r} failed, as it says above. See --help.")
        return dict(json.loads(line))


def matrix_flops(size: dict[str, int]) -> float:
    """Of a training step's large products, with the projections folded: one pass and two back."""
    width, decoder = size["d_model"], size["context"] // 2 + size["horizon"]
    feed_forward, block = 2 * width * size["d_ff"], 2 * width**2
    per_window = 2 * size["context"] * (feed_forward + block) + decoder * (feed_forward + 2 * block)
    return 3 * 2 * step_sides.BATCH * per_window


def measure(arguments: Arguments) -> Figures:
    """Returns the `summary` of each size, with each side's own figures."""
    sides = {size: _sides_at(SIZES[size], arguments) for size in arguments.sizes}
    return {size: summary(SIZES[size], own) | {"sides": own} for size, own in sides.items()}


def _sides_at(size: dict[str, int], arguments: Arguments) -> Figures:
    """The figures of each side, by its name. The sides take turns, so that noise meets all."""
    names = [f"{side} float32" for side in arguments.checkouts] + [
        "ours bfloat16"
    ] * arguments.bfloat16
    if arguments.peer_python:
        names += ["peer float32", "peer float32 tuned"]
        names += ["peer float32 compile tuned"] * arguments.peer_compile
        names += ["peer bfloat16 tuned"] * arguments.bfloat16
    with contextlib.ExitStack() as stack:
        sides, figures = {}, {}
        for name in names:
            sides[name] = stack.enter_context(_Side(name, size, arguments))
            first = {f"first_{task}_ms": sides[name].time(task, 0)["ms"] for task in _TASKS}
            figures[name] = sides[name].ready | first
        turns = [(name, task) for task in _TASKS for name in names]
        rounds = [
            {(name, task): sides[name].time(task, _LEAST_SECONDS) for name, task in turns}
            for _ in range(arguments.rounds)
        ]
        sides[_OURS].time("multiply", 0)  # It comes last, after the peak memory is read.
        figures[_OURS]["multiply_ms"] = sides[_OURS].time("multiply", _LEAST_SECONDS)["ms"]
    for name, task in turns:
        figures[name][f"{task}_ms"] = statistics.median(each[name, task]["ms"] for each in rounds)
        if task == "infer":
            figures[name]["peak_mib"] = rounds[-1][name, task]["peak_mib"]
    return figures


def summary(size: dict[str, int], sides: Figures) -> Figures:
    """Returns each other side's times and memory over ours, and our share of the matrix rate."""
    ours = sides[_OURS]
    rate = 2 * step_sides.MATRIX**3 / ours["multiply_ms"] / 1e6
    ratios = {
        name: {key: own[key] / ours[key] for key in ("train_ms", "infer_ms", "peak_mib")}
        for name, own in sides.items()
        if name != _OURS
    }
    share = matrix_flops(size) / ours["train_ms"] / 1e6 / rate
    return {"over_ours": ratios, "matrix_gflops": rate, "matrix_rate_share": share}
