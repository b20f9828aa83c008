"""Times the way from a CSV file to windows on the device, and measures its peak memory.

python -m experiments.table_speed
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

import autoformer_jax as af

# The series in each layout, and their step.
_LAYOUTS = {"one series by the minute": (1, "min"), "500 hourly meters": (500, "h")}


def _write(path: Path, rows: int, series: int, step: str) -> None:
    times = pd.date_range("2010-01-01", periods=rows // series, freq=step)
    values = np.random.default_rng(0).normal([1000, 15], [50, 5], (rows, 2)).round(2)
    table = pd.DataFrame(values, columns=["load", "temperature"])
    table.insert(0, "time", np.tile(times.astype(str), series))
    if series > 1:
        table.insert(0, "meter", np.repeat([f"m{i}" for i in range(series)], len(times)))
    table.to_csv(path, index=False)


def _load(path: Path) -> tuple[float, float]:
    """Seconds, and the peak gigabytes of the whole process, on Linux."""
    config = af.DataConfig(path=str(path), horizon=48, future=("temperature",))
    start = time.perf_counter()
    af.data.load_dataset(config).series.values.block_until_ready()
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000, help="and a tenth of them")
    most = parser.parse_args().rows
    # A process for each task, so that no peak of memory carries over.
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with pool, tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for layout, (series, step) in _LAYOUTS.items():
            for rows in (most // 10, most):
                pool.submit(_write, path, rows, series, step).result()
                seconds, peak = pool.submit(_load, path).result()
                print(f"{layout}, {rows:,} rows: {seconds:.1f} s, {peak:.2f} GiB", flush=True)


if __name__ == "__main__":
    main()
