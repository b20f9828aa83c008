"""The tables of docs/recipe.md."""

import json

import pandas as pd

from experiments import ablation, recipe
from experiments.benchmark import RESULTS
from experiments.stored import cell, each, read, spread

# Autoformer's test MSE at the four horizons, as published.
PUBLISHED = {
    "ETTh1": (0.449, 0.500, 0.521, 0.514),
    "ETTh2": (0.358, 0.456, 0.482, 0.515),
    "ETTm2": (0.255, 0.281, 0.339, 0.422),
    "weather": (0.266, 0.307, 0.359, 0.419),
    "exchange_rate": (0.197, 0.300, 0.509, 1.447),
    "national_illness": (3.483, 3.103, 2.669, 2.770),
}
_VICTORIA = recipe.Arguments.victoria.name


def horizons() -> pd.DataFrame:
    on, off = _suites()
    rows = []
    for data, published in PUBLISHED.items():
        errors = {
            name: list(runs[runs["Data"] == data].groupby("Horizon")[column].mean())
            for name, runs, column in [
                ("The recipe", on, "test.mse"),
                ("Its network off", off, "test.mse"),
                ("The line", on, "test.baselines.line.mse"),
            ]
        } | {"Autoformer, as published": list(published)}
        for i, (name, own) in enumerate(errors.items()):
            rows.append([f"`{data}`" * (not i), name, *own, sum(own) / len(own)])
    return pd.DataFrame(rows, columns=["Data", "Forecast", "96", "192", "336", "720", "Mean"])


def seeds() -> pd.DataFrame:
    suites, rows = _suites(), []
    for data in (_VICTORIA, *PUBLISHED):
        column = "test.original_units.mae" if data == _VICTORIA else "test.mse"
        on, off = (_shortest(runs, data)[column] for runs in suites)
        gain, noise = off.mean() - on.mean(), max(x.max() - x.min() for x in (on, off))
        verdict = "no clear effect" if abs(gain) <= noise else "helps" if gain > 0 else "harms"
        rows.append([f"`{data}`", each(on), each(off), verdict])
    return pd.DataFrame(rows, columns=["Data", "Network on", "Network off", "The network"])


def ablations() -> pd.DataFrame:
    suites, columns = _suites(), {}
    for path in sorted((RESULTS / ablation.FOLDER).glob("*.json")):
        scale = 10 if path.stem == _VICTORIA else 1
        on, off = (scale * _shortest(runs, path.stem)["validation.mse"] for runs in suites)
        columns[f"`{path.stem}`" + ", times 10" * (scale > 1)] = {
            "The recipe, three seeds": spread(on),
            "Encoder and decoder off": cell(off.iloc[0]),
            **{f"`{k}`": cell(scale * mse) for k, mse in json.loads(path.read_text()).items()},
        }
    return pd.DataFrame(columns).rename_axis("Change").reset_index()


def _suites() -> list[pd.DataFrame]:
    """The runs with the network on, and off."""
    return [read(suite) for suite in recipe.SUITES.values()]


def _shortest(runs: pd.DataFrame, data: str) -> pd.DataFrame:
    runs = runs[runs["Data"] == data]
    return runs.query("Horizon == Horizon.min()")
