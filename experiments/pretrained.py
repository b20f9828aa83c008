"""Measures the pretrained model on synthetic series.

python -m experiments.pretrained periods [WORKDIR ...]   # random shapes of each period
python -m experiments.pretrained loss [WORKDIR ...]      # held-out series of the generator
python -m experiments.pretrained speed                   # 10,000 series of 512 rows
"""

import argparse
import functools
import math
import resource
import time

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from flax import nnx

import autoformer_jax as af
from autoformer_jax.data.generator.series import synthetic_window
from autoformer_jax.ops.observed import forward_filled

PERIODS, CALENDAR_LAGS = range(13, 61), (4, 7, 12, 24, 52, 168)
_ROWS, _HORIZON, _NOISE = 400, 48, 0.3


def errors_by_period(model: af.models.Model | None, each: int = 20) -> "pd.Series[float]":
    """Returns the MAE on undated series that repeat a random shape, over that of their noise."""
    random, periods = np.random.default_rng(0), np.repeat(PERIODS, each)
    shapes = [random.normal(size=period) for period in periods]
    values = np.array([np.resize(shape / shape.std(), _ROWS + _HORIZON) for shape in shapes])
    values += _NOISE * random.normal(size=values.shape)
    series, step = np.indices((len(values), _ROWS)).reshape(2, -1)
    table = pd.DataFrame({"series": series, "step": step, "y": values[:, :_ROWS].ravel()})
    forecaster = af.Forecaster.pretrained(
        _HORIZON, time="step", series_id="series", model=model, verbose=False
    )
    forecast = forecaster.predict(table).sort_values(["series", "step"])["forecast"].to_numpy()
    errors = abs(forecast.reshape(-1, _HORIZON) - values[:, _ROWS:]).mean(axis=1)
    return pd.Series(errors / (_NOISE * math.sqrt(2 / math.pi))).groupby(periods).mean()


def held_out_loss(model: af.models.Model | None, count: int = 4096) -> float:
    """Returns the quantile loss on the generator's windows, over that of repeating the last value.

    It is the geometric mean over the windows, whose seeds training draws once in a million.
    """
    model = model or af.models.pretrained(dated=True)

    @jax.jit
    def ratios(model: af.models.Model, seeds: jax.Array) -> jax.Array:
        window = functools.partial(synthetic_window, context=2048, horizon=48, past=1, future=2)
        batch = jax.vmap(window)(seeds)
        history, observed = batch.inputs.history, jnp.asarray(batch.inputs.observed)
        naive = abs(batch.target - forward_filled(history, observed)[:, -1:, :1]).mean(axis=(1, 2))
        loss = 2 * af.training.pinball_loss(model(batch.inputs), batch).mean(axis=(1, 2))
        return jnp.where(naive > 0, loss / naive, jnp.nan)

    model = nnx.clone(model)
    model.shapes = af.models.pretrained(past=1, future=2, dated=True).shapes
    seeds = np.arange(count, dtype=np.uint32).reshape(-1, 64)
    found = np.concatenate([ratios(model, each) for each in seeds])
    return float(np.exp(np.nanmean(np.log(found.clip(0.01, 100)))))


def speed(count: int = 10_000, rows: int = 512) -> str:
    """Forecasts a day of so many hourly series, and returns the time and the peak memory."""
    random, hours = np.random.default_rng(0), np.arange(rows)
    values = 100 + 10 * np.sin(hours * np.pi / 12) + random.normal(size=(count, rows))
    times = np.tile(pd.date_range("2024-01-01", periods=rows, freq="h"), count)
    table = pd.DataFrame(
        {"series": np.arange(count).repeat(rows), "time": times, "y": values.ravel()}
    )
    began = time.perf_counter()
    af.Forecaster.pretrained(24, series_id="series", verbose=False).predict(table, levels=[80])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return f"{time.perf_counter() - began:.1f} s, and {peak:.2f} GiB with the table."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["periods", "loss", "speed"])
    parser.add_argument("workdirs", nargs="*", help="Of other pretrainings. None: the shipped one.")
    arguments = parser.parse_args()
    if arguments.study == "speed":
        print(speed())
        return
    for workdir in arguments.workdirs or [None]:
        model = af.runs.load_model(workdir) if workdir else None
        if arguments.study == "loss":
            print(f"{workdir or 'Shipped'}: {held_out_loss(model):.4f}")
            continue
        errors = errors_by_period(model)
        others = errors[[all(lag % period for lag in CALENDAR_LAGS) for period in PERIODS]]
        print(
            f"{workdir or 'Shipped'}: {errors.mean():.3f} over all periods, {errors.max():.3f} on"
            f" the worst, and {others.mean():.3f} on those that divide no calendar lag."
        )


if __name__ == "__main__":
    main()
