"""Tables whose truth is known, and a model whose every effect is."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.stats import norm

import autoformer_jax as af

WEEK = np.array([-10, -10, -5, 0, 5, 30, -10.0])


def panel(values, start="2024-01-01", freq="D", **columns):
    """Takes ``[series, rows]`` values. The other columns broadcast against them."""
    series, rows = np.shape(values)
    times = pd.date_range(start, periods=rows, freq=freq)
    columns = {"shop": np.arange(series)[:, None], "y": values} | columns
    frame = pd.DataFrame(
        {k: np.broadcast_to(x, (series, rows)).ravel() for k, x in columns.items()}
    )
    return frame.assign(time=times[np.tile(np.arange(rows), series)])


@dataclasses.dataclass(frozen=True, kw_only=True)
class FormulaConfig(af.models.ModelConfig):
    """``formula`` takes the ``[batch, context]`` history, and the future covariates' changes."""

    name: str = "formula"
    formula: object = None
    deviation: float = 1.0
    needs = af.models.Needs(marks="step", least_history=1, scales_itself=True, any_size=True)
    takes_steps = False

    def build(self, shapes, *, rngs):
        return Formula(self, shapes)


class Formula(af.models.Model):
    def __init__(self, config, shapes):
        self.config, self.shapes = config, shapes

    def forward(self, inputs, options):
        history = jnp.where(inputs.observed, inputs.history, jnp.nan)[..., 0]
        marks = jnp.unstack(inputs.future_marks[..., 1:], axis=2)
        forecast = self.config.formula(history, *marks)
        forecast = jnp.broadcast_to(forecast, inputs.future_marks.shape[:2])[..., None]
        spread = self.config.deviation * jnp.nanstd(history, axis=1)[:, None, None]
        quantiles = {x: forecast + float(norm.ppf(x)) * spread for x in (0.1, 0.9)}
        return af.Outputs(forecast=forecast, quantiles=quantiles if self.config.deviation else {})


def mean_of(history, *_):
    return jnp.nanmean(history, axis=1, keepdims=True)


def by_formula(horizon, formula=mean_of, deviation=1.0, context=128, **settings):
    """By default it forecasts the history's mean, with its deviation. All is in scaled units."""
    shapes = af.Shapes(context=context, horizon=horizon, channels=1, marks=1)
    model = FormulaConfig(formula=formula, deviation=deviation).build(shapes, rngs=None)
    settings = {"series_id": "shop", "targets": "y", "verbose": False} | settings
    return af.Forecaster.pretrained(horizon, model=model, context=context, **settings)


def meter(noise=0.02, days=70, low=(24 * 54 + 10, 168), tz=None):
    """An hourly load, whose meter reads 30% low in so many rows from that one on."""
    times = pd.date_range("2024-01-01", periods=24 * days, freq="h", tz=tz)
    load = (1000 + 300 * np.sin(np.pi * (times.hour - 9) / 12)).to_numpy()
    load = load * np.where(times.day_of_week < 5, 1, 0.85)
    load *= 1 + noise * np.random.default_rng(0).normal(size=len(times))
    load[low[0] : sum(low)] *= 0.7
    return pd.DataFrame({"time": times, "load": load})


def sales(series, days, *, noise=5, seed=0):
    """Returns sales that end in 2024, with a column for each true part, named as `explain` does."""
    import holidays

    random, times = np.random.default_rng(seed), pd.date_range(end="2024-12-31", periods=days)
    shape, weeks = (series, days), (series, days // 7 + 1)
    price = np.where(random.random(weeks) < 0.3, random.uniform(7, 9, weeks), 10)
    price, promotion = price.repeat(7, axis=1)[:, :days], 1.0 * (random.random(shape) < 0.12)
    days_off = holidays.country_holidays("US", years=range(2019, 2025))
    size = 1 + np.arange(series)[:, None]
    parts = {
        "level": 100 * size,
        "weekly season": WEEK[times.day_of_week] * size,
        "Christmas Day": 50 * np.array([day in days_off for day in times]) * size,
        "price": -10 * (price - 10) * size,
        "promotion": 40 * promotion * size,
    }
    values = sum(parts.values()) + noise * size * random.normal(size=shape)
    given = {"price": price, "promotion": promotion, "irrelevant": random.normal(size=shape)}
    return panel(values, times[0], **given), panel(values, times[0], **parts)
