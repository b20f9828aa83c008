"""What a measurement is asked for, and the processes that it times."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Literal, get_args

from autoformer_jax.errors import UserError

Part = Literal["step", "waiting", "fit", "sweep", "panel", "length", "corpus"]
Size = Literal["small", "paper", "long"]
Figures = dict[str, Any]
CHECKOUT = Path(__file__).parents[2]


@dataclasses.dataclass(frozen=True)
class Arguments:
    """Time this package on the devices that JAX finds. It needs Linux and an idle machine."""

    peer_python: Path | None = None
    """The Python that has neuralforecast and chronos-forecasting. None: ours alone."""
    beside: Path | None = None
    """Another checkout of this package, to time in turns with this one."""
    parts: tuple[Part, ...] = get_args(Part)
    """What to measure."""
    output: Path | None = None
    """Also write the figures into this JSON file, after each part."""
    plot: Path | None = None
    """Draw the part `length` into this .png, .svg or .pdf file."""
    sizes: tuple[Size, ...] = get_args(Size)
    """Of the paper's model, in the part `step`."""
    rounds: int = 3
    """Turns that each side takes at a step, or at a short command."""
    bfloat16: bool = False
    """Add both sides' steps in bfloat16."""
    peer_compile: bool = False
    """Add the peer's step under torch.compile, which takes minutes for each size."""

    @property
    def checkouts(self) -> dict[str, Path]:
        """The source of each of our sides."""
        return {"ours": CHECKOUT} | ({"beside": self.beside.resolve()} if self.beside else {})


@dataclasses.dataclass(frozen=True)
class Workplace:
    """A folder with a compilation cache of its own, in which Python runs a checkout's package."""

    folder: Path
    checkout: Path = CHECKOUT
    python: Path | str = sys.executable

    def timed(self, *words: object) -> Figures:
        """Runs Python, and returns its times and its peak memory, with any JSON that it prints."""
        places = {"PYTHONPATH": str(self.checkout)}
        if self.python == sys.executable:  # The peer keeps its downloads where they are.
            places["XDG_CACHE_HOME"] = str(self.folder / "cache")
        line, start = [str(x) for x in (self.python, "-P", *words)], time.perf_counter()
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            process = subprocess.Popen(
                line, cwd=self.folder, env=os.environ | places, stdout=out, stderr=err
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - start, status
            out.seek(0)
            err.seek(0)
            if status:
                raise UserError(f"This failed: {' '.join(line)}\n{err.read()[-2000:]}")
            printed = json.loads(text) if (text := out.read()).startswith("{") else {}
        cpu_seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
        return {"seconds": seconds, "cpu_seconds": cpu_seconds, "peak_mib": peak, **printed}

    def command(self, *words: object) -> Figures:
        """Does that for `autoformer`."""
        return self.timed("-m", "autoformer_jax", *words)

    def program(self, name: str, *arguments: object) -> Figures:
        """Does that for a function of programs.py."""
        return self.timed(Path(__file__).with_name("programs.py"), name, json.dumps(arguments))

    def within(self, name: str, **changes: Any) -> "Workplace":
        """Returns a new one in a folder within this one's, whose cache is empty."""
        (self.folder / name).mkdir()
        return dataclasses.replace(self, folder=self.folder / name, **changes)
