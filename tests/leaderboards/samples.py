"""A small panel, and a forecaster whose answers are known without running a model."""

import dataclasses

import numpy as np
import pandas as pd
from flax import nnx

import autoformer_jax as af
from tests.samples import noise

DECILES = [tenth / 10 for tenth in range(1, 10)]
WEEK = np.array([10.0, 12, 11, 15, 20, 31, 27])


def shops(ids=("a", "b", "c", "d"), days=70):
    """Daily sales with a week, a level for each shop, and a price that lowers them."""
    parts = []
    for number, name in enumerate(ids):
        price = 2.0 + (noise(days, seed=number) > 0.5)
        sales = (1 + number) * np.resize(WEEK, days) * (4 - price) + noise(days, seed=9 + number)
        times = pd.date_range("2024-01-01", periods=days)
        parts.append(pd.DataFrame({"id": name, "timestamp": times, "y": sales, "price": price}))
    return pd.concat(parts, ignore_index=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LastConfig(af.models.ModelConfig):
    name: str = "last"

    def build(self, shapes, *, rngs):
        return Last(self, shapes)


class Last(af.models.Model):
    """Repeats the last value, and has no quantiles."""

    def __init__(self, config, shapes):
        self.config, self.shapes = config, shapes

    def forward(self, inputs, options):
        last = self.shapes.select_targets(inputs.history)[:, -1:]
        return af.Outputs(forecast=last.repeat(self.shapes.horizon, axis=1))


def last_value(horizon):
    shapes = af.Shapes(context=8, horizon=horizon, channels=1, marks=0, targets=(0,))
    return LastConfig().build(shapes, rngs=nnx.Rngs(0))


def recording(tables):
    """Returns a class of forecasters that adds each table it is given to the list."""

    class Recording(af.Forecaster):
        def fit(self, table):
            tables.append(("fit", table))
            return super().fit(table)

        def predict(self, table, **options):
            tables.append(("predict", table))
            return super().predict(table, **options)

    return Recording
