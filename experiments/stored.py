"""Reads experiments/results, and writes figures as the docs' tables show them."""

import json

import pandas as pd

from experiments.benchmark import RESULTS

_NAMES = {
    "config.data.horizon": "Horizon",
    "config.model.name": "Model",
    "config.train.seed": "seed",
}


def read(suite: str) -> pd.DataFrame:
    """A row for each run, in the order of the seeds."""
    runs = [json.loads(path.read_text()) for path in sorted((RESULTS / suite).glob("*.json"))]
    frame = pd.json_normalize(runs).rename(columns=_NAMES).sort_values("seed", kind="stable")
    data = frame["config.data.path"].where(
        frame["config.data.path"].notna(), frame["config.data.name"]
    )
    return frame.assign(Config=f"`{suite}`", Data=data)


def cell(value: object) -> str:
    return f"{value:.{1 if value >= 10 else 3}f}" if isinstance(value, float) else str(value)


def each(values: pd.Series) -> str:
    return ", ".join(map(cell, values))


def spread(values: pd.Series) -> str:
    return f"{cell(values.mean())} ({cell(values.min())} to {cell(values.max())})"
