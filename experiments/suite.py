"""Scores forecasters on a folder of real tasks, by the scaled quantile loss.

python -m experiments.suite FOLDER [--model=pretrained] [--develop] [--tasks NAME ...]

The folder has NAME.parquet for each task, with the columns series, time, y and any covariates.
Its tasks.json gives each one's horizon, windows and season, and its covariates by role.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

DECILES = [tenth / 10 for tenth in range(1, 10)]
Task = dict[str, Any]
# From a history and its future covariates to ``[series * horizon, deciles]``, by series and time.
Predict = Callable[[pd.DataFrame, pd.DataFrame], np.ndarray]


def ours(
    task: Task, rows: pd.DataFrame | None, weights: Path | None = None, without: str | None = None
) -> Predict:
    """Returns the default forecaster fitted to ``rows``, or without them the pretrained one."""
    import autoformer_jax as af  # Chronos-2 runs without it, and each is timed with its imports.

    roles: Any = {role: task.get(role) for role in ("past", "future", "static")}
    roles |= {"time": "time", "targets": "y", "series_id": "series", "verbose": False}
    if rows is None:
        model = af.runs.load_model(weights) if weights else af.models.pretrained(dated=True)
        model = switched_off(model, without)
        roles |= {"cross_series": without != "peers"}
        roles |= {"context": 2048} if without == "long_history" else {}
        forecaster = af.Forecaster.pretrained(task["horizon"], model=model, **roles)
    else:
        forecaster = af.Forecaster(task["horizon"], **roles).fit(rows)
    levels = [20, 40, 60, 80]
    columns = [*(f"lo_{x}" for x in levels[::-1]), "forecast", *(f"hi_{x}" for x in levels)]

    def predict(history: pd.DataFrame, future: pd.DataFrame) -> np.ndarray:
        known = future if roles["future"] else None
        forecast = forecaster.predict(history, future=known, levels=levels)
        return forecast.sort_values(["series", "time"])[columns].to_numpy()

    return predict


def switched_off(model: Any, part: str | None) -> Any:
    """Sets a part's weights to 0, which is how they are in a model from before that part."""
    from autoformer_jax.models.zero_shot.summary import BY_CALENDAR

    network = model.network
    if part == "calendar":
        network.judge.strength[...] *= 0
        network.kinds[...] = network.kinds[...].at[BY_CALENDAR].set(0)
    if part == "reader":
        for layer in network.recalled_in, network.pull, network.reader.to_summary:
            layer.kernel[...] *= 0
            layer.bias[...] *= 0
    return model


def seasonal_naive(task: Task) -> Predict:
    """Repeats the last season, with normal errors that grow as those of a seasonal random walk."""
    season, steps = task["season"], np.arange(task["horizon"])
    scores = np.array([NormalDist().inv_cdf(level) for level in DECILES])

    def of_series(y: np.ndarray) -> np.ndarray:
        deviations = np.sqrt(np.square(y[season:] - y[:-season]).mean() * (1 + steps // season))
        return np.asarray(y[steps % season - season, None] + deviations[:, None] * scores)

    def predict(history: pd.DataFrame, future: pd.DataFrame) -> np.ndarray:
        return np.vstack([of_series(y.to_numpy()[-1000:]) for _, y in history.groupby("series").y])

    return predict


def chronos(task: Task) -> Predict:
    """Returns Chronos-2 on the last 8,192 rows. It needs the package chronos-forecasting."""
    from chronos import Chronos2Pipeline

    pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2")
    columns = ["series", "time", *task.get("future", [])]

    def predict(history: pd.DataFrame, future: pd.DataFrame) -> np.ndarray:
        forecast = pipeline.predict_df(
            history[[*columns, "y", *task.get("past", [])]].groupby("series").tail(8192),
            future[columns] if "future" in task else None,
            id_column="series",
            timestamp_column="time",
            target="y",
            prediction_length=task["horizon"],
            quantile_levels=DECILES,
        )
        return np.asarray(forecast.sort_values(columns[:2])[list(map(str, DECILES))])

    return predict


def score(
    make: Callable[[pd.DataFrame], Predict], table: pd.DataFrame, task: Task
) -> dict[str, float]:
    """Makes a forecaster from the rows before the last ``windows`` horizons, and scores those."""
    horizon, began = task["horizon"], time.process_time()
    table = table.sort_values(["series", "time"], ignore_index=True)
    window = table.groupby("series").cumcount(ascending=False) // horizon
    predict, figures = make(table[window >= task["windows"]]), []
    for number in reversed(range(task["windows"])):
        history = table[window > number]
        ahead = table[(window == number) & table["series"].isin(history["series"].unique())]
        errors = ahead[["y"]].to_numpy() - predict(
            history, ahead.drop(columns=["y", *task.get("past", [])])
        )
        changes = history.groupby("series")["y"].diff(task["season"]).abs()
        units = changes.groupby(history["series"]).mean()[ahead["series"]].to_numpy()
        losses = 2 * (errors * DECILES - errors.clip(max=0)).mean(axis=1)
        inside = (errors[:, 0] >= 0) & (errors[:, -1] <= 0)
        figures.append([np.mean(losses[units > 0] / units[units > 0]), inside.mean()])
    loss, coverage = np.mean(figures, axis=0).tolist()
    return {"loss": loss, "coverage_80": coverage, "cpu_seconds": time.process_time() - began}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tasks", nargs="*")
    models = "pretrained", "fitted", "naive", "chronos"
    parser.add_argument("--model", default="pretrained", choices=models)
    parser.add_argument("--weights", type=Path, help="The work folder of another pretraining.")
    parts = "calendar", "long_history", "peers", "reader"
    parser.add_argument("--without", choices=parts, help="A part of the pretrained model.")
    parser.add_argument("--develop", action="store_true", help="Score the rows before the test's.")
    arguments = parser.parse_args()
    tasks = json.loads((arguments.folder / "tasks.json").read_text())
    for name in arguments.tasks or tasks:
        table, task = pd.read_parquet(arguments.folder / f"{name}.parquet"), tasks[name]
        if arguments.develop:
            left = table.sort_values("time").groupby("series").cumcount(ascending=False)
            table = table.loc[left.index[left >= task["horizon"] * task["windows"]]]

        def make(rows: pd.DataFrame, task: Task = task) -> Predict:
            if arguments.model in ("naive", "chronos"):
                return seasonal_naive(task) if arguments.model == "naive" else chronos(task)
            fitted = rows if arguments.model == "fitted" else None
            return ours(task, fitted, arguments.weights, arguments.without)

        figures = {key: round(value, 4) for key, value in score(make, table, task).items()}
        print(json.dumps({"task": name, **figures}), flush=True)


if __name__ == "__main__":
    main()
