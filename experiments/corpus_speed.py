"""Measures a corpus: building it, a run's peak memory on it, its step and its reader. On Linux.

python -m experiments.corpus_speed --folder=FOLDER
"""

import argparse
import itertools
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.cli.process import prepare_jax

_TABLE_ROWS, _HORIZON, _TURNS = 1_000_000, 24, 41
# The tables take turns at these steps. Each has its period, and the rows of a series.
_STEPS = {"h": (24, 20_000), "D": (7, 1_000)}


def _write(path: Path, number: int) -> None:
    step, (period, length) = list(_STEPS.items())[number % len(_STEPS)]
    random, count = np.random.default_rng(number), _TABLE_ROWS // length
    phases = np.arange(length) / period + random.random((count, 1))
    waves = 5 + np.sin(2 * np.pi * phases) + random.normal(0, 0.2, phases.shape)
    columns = {
        "unique_id": np.arange(count).repeat(length),
        "time": np.tile(pd.date_range("2020-01-01", periods=length, freq=step), count),
        "load": (waves * random.lognormal(3, 2, (count, 1))).ravel(),
    }
    pd.DataFrame(columns).to_parquet(path)


def _command(*words: object) -> str:
    """Runs `autoformer`, and returns its seconds and its peak memory."""
    line, start = [sys.executable, "-m", "autoformer_jax", *map(str, words)], time.perf_counter()
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(line)}")
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def _steps(corpus: Path, table: Path) -> str:
    """Times the default model's dispatches, on the corpus and on a resident table in turns."""
    prepare_jax()
    import autoformer_jax as af
    from autoformer_jax.runs.preparation import build_model
    from autoformer_jax.training.sharding import DeviceMesh
    from autoformer_jax.training.trainer import Slot, Trainer

    streamed = af.data.load_dataset(af.DataConfig(corpus=(str(corpus),), horizon=_HORIZON))
    sizes: dict[str, Any] = {x: getattr(streamed.config, x) for x in ("context", "calendar")}
    resident = af.data.load_dataset(af.DataConfig(path=str(table), horizon=_HORIZON, **sizes))
    assert resident.shapes == streamed.shapes
    train, runs = af.TrainConfig(steps_per_epoch=100_000, checkpoint_every=100_000), []
    for dataset in (resident, streamed):
        model = build_model(af.AutoformerConfig(), dataset.shapes)
        slot = Slot.of(model, dataset, train)
        runs.append(Trainer(model, dataset, slot, DeviceMesh.of()).train([slot]))

    def milliseconds(dispatches: Any, count: int = 5) -> float:
        list(itertools.islice(dispatches, 2))  # These use up what was read during the other's turn.
        start = time.perf_counter()
        list(itertools.islice(dispatches, count))
        seconds = time.perf_counter() - start
        time.sleep(0.05)
        return 1000 * seconds / (count * train.steps_per_dispatch)

    turns = [[milliseconds(run) for run in runs] for _ in range(_TURNS)]
    own, other = (statistics.median(times) for times in zip(*turns, strict=True))
    ratio = statistics.median(b / a for a, b in turns)
    return f"{resident.shapes}: resident {own:.1f} ms, streamed {other:.1f} ms, ratio {ratio:.2f}"


def _reader(corpus: Path) -> str:
    """Times all that makes the default model's batches, on one core."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    import autoformer_jax as af
    from autoformer_jax.data.streams.dataset import StreamedDataset

    dataset = af.data.load_dataset(af.DataConfig(corpus=(str(corpus),), horizon=_HORIZON))
    assert isinstance(dataset, StreamedDataset)
    blocks = dataset.stream.blocks(seed=0, batch_size=32, positions=np.arange(32), steps=16)
    start = time.perf_counter()
    windows = sum(blocks[number].target[..., 0, 0].size for number in range(100))
    return f"{windows / (time.perf_counter() - start):,.0f} windows a second"


def _apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function in a new process, since a child's peak memory counts its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _write_all(tables: list[Path]) -> None:
    for number, table in enumerate(tables):
        _write(table, number)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, nargs="+", default=[4, 80], help="of rows")
    parser.add_argument("--folder", help="where to work, with 30 MB free for each million rows")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        tables = [Path(folder, f"{i}.parquet") for i in range(max(arguments.millions))]
        _apart(_write_all, tables)
        for millions in arguments.millions:
            corpus, label = Path(folder, f"corpus{millions}"), f"{millions} million rows"
            print(f"Building {label}: {_command('corpus', corpus, *tables[:millions])}", flush=True)
            os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{corpus}-cache"  # So that each compiles.
            flags = f"--data.corpus={corpus}", f"--data.horizon={_HORIZON}", "--train.epochs=2"
            print(f"1,000 steps on {label}: {_command('train', *flags, f'--workdir={corpus}-run')}")
        print(f"A step at {_apart(_steps, corpus, tables[0])}", flush=True)
        print(f"The reader: {_apart(_reader, corpus)}")


if __name__ == "__main__":
    main()
