"""Small corpora, and their windows as plain loops over the tables give them."""

import numpy as np
import pandas as pd

import autoformer_jax as af
from tests.samples import LINEAR_RUN, changed

CONTEXT, HORIZON = 28, 8


def table(lengths, step="h", seed=0, gaps=0.0):
    """Noisy waves of many scales, of a day at an hourly step and else of a week."""
    random, parts = np.random.default_rng(seed), []
    for i, length in enumerate(lengths):
        times = pd.date_range("2024-01-01", periods=length + i, freq=step)[i:]
        wave = np.sin(
            2 * np.pi * (np.arange(length) / (24 if step == "h" else 7) + random.random())
        )
        load = 10.0 ** (i % 4) * (5 + wave + random.normal(0, 0.1, length))
        load[1:-1][random.random(max(length - 2, 0)) < gaps] = np.nan
        parts.append(pd.DataFrame({"unique_id": f"s{i}", "time": times, "load": load}))
    return pd.concat(parts, ignore_index=True)


def written(folder, **tables):
    folder.mkdir(exist_ok=True)
    for name, frame in tables.items():
        frame.to_parquet(folder / f"{name}.parquet")
    return [folder / f"{name}.parquet" for name in tables]


def corpus_of(folder, tables, **data):
    af.data.build_corpus(folder / "corpus", written(folder / "tables", **tables), **data)
    return folder / "corpus"


def mixed_tables():
    return {"hourly": table([200] * 40 + [9, 60]), "daily": table([100] * 40, "D", 1, gaps=0.05)}


def data_of(corpus, **settings):
    return af.DataConfig(corpus=corpus, **{"context": CONTEXT, "horizon": HORIZON} | settings)


def run_on(corpus, base=LINEAR_RUN, data=None, **train):
    config = changed(base, train={"steps_per_epoch": 12} | train)
    return af.Config(data=data_of(corpus, **data or {}), model=config.model, train=config.train)


def borders(length, horizon=HORIZON):
    """The rows before which training and validation end."""
    validation, test = max(int(0.1 * length), horizon), max(int(0.2 * length), horizon)
    if length - validation - test < max(horizon, 2):
        return length, length
    return length - validation - test, length - test


def scaled(values, horizon=HORIZON, exact=False):
    """By the whole twentieths of a series that are training rows."""
    training = borders(len(values), horizon)[0]
    ends = [len(values) * k // 20 for k in range(21)]
    known = values[: training if exact else max(end for end in ends if end <= training)]
    return (values - np.nanmean(known)) / (np.nanstd(known) or 1)


def window(values, origin, end, context, horizon):
    """The scaled values and the mask of a window, of which the rows before ``end`` may be seen."""
    filled = pd.Series(values).ffill().to_numpy()
    rows = range(origin - context, origin + horizon)
    return (
        np.array([filled[t] if 0 <= t < end else 0 for t in rows]),
        np.array([0 <= t < end and not np.isnan(values[t]) for t in rows]),
    )


def flat(batch):
    """The first channel's values and masks, with each window's history and horizon joined."""
    pairs = (batch.inputs.history, batch.target), (batch.inputs.observed, batch.observed)
    return [np.concatenate(pair, axis=1)[..., 0] for pair in pairs]
