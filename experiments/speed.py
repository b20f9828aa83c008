"""Times the paper's model beside neuralforecast's, on Linux.

python -m experiments.speed --peer_python=PATH --output=speed.json
"""

import contextlib
import dataclasses
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from autoformer_jax.cli import main
from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.cli.process import usable_cores
from autoformer_jax.errors import UserError, require_integer
from experiments import speed_sides

Size = Literal["small", "paper", "long"]

SIZES: dict[str, dict[str, int]] = {
    "small": {"d_model": 64, "d_ff": 256, "context": 96, "horizon": 96},
    "paper": {"d_model": 512, "d_ff": 2048, "context": 96, "horizon": 96},
    "long": {"d_model": 64, "d_ff": 256, "context": 336, "horizon": 720},
}
_TASKS = ("train", "infer")
_LEAST_SECONDS = 1.0
# By default glibc returns each large array to the system, and the next one faults in afresh.
_TUNED = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**32)}


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Time training and inference beside neuralforecast's Autoformer. Use an idle machine."""

    peer_python: Path
    """The Python of another environment, after `pip install torch==2.13.0 neuralforecast`."""
    output: Path | None = None
    """Also write the figures to this JSON file."""
    sizes: tuple[Size, ...] = ("small", "paper", "long")
    rounds: int = 3
    """Times that each side takes its turn."""
    bfloat16: bool = False
    """Add both sides in bfloat16."""
    peer_compile: bool = False
    """Add the peer under torch.compile, which takes minutes for each size."""
    peer_tuned: bool = False
    """Add the peer with glibc's allocator tuned, and tune it for the two above."""
    peer_device: str = "cpu"
    """Such as cuda. Ours runs on JAX's default devices."""


class _Side(contextlib.ExitStack):
    """A process that waits for its turn."""

    def __init__(self, python: Path | str, work: dict[str, Any]) -> None:
        super().__init__()
        self._name = f"{work['side']} {work['setting']}"
        process = subprocess.Popen(
            [python, "-P", speed_sides.__file__, json.dumps(work)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | (_TUNED if "tuned" in work["setting"] else {}),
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
    return 3 * 2 * speed_sides.BATCH * per_window


def measure(size: Size, arguments: Arguments) -> dict[str, Any]:
    """The figures of each side, by its name. The sides take turns, so that noise meets all."""
    tuned = " tuned" * arguments.peer_tuned
    names = ["peer float32", "ours float32"] + ["peer float32 tuned"] * arguments.peer_tuned
    names += [f"peer float32 compile{tuned}"] * arguments.peer_compile
    names += ["ours bfloat16", f"peer bfloat16{tuned}"] * arguments.bfloat16
    with contextlib.ExitStack() as stack:
        sides, figures = {}, {}
        for name in names:
            side, setting = name.split(" ", 1)
            work = {"side": side, "setting": setting, "device": arguments.peer_device}
            python = sys.executable if side == "ours" else arguments.peer_python
            sides[name] = stack.enter_context(_Side(python, work | SIZES[size]))
            first = {f"first_{task}_ms": sides[name].time(task, 0)["ms"] for task in _TASKS}
            figures[name] = sides[name].ready | first
        turns = [(name, task) for task in _TASKS for name in names] + [("ours float32", "multiply")]
        rounds = [
            {(name, task): sides[name].time(task, _LEAST_SECONDS) for name, task in turns}
            for _ in range(arguments.rounds)
        ]
    for name, task in turns:
        times = [each[name, task]["ms"] for each in rounds]
        spread = {"median": statistics.median(times), "min": min(times), "max": max(times)}
        figures[name][f"{task}_ms"] = spread
        if task == "infer":
            figures[name]["peak_mib"] = rounds[-1][name, task]["peak_mib"]
    return figures


def summarise(measured: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The ratios of the medians, by size."""
    summary: dict[str, Any] = {}
    for size, sides in measured.items():
        train, infer = ({k: v[f"{task}_ms"]["median"] for k, v in sides.items()} for task in _TASKS)
        ours, peer = "ours float32", "peer float32"
        rate = 2 * speed_sides.MATRIX**3 / sides[ours]["multiply_ms"]["min"] / 1e6
        ratios = {
            "train_speedup": train[peer] / train[ours],
            "inference_speedup": infer[peer] / infer[ours],
            "peak_memory_ratio": sides[ours]["peak_mib"] / sides[peer]["peak_mib"],
            "compile_seconds": sides[ours]["compile_seconds"],
            "matrix_gflops": rate,
            "matrix_rate_share": matrix_flops(SIZES[size]) / train[ours] / 1e6 / rate,
        }
        if "ours bfloat16" in sides:
            ratios["bfloat16_train_speedup"] = train[peer] / train["ours bfloat16"]
        for name, ratio in ratios.items():
            summary.setdefault(name, {})[size] = round(ratio, 2)
    return summary


def command(argv: Sequence[str], prog: str) -> None:
    arguments = parse_flags(Arguments, argv, prog)
    require_integer("--rounds", arguments.rounds, 1)
    summary = summarise(measured := {str(s): measure(s, arguments) for s in arguments.sizes})
    print(json.dumps(summary, indent=2))
    if arguments.output:
        models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        machine = {"cpu": models[0] if models else platform.machine(), "cores": usable_cores()}
        report = summary | machine | {"rounds": arguments.rounds, "sides": measured}
        arguments.output.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    sys.exit(main.run(command, sys.argv[1:], "python -m experiments.speed"))
