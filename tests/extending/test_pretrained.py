"""A model of one's own behind `Forecaster.pretrained`."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import nnx

import autoformer_jax as af
from tests.extending.own import PlainConfig, config_class
from tests.samples import TINY_MODEL
from tests.tables import hourly

SHAPES = af.Shapes(context=28, horizon=8, channels=1, marks=24)


@config_class
class MeanConfig(af.models.ModelConfig):
    """The mean of what was observed, within a band of a tenth of it."""

    name: str = "mean"
    needs = af.models.Needs(least_history=2, scales_itself=True, any_size=True)

    def build(self, shapes, *, rngs):
        return Mean(self, shapes)


class Mean(af.models.Model):
    def __init__(self, config, shapes):
        self.config, self.shapes = config, shapes

    def forward(self, inputs, options):
        mean = jnp.mean(inputs.history, axis=1, keepdims=True, where=inputs.observed)
        mean = mean.repeat(self.shapes.horizon, axis=1)
        return af.Outputs(forecast=mean, quantiles={0.1: 0.9 * mean, 0.9: 1.1 * mean})


def pretrained(config, horizon=8, **options):
    model = config.build(SHAPES, rngs=nnx.Rngs(0))
    return af.Forecaster.pretrained(horizon, model=model, verbose=False, **options)


def test_one_that_takes_any_history_gets_gaps_short_series_and_any_horizon(tmp_path, caplog):
    table = pd.concat(hourly(rows).assign(shop=rows, other=7.0) for rows in (1, 3, 50))
    table.loc[table.index % 7 == 1, "load"] = np.nan
    pretrained(MeanConfig(), 5, series_id="shop").save(tmp_path / "own")
    forecast = af.Forecaster.load(tmp_path / "own", verbose=False).predict(table, levels=80)
    assert "needs 2 rows of history" in caplog.text
    means = table.groupby("shop")[["load", "other"]].mean().loc[[3, 50]].to_numpy().repeat(5)
    np.testing.assert_allclose(forecast["forecast"], means, rtol=1e-5)
    np.testing.assert_allclose(forecast["hi_80"], 1.1 * means, rtol=1e-5)


def test_one_of_fixed_sizes_gets_its_context_scaled_and_has_bands_once_it_is_fitted(caplog):
    forecaster, load = pretrained(PlainConfig()), hourly()["load"].to_numpy()
    forecast = forecaster.predict(hourly(), levels=80)
    kernel = np.asarray(forecaster.model.map.kernel[...])
    expected = (load[-28:] - load.mean()) @ kernel + load.mean()
    np.testing.assert_allclose(forecast["forecast"], expected, rtol=1e-5)
    assert forecast["hi_80"].isna().all()
    assert "gives no quantiles" in caplog.text
    fitted = forecaster.fit(hourly()).predict(hourly(), levels=80)
    assert (fitted["lo_80"] < fitted["forecast"]).all()


def test_weights_that_are_sized_otherwise_are_refused_by_name():
    with pytest.raises(af.UserError, match=r"map\.bias is \[8\], and would be \[4\].*the horizon"):
        pretrained(PlainConfig(), 4)
    config = af.AutoformerConfig(d_model=TINY_MODEL.d_model, d_ff=8)
    with pytest.raises(af.UserError, match="the calendar that it was trained with"):
        pretrained(config)
    forecaster = pretrained(config, calendar="day", calendar_step="1h")
    assert forecaster.predict(hourly())["forecast"].between(900, 1100).all()
