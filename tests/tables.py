"""Tables such as users bring, and forecasters for them that cost little."""

import dataclasses

import numpy as np
import pandas as pd

import autoformer_jax as af
from autoformer_jax.data.loading import table_dataset
from autoformer_jax.forecaster.fitting import calibrated
from autoformer_jax.runs.preparation import prepare
from autoformer_jax.runs.results import Trained
from autoformer_jax.tables.config import IN_MEMORY
from autoformer_jax.tables.reader import read_series
from autoformer_jax.training.sharding import DeviceMesh
from tests.samples import PRESETS, noise, shaken

SIZES = {"context": 28, "horizon": 8}


def hourly(rows=400, *, end="2024-01-31 23:00", freq="h", tz=None, seed=0):
    """A daily wave about 1,000, to two decimals."""
    load = 1000 + 50 * np.sin(2 * np.pi * np.arange(rows) / 24) + 5 * noise(rows, seed=seed)
    times = pd.date_range(end=end, periods=rows, freq=freq, tz=tz, unit="us")
    return pd.DataFrame({"time": times, "load": load.round(2)})


def meters():
    """Two of unequal length and size, with a past and two future covariates."""
    parts = []
    for seed, (name, rows, size) in enumerate([("north", 500, 1), ("south", 800, 100)]):
        part = hourly(rows, seed=seed)
        parts.append(
            part.assign(
                meter=name,
                load=size * part["load"],
                price=np.float64(noise(rows, seed=seed + 2)),
                temperature=15 + 5 * np.float64(noise(rows, seed=seed + 4)),
                holiday=part["time"].dt.day == 1,
            )
        )
    return pd.concat(parts, ignore_index=True)


METERS = {"series_id": "meter", "past": ["price"], "future": ["temperature", "holiday"]}


def load(table, marks="features", **settings):
    needs = af.models.Needs(marks=marks) if isinstance(marks, str) else marks
    return table_dataset(table, af.DataConfig(path=IN_MEMORY, **SIZES | settings), needs)


def saved(text, folder, encoding="utf-8"):
    (folder / "table.csv").write_bytes(text.encode(encoding))
    return folder / "table.csv"


def untrained(table, *, preset="paper", **settings):
    """A forecaster with random weights, for tests of all that is round the model."""
    config = PRESETS[preset].model
    dataset = load(table, config.marks, **settings)
    run = prepare(af.Config(model=config), dataset, DeviceMesh.of())
    model = shaken(run.model) if preset == "default" else run.model
    forecaster = af.Forecaster(dataset.shapes.horizon, verbose=False)
    forecaster._fitted = calibrated(run, Trained(model, {}), refit=False)
    return forecaster


def trained(table, *, preset="paper", fit=None, train=None, **settings):
    config = PRESETS[preset]
    train = dataclasses.replace(config.train, **{"steps_per_epoch": 16} | (train or {}))
    forecaster = af.Forecaster(
        model=config.model, train=train, **SIZES | {"verbose": False} | settings
    )
    return forecaster.fit(table, **fit or {})


def read(table, **settings):
    """Returns the config that reading finds, and the panel."""
    return read_series(table, af.DataConfig(path=IN_MEMORY, horizon=1, **settings))


def next_times(table, count, **settings):
    """The times that a forecast of the last series would have, by the frequency as it is stored."""
    config, panel = read(table, **settings)
    _, again = read(table, **settings | {"time": config.time, "frequency": str(panel.frequency)})
    assert again.frame.index.equals(panel.frame.index)
    first, rows = panel.frame.index[panel.starts[-1:]], np.diff(panel.borders)[-1]
    return again.frequency.shifted(first.repeat(count), rows + np.arange(count)).tolist()


def line(horizon, **settings):
    """A forecaster that is solved in a moment."""
    return af.Forecaster(horizon, model=af.models.LineConfig(), **{"verbose": False} | settings)


def with_own_parts(forecaster):
    """Has ``parts=True`` give the model's own trend, as an export or an earlier release does."""
    config = forecaster.config
    config = dataclasses.replace(config, data=dataclasses.replace(config.data, parts="model"))
    forecaster._fitted = dataclasses.replace(forecaster._fitted, config=config)
    return forecaster
