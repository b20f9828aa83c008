"""Times what a user waits for: start-up, a forecast, a service's calls, the demo and a wide line.

python -m experiments.waiting [--beside=CHECKOUT]

With --beside, the package in another checkout takes turns with this one. Use an idle machine.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

_ROWS, _CALLS, _TURNS = 3000, 1000, 3
_COMMAND = ("-m", "autoformer_jax")


def load(rows: int, columns: int = 1) -> pd.DataFrame:
    """Returns hourly series with a daily wave."""
    noise = np.random.default_rng(0).normal(size=(rows, columns))
    table = pd.DataFrame(100 + 10 * np.sin(np.arange(rows) * np.pi / 12)[:, None] + noise)
    return table.add_prefix("load").assign(time=pd.date_range("2024", periods=rows, freq="h"))


def serve() -> dict[str, float]:
    """Calls `predict` on a fixed history, and then on one that grows by a row each time."""
    import psutil

    import autoformer_jax as af

    forecaster, table = af.Forecaster.load("run", verbose=False), load(_ROWS + _CALLS)

    def milliseconds(lengths: Any) -> float:
        times = []
        for rows in lengths:
            start = time.perf_counter()
            forecaster.predict(table[:rows], levels=[80])
            times.append(time.perf_counter() - start)
            if sum(times[1:]) > 40:
                break
        return 1000 * statistics.mean(times[1:])

    fixed, before = milliseconds([_ROWS] * 200), psutil.Process().memory_info().rss
    growing = milliseconds(range(_ROWS, _ROWS + _CALLS))
    added = (psutil.Process().memory_info().rss - before) / 1e6
    return {"fixed_ms": fixed, "growing_ms": growing, "added_mb": added}


def wide_line() -> dict[str, float]:
    """Fits the line to a table of the size of the benchmark traffic, and saves it."""
    import autoformer_jax as af

    table, start = load(17_544, 862), time.process_time()
    af.Forecaster(96, model=af.models.LineConfig(), verbose=False).fit(table).save("line")
    size = sum(file.stat().st_size for file in Path("line").rglob("*"))
    return {"cpu_seconds": time.process_time() - start, "saved_mb": size / 1e6}


def timed(checkout: Path, folder: Path, *words: str) -> dict[str, Any]:
    """Runs Python in the folder, with that checkout's package and the folder's own cache."""
    places = {"PYTHONPATH": str(checkout), "XDG_CACHE_HOME": str(folder / "cache")}
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(
        [sys.executable, *words], cwd=folder, env=os.environ | places, capture_output=True
    )
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        return {"failed": done.stderr.decode()[-200:]}
    if words[0] == __file__:
        return dict(json.loads(done.stdout))
    return {"seconds": seconds, "cpu_seconds": sum(after[:2]) - sum(before[:2])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", type=Path)
    parser.add_argument("--part", choices=("serve", "wide_line"), help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.part:
        print(json.dumps({"serve": serve, "wide_line": wide_line}[arguments.part]()))
        return
    fit = "train", "--data.path=load.csv", "--data.horizon=24", "--workdir=run"
    tasks: dict[
        str, tuple[Any, ...]
    ] = {  # Each has its count of turns, and is reported by the fastest.
        "The demo, cold": (1, *_COMMAND, "train"),
        "A fit": (1, *_COMMAND, *fit),
        "Importing the libraries": (_TURNS, "-c", "import jax.numpy, pandas, flax.nnx"),
        "--help": (_TURNS, *_COMMAND, "--help"),
        "forecast, pretrained": (_TURNS, *_COMMAND, "forecast", "load.csv", "--horizon=24"),
        "forecast, fitted": (_TURNS, *_COMMAND, "forecast", "run", "load.csv"),
        "A service": (1, __file__, "--part=serve"),
        "The line for 862 columns": (1, __file__, "--part=wide_line"),
    }
    sides = {"ours": Path(__file__).parents[1]} | (
        {"beside": arguments.beside.resolve()} if arguments.beside else {}
    )
    with tempfile.TemporaryDirectory() as scratch:
        for side, checkout in sides.items():
            Path(scratch, side).mkdir()
            load(_ROWS).to_csv(Path(scratch, side, "load.csv"), index=False)
            # An installed package has its bytecode.
            timed(checkout, checkout, "-m", "compileall", "autoformer_jax")
        for task, (turns, *words) in tasks.items():
            for side, checkout in sides.items():
                runs = [timed(checkout, Path(scratch, side), *words) for _ in range(turns)]
                best = min(runs, key=lambda run: run.get("seconds", 0))
                print(json.dumps({"task": task, "side": side, **best}), flush=True)


if __name__ == "__main__":
    main()
