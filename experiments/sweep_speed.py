"""Times a sweep of 16 members beside 16 separate runs of the same length.

python -m experiments.sweep_speed --output=sweep_speed.json
"""

import dataclasses
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import autoformer_jax as af  # This loads no JAX, which the command must set up first.
from autoformer_jax.cli import main

_OVER: dict[str, list[Any]] = {
    "model.window": [13, 49],
    "model.lags": [4, 8],
    "train.learning_rate": [1e-3, 3e-3],
    "train.seed": [0, 1],
}
_TIMED_DISPATCHES = 5


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Time a sweep of the demo beside its members' separate runs. Use an idle machine."""

    steps: int = 100
    """Steps of each run in the timing of whole commands. 0: leave that part out."""
    output: Path | None = None
    """Also write the figures to this JSON file."""


def command(argv: Sequence[str], prog: str) -> None:
    from autoformer_jax.cli.flags import parse_flags

    arguments = parse_flags(Arguments, argv, prog)
    config = af.Config(sweep=af.SweepConfig(over=_OVER))
    # The commands come first: once this process has opened an accelerator, they cannot.
    figures = _whole_commands(config, arguments.steps) if arguments.steps else {}
    figures |= _steps_alone(config)
    text = json.dumps(figures, indent=2) + "\n"
    print(text, end="")
    if arguments.output:
        arguments.output.write_text(text)


def _whole_commands(config: "af.Config", steps: int) -> dict[str, Any]:
    """Each side has the compilation cache that the commands use: empty at first, and then warm."""
    from autoformer_jax.sweeps.members import members_of

    def seconds(cache: str, module: str, *flags: str) -> float:
        with tempfile.TemporaryDirectory() as folder:
            line = [
                sys.executable,
                "-m",
                module,
                f"--workdir={folder}",
                f"--train.max_steps={steps}",
            ]
            environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
            start = time.perf_counter()
            subprocess.run([*line, *flags], check=True, stdout=subprocess.DEVNULL, env=environment)
            return time.perf_counter() - start

    flags = [[f"--{name}={x}" for name, x in m.values.items()] for m in members_of(config)]
    figures = {}
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        for cache in ("cold", "warm"):
            figures[cache] = {
                "sweep": seconds(one, "experiments.sweep", "--sweep.over", *config.sweep.axes()),
                "separate": sum(seconds(other, "experiments.train", *own) for own in flags),
            }
    return {"steps": steps, "command_seconds": figures}


def _steps_alone(config: "af.Config") -> dict[str, Any]:
    """The loops that the commands run, without start-up, compiling, validation and saving."""
    import jax

    from autoformer_jax.runs.preparation import build_model
    from autoformer_jax.sweeps.group import shared_model, slot_of
    from autoformer_jax.sweeps.members import members_of
    from autoformer_jax.training.sharding import DeviceMesh
    from autoformer_jax.training.trainer import Slot, Trainer

    mesh, members = DeviceMesh.of(), members_of(config)
    dataset = af.data.load_dataset(config.data, marks=config.model.marks)
    model, settings = shared_model(members, dataset)
    steps = config.train.steps_per_dispatch

    def rate(dispatches: Iterator[object], width: int) -> float:
        times = [time.perf_counter() for _ in itertools.islice(dispatches, _TIMED_DISPATCHES + 1)]
        return width * steps / statistics.median(b - a for a, b in itertools.pairwise(times))

    # Seed and learning rate cost nothing, so every fourth member stands for all.
    alone = []
    for member in members[::4]:
        own = build_model(member.config.model, dataset.shapes)
        slot = Slot.of(own, dataset, member.config.train)
        alone.append(rate(Trainer(own, dataset, slot, mesh).train([slot]), 1))
    rates = {"separate": statistics.harmonic_mean(alone)}
    for width in (1, 16, 32):
        slots = [slot_of(m, dataset, settings[m.number]) for m in (members * 2)[:width]]
        trainer = Trainer(model, dataset, slots[0], mesh, width=width + -width % len(mesh))
        rates[f"sweep_of_{width}"] = rate(trainer.train(slots), width)
    return {
        "devices": f"{len(mesh)} x {jax.devices()[0].device_kind}",
        "member_steps_per_second": rates,
        "cost_of_32_members_over_1": 32 * rates["sweep_of_1"] / rates["sweep_of_32"],
    }


if __name__ == "__main__":
    sys.exit(main.run(command, sys.argv[1:], "python -m experiments.sweep_speed"))
