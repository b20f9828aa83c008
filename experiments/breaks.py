"""Measures the cut at a break, in training and in forecasting, on two synthetic series.

python -m experiments.breaks
"""

import logging
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from autoformer_jax.cli import main

if TYPE_CHECKING:
    from autoformer_jax import Forecaster

ROWS, HELD_OUT, HORIZON = 6000, 200, 48
SEEDS = (0, 1, 2)
# The steps after the break at which forecasts start.
SOON = range(24, 168, 12)


def fitted(table: pd.DataFrame, seed: int, *, refit: bool, since: Any = None) -> "Forecaster":
    import autoformer_jax as af

    train = af.TrainConfig(steps_per_epoch=50, seed=seed)
    recipe = af.AutoformerConfig()
    forecaster = af.Forecaster(HORIZON, model=recipe, train=train, since=since, verbose=False)
    return forecaster.fit(table, refit=refit)


def training_errors(table: pd.DataFrame, since: Any, seed: int) -> list[float]:
    """On the last rows, after training on all rows before them, and on those since the break."""
    errors = []
    for cut in (None, since):
        forecaster = fitted(table[:-HELD_OUT], seed, refit=True, since=cut)
        errors.append(forecaster.backtest(table, levels=()).scores["rmse"].iloc[0] ** 2)
    return errors


def forecast_errors(table: pd.DataFrame, since: Any, seed: int) -> list[float]:
    """Soon after a break that training never saw, from a whole context and from the cut."""
    before = table[table.index < since]
    forecaster = fitted(before, seed, refit=False)

    def error(origin: int, cut: Any) -> float:
        forecast = forecaster.predict(table[:origin], since=cut)["forecast"].to_numpy()
        return float(np.square(forecast - table["value"].to_numpy()[origin:][:HORIZON]).mean())

    return [float(np.mean([error(len(before) + n, cut) for n in SOON])) for cut in (None, since)]


def command(argv: Sequence[str], prog: str) -> None:
    import autoformer_jax as af
    from autoformer_jax.data import benchmarks

    logging.getLogger("autoformer_jax").setLevel(logging.ERROR)
    for generate in (benchmarks.jump, benchmarks.slope_change):
        table = generate(ROWS, 0)
        change = af.find_change(table[:-HELD_OUT])
        assert change
        print(f"{generate.__name__}: a break at row {table.index.get_loc(change.time)}.")
        for measure in (training_errors, forecast_errors):
            whole, cut = np.transpose([measure(table, change.time, seed) for seed in SEEDS])
            print(
                f"  {measure.__name__}: MSE {whole.round(3)} whole, {cut.round(3)} cut", flush=True
            )


if __name__ == "__main__":
    sys.exit(main.run(command, sys.argv[1:], "python -m experiments.breaks"))
