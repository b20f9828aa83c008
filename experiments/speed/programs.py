"""Programs as a user would write them, each run in a process of its own.

    python programs.py NAME ARGUMENTS_AS_JSON

The peer's Python and other checkouts run this file too, so it imports neither side at the top.
"""

import functools
import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

_WARM_SERIES, _WARM_ROWS, _WARM_HORIZON = (1, 64), 1000, 24


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _table(series: int, rows: int, step: str, horizon: int, future: int) -> pd.DataFrame:
    """Returns waves with noise, which the covariates move. The target is empty over the horizon."""
    random, times = (
        np.random.default_rng(0),
        pd.date_range("2021", periods=rows + horizon, freq=step),
    )
    covariates = random.normal(size=(future, series, len(times)))
    values = 100 + 10 * np.sin(2 * np.pi * np.arange(len(times)) / (24 if step == "h" else 7))
    values = values[None] + 3 * covariates.sum(axis=0) + random.normal(size=(series, len(times)))
    values[:, rows:] = np.nan
    columns = {"id": np.arange(series).repeat(len(times)), "time": np.tile(times, series)}
    named = {f"x{number}": x.ravel() for number, x in enumerate(covariates)}
    return pd.DataFrame({**columns, "y": values.ravel(), **named})


def write_table(path: str, rows: int, step: str, horizon: int, future: int) -> None:
    """Writes one series as CSV."""
    table = _table(1, rows, step, horizon if future else 0, future)
    table.drop(columns="id").to_csv(path, index=False)


def write_millions(count: int) -> None:
    """Writes so many tables of a million rows, hourly and daily in turns."""
    for number in range(count):
        rows, step = (1000, "D") if number % 2 else (20_000, "h")
        table = _table(10**6 // rows, rows, step, 0, 0).rename(columns={"id": "unique_id"})
        table.assign(y=table["y"] + number).to_parquet(f"{number:03}.parquet")


def versions() -> dict[str, Any]:
    """Names the devices that the command would use."""
    from autoformer_jax.cli.process import prepare_jax

    prepare_jax()
    import jax

    devices = f"{jax.device_count()} {jax.devices()[0].device_kind}"
    return {
        "versions": {"devices": devices, "jax": jax.__version__, "python": sys.version.split()[0]}
    }


def forecast(path: str, horizon: str, *future: str) -> None:
    """Forecasts a file with the pretrained model."""
    import autoformer_jax as af

    af.Forecaster.pretrained(int(horizon), future=future).predict(path)


@functools.cache
def _chronos_pipeline() -> Any:
    torch, chronos = map(importlib.import_module, ("torch", "chronos"))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return chronos.Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map=device)


def _by_chronos(table: pd.DataFrame, horizon: int) -> None:
    ahead = table[table["y"].isna()].drop(columns="y")
    _chronos_pipeline().predict_df(
        table.dropna(),
        future_df=ahead if len(ahead.columns) > 2 else None,
        prediction_length=horizon,
        id_column="id",
        timestamp_column="time",
        target="y",
    )


def chronos(path: str, horizon: str, *_: str) -> None:
    """Forecasts the same file with Chronos-2."""
    _by_chronos(pd.read_csv(path, parse_dates=["time"]).assign(id=0), int(horizon))


def _predicting(side: str, table: pd.DataFrame) -> Callable[[], object]:
    if side == "chronos":
        return functools.partial(_by_chronos, table, _WARM_HORIZON)
    import autoformer_jax as af

    future = tuple(table.columns[3:])
    forecaster = af.Forecaster.pretrained(
        _WARM_HORIZON, series_id="id", future=future, verbose=False
    )
    return functools.partial(forecaster.predict, table if future else table.dropna(), levels=80)


def warm(side: str) -> dict[str, Any]:
    """Returns the milliseconds for a series, in the faster of two calls after the first."""
    found = {}
    for series in _WARM_SERIES:
        for future in (0, 2):
            predict = _predicting(side, _table(series, _WARM_ROWS, "h", _WARM_HORIZON, future))
            seconds = [_seconds(predict) for _ in range(3)]
            found[f"{series} series, {future} covariates"] = 1000 * min(seconds[1:]) / series
    return {"ms": found}


def gradient() -> dict[str, Any]:
    """Compiles the pretrained forecast's gradient by its history, with JAX's default options."""
    import jax

    import autoformer_jax as af

    model, start = af.models.pretrained(24, context=512, future=1), time.process_time()
    marks: Any = {"history_marks": np.ones((512, 1)), "future_marks": np.ones((24, 1))}
    total = jax.grad(lambda history: model(af.Inputs(history=history, **marks)).forecast.sum())
    jax.jit(total).lower(np.ones((512, 1))).compile()
    return {"gradient": {"cpu_seconds": time.process_time() - start}}


def panel(series: int, rows: int) -> dict[str, Any]:
    """Forecasts many daily series, and then their weekly totals, each with any compiling."""
    import autoformer_jax as af

    table, forecaster = (
        _table(series, rows, "D", 0, 0),
        af.Forecaster.pretrained(28, series_id="id"),
    )
    return {
        "forecast_seconds": _seconds(lambda: forecaster.predict(table, levels=80)),
        "totals_seconds": _seconds(lambda: forecaster.totals(table, by="id", over="W", levels=80)),
    }


def reader(corpus: str) -> dict[str, Any]:
    """Times all that makes the default model's batches, on one core."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    import autoformer_jax as af

    dataset: Any = af.data.load_dataset(af.DataConfig(corpus=(corpus,), horizon=24))
    blocks = dataset.stream.blocks(seed=0, batch_size=32, positions=np.arange(32), steps=16)
    start = time.perf_counter()
    windows = sum(blocks[number].target[..., 0, 0].size for number in range(100))
    return {"windows_a_second": windows / (time.perf_counter() - start)}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2])) or {}))
