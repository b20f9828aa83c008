"""Measures the parts one after another, each in processes of its own."""

import json
import platform
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from autoformer_jax.cli.flags import parse_flags
from autoformer_jax.cli.process import usable_cores
from autoformer_jax.errors import UserError, require_integer
from experiments.speed import commands, step
from experiments.speed.setup import Arguments, Figures, Workplace

_PARTS: dict[str, Callable[[Arguments, Workplace], Figures]] = {
    "step": lambda arguments, _: step.measure(arguments),
    "waiting": commands.waiting,
    "fit": commands.fit,
    "sweep": commands.sweep,
    "panel": commands.panel,
    "length": commands.length,
    "corpus": commands.corpus,
}


def measure(arguments: Arguments) -> None:
    """Prints the figures of each part as it ends. This process leaves the devices to the parts."""
    require_integer("--rounds", arguments.rounds, 1)
    if arguments.peer_python and not arguments.peer_python.exists():
        raise UserError(f"--peer_python is {arguments.peer_python}, which does not exist.")
    with tempfile.TemporaryDirectory() as folder:
        place = Workplace(Path(folder))
        for checkout in arguments.checkouts.values():  # An installed package has its bytecode.
            place.timed("-m", "compileall", "-q", checkout / "autoformer_jax")
        names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        machine = {"cpu": names[0] if names else platform.machine(), "cores": usable_cores()}
        figures = {"machine": machine | place.program("versions")["versions"]}
        for name in arguments.parts:
            found = json.dumps(_PARTS[name](arguments, place.within(name)))
            figures[name] = json.loads(found, parse_float=lambda x: float(f"{float(x):.3g}"))
            print(json.dumps({name: figures[name]}, indent=1), flush=True)
            if arguments.output:
                arguments.output.write_text(json.dumps(figures, indent=1) + "\n")


def main(argv: Sequence[str]) -> None:
    try:
        measure(parse_flags(Arguments, argv, "python -m experiments.speed"))
    except UserError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main(sys.argv[1:])
