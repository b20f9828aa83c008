"""Scores a forecaster on a folder of tasks through fev, by the scaled quantile loss.

python -m experiments.leaderboard FOLDER [--model=pretrained] [--develop] [--tasks NAME ...]

The folder has NAME.parquet for each task, with the columns series, time, y and any covariates.
Its tasks.json gives each one's horizon, windows and season, and its covariates by role.
"""

import argparse
import json
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

import autoformer_jax as af
from autoformer_jax.leaderboards.fev_tasks import Predict, fev_summary, summary_of
from autoformer_jax.leaderboards.harness import require_extra
from autoformer_jax.models.zero_shot.summary import BY_CALENDAR

require_extra("fev")

import fev  # noqa: E402

DECILES = [tenth / 10 for tenth in range(1, 10)]


class Coverage(fev.metrics.Metric):
    """The share of the values that lie between the first quantile and the last."""

    def compute(self, *, y_true: np.ndarray, q_pred: np.ndarray, **_: Any) -> float:
        is_inside = (q_pred[..., 0] <= y_true) & (y_true <= q_pred[..., -1])
        return float(is_inside.mean(where=~np.isnan(y_true)))


fev.metrics.AVAILABLE_METRICS["COVERAGE"] = Coverage


def task_of(path: Path, settings: dict[str, Any], develop: bool) -> fev.Task:
    """Returns the task on a file's last horizons, or to ``develop`` on as many before those."""
    span = settings["horizon"] * settings["windows"]
    return fev.Task(
        dataset_path=str(path),
        task_name=path.stem,
        horizon=settings["horizon"],
        num_windows=settings["windows"],
        initial_cutoff=-2 * span if develop else -span,
        seasonality=settings["season"],
        eval_metric="SQL",
        extra_metrics=["Coverage"],
        quantile_levels=DECILES,
        id_column="series",
        timestamp_column="time",
        target="y",
        known_dynamic_columns=settings.get("future", []),
        past_dynamic_columns=settings.get("past", []),
        static_columns=settings.get("static", []),
    )


def pretrained(weights: Path | None, without: str | None) -> dict[str, Any]:
    """Returns the pretrained forecaster's settings. A part is off if its weights are 0."""
    model: Any = af.runs.load_model(weights) if weights else af.models.pretrained(dated=True)
    if without == "calendar":
        network = model.network
        network.judge.strength[...] *= 0
        network.kinds[...] = network.kinds[...].at[BY_CALENDAR].set(0)
    if without == "reader":
        for layer in model.network.recalled_in, model.network.pull, model.network.reader.to_summary:
            layer.kernel[...] *= 0
            layer.bias[...] *= 0
    context = 2048 if without == "long_history" else None
    return {"model": model, "cross_series": without != "peers", "context": context}


def seasonal_naive(task: fev.Task) -> Predict:
    """Repeats the last season, with normal errors that grow as those of a seasonal random walk."""
    season, steps = task.seasonality, np.arange(task.horizon)
    scores = np.array([NormalDist().inv_cdf(level) for level in (0.5, *DECILES)])

    def of_series(y: np.ndarray) -> np.ndarray:
        deviations = np.sqrt(np.square(y[season:] - y[:-season]).mean() * (1 + steps // season))
        return np.asarray(y[steps % season - season, None] + deviations[:, None] * scores)

    def predict(history: pd.DataFrame, ahead: pd.DataFrame) -> np.ndarray:
        each = [of_series(y.to_numpy()[-1000:]) for _, y in history.groupby("series").y]
        return np.stack(each)[:, :, None]

    return predict


def chronos(task: fev.Task) -> Predict:
    """Returns Chronos-2 on the last 8,192 rows. It needs the package chronos-forecasting."""
    from chronos import Chronos2Pipeline

    pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2")

    def predict(history: pd.DataFrame, ahead: pd.DataFrame) -> np.ndarray:
        forecast = pipeline.predict_df(
            history.drop(columns=task.static_columns).groupby("series").tail(8192),
            ahead.drop(columns=task.static_columns) if task.known_dynamic_columns else None,
            id_column="series",
            timestamp_column="time",
            target="y",
            prediction_length=task.horizon,
            quantile_levels=DECILES,
        )
        values = forecast.sort_values(["series", "time"])[list(map(str, (0.5, *DECILES)))]
        return np.asarray(values, float).reshape(-1, task.horizon, 1, 1 + len(DECILES))

    return predict


def summary(task: fev.Task, model: str, weights: Path | None, without: str | None) -> Any:
    """Returns fev's summary of the model of that name."""
    if model == "pretrained":
        return fev_summary(task, **pretrained(weights, without))
    if model == "fitted":
        return fev_summary(task, af.Forecaster)
    return summary_of(
        task, (chronos if model == "chronos" else seasonal_naive)(task), model_name=model
    )


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tasks", nargs="*")
    models = "pretrained", "fitted", "naive", "chronos"
    parser.add_argument("--model", default="pretrained", choices=models)
    parser.add_argument("--weights", type=Path, help="The work folder of another pretraining.")
    parts = "calendar", "long_history", "peers", "reader"
    parser.add_argument("--without", choices=parts, help="A part of the pretrained model.")
    parser.add_argument("--develop", action="store_true", help="Score the rows before the test's.")
    arguments = parser.parse_args(words)
    tasks = json.loads((arguments.folder / "tasks.json").read_text())
    for name in arguments.tasks or tasks:
        task = task_of(arguments.folder / f"{name}.parquet", tasks[name], arguments.develop)
        began = time.process_time()
        scores = summary(task, arguments.model, arguments.weights, arguments.without)
        figures = {
            "loss": scores["SQL"],
            "coverage_80": scores["Coverage"],
            "cpu_seconds": time.process_time() - began,
        }
        print(json.dumps({"task": name} | {k: round(x, 4) for k, x in figures.items()}), flush=True)


if __name__ == "__main__":
    main()
