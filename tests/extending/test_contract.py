"""Masks, static and categorical inputs, quantiles, and single windows."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import autoformer_jax as af
from autoformer_jax.training import params_of, with_params
from tests.extending.own import Plain, config_for
from tests.samples import TINY_MODEL, TINY_RUN, forward, noise, random_inputs
from tests.tables import hourly

SHAPES = af.Shapes(context=16, horizon=4, channels=2, marks=2)


def shaken(config, shapes):
    """With no weight at zero."""
    model = config.build(shapes, rngs=nnx.Rngs(0))
    return with_params(model, jax.tree.map(lambda x: 0.4 * noise(*x.shape), params_of(model)))


@pytest.mark.parametrize(
    "config", [af.AutoformerConfig(d_model=4, d_ff=8), TINY_MODEL], ids=["recipe", "paper"]
)
def test_a_model_on_one_window_under_vmap_equals_the_batch(config):
    model, inputs = shaken(config, SHAPES), random_inputs(SHAPES)
    single, whole = jax.jit(lambda x: (jax.vmap(model)(x), model(x)))(inputs)
    np.testing.assert_allclose(single.forecast, whole.forecast, atol=1e-5)
    assert single.lags[0].tolist() == whole.lags[0].tolist()


def test_the_recipe_with_no_additions_but_its_own_path_equals_the_papers_file():
    shapes = dataclasses.replace(SHAPES, channels=1, targets=())
    paper, inputs = shaken(TINY_MODEL, shapes), random_inputs(shapes)
    separate = dataclasses.replace(TINY_MODEL, channels="separate").build(shapes, rngs=nnx.Rngs(0))
    found, expected = (
        forward(with_params(separate, params_of(paper)), inputs),
        forward(paper, inputs),
    )
    np.testing.assert_allclose(
        [found.forecast, found.trend], [expected.forecast, expected.trend], atol=1e-5
    )


@pytest.mark.slow
def test_quantiles_learn_from_static_and_categorical_inputs_what_the_history_cannot_tell():
    shapes = dataclasses.replace(SHAPES, channels=1, targets=(), static=1, categories=(2,))
    config = af.AutoformerConfig(d_model=8, d_ff=8, dropout=0, quantiles=(0.9, 0.1, 0.75))
    model = config.build(shapes, rngs=nnx.Rngs(0))
    static, wide = np.sign(noise(256, 1, seed=5)), noise(256, 1, seed=6) > 0
    inputs = jax.tree.map(np.zeros_like, random_inputs(shapes, 256))
    inputs = dataclasses.replace(inputs, static=static, categories=np.int32(wide))
    spread = np.float32(np.where(wide, 1, 0.2))[:, None]
    batch = af.data.Batch(inputs=inputs, target=static[:, None] + spread * noise(256, 4, 1, seed=7))

    train = af.TrainConfig(loss="pinball", learning_rate=0.03, epochs=1)
    update = jax.jit(af.training.make_update(model, train, steps_per_epoch=80))
    state = af.training.initial_state(model)
    for _ in range(80):
        state, _ = update(state, batch, af.training.Hyperparams.from_configs(config, train))
    out = af.interop.export(with_params(model, state.params)).call(*vars(inputs).values())
    ordered = np.array([out[name] for name in ("q_0.1", "forecast", "q_0.75", "q_0.9")])
    assert (np.diff(ordered, axis=0) > 0).all()
    normal = np.array([-1.2816, 0, 0.6745, 1.2816])[:, None, None, None]
    assert np.abs(ordered - (static[:, None] + spread * normal)).mean() < 0.12
    with pytest.raises(af.UserError, match=r"Give inputs\.categories if"):
        model(dataclasses.replace(inputs, categories=None))


def test_quantiles_need_their_loss(tmp_path):
    config = dataclasses.replace(TINY_RUN, model=af.AutoformerConfig(quantiles=[0.1]))
    with pytest.raises(af.UserError, match=r"Set train\.loss to pinball"):
        af.runs.train(config, tmp_path)


class Counting(Plain):
    """It forecasts the count of gaps in its history, and quantiles one unit to either side."""

    def forward(self, inputs, options):
        gaps = (~inputs.observed).sum(axis=1, keepdims=True).astype(jnp.float32)
        forecast = gaps + 0 * super().forward(inputs, options).forecast
        return af.Outputs(forecast=forecast, quantiles={0.1: forecast - 1, 0.9: forecast + 1})


def test_a_tables_gaps_reach_the_model_and_its_export_and_quantiles_are_scored():
    table = hourly()
    table.loc[[100, 380, 390, 391], "load"] = np.nan
    train = af.TrainConfig(loss="pinball", select_by="pinball", max_steps=1)
    forecaster = af.Forecaster(
        8, context=28, model=config_for(Counting)(), train=train, verbose=False
    )
    rows = forecaster.fit(table).predict(table)
    known = table["load"].dropna()
    mean, deviation = known[:278].mean(), np.std(known[:278])
    np.testing.assert_allclose(rows["forecast"], mean + 3 * deviation, rtol=1e-6)
    inputs = forecaster.inputs(table)
    assert np.flatnonzero(~inputs.observed).tolist() == [8, 18, 19]
    assert af.interop.export(forecaster.model).call(*vars(inputs).values())["q_0.9"].max() == 4

    validation = np.lib.stride_tricks.sliding_window_view((known[278:317] - mean) / deviation, 8)
    errors = {q: validation - shift for q, shift in [(0.1, -1), (0.5, 0), (0.9, 1)]}
    pinball = np.mean([np.maximum(q * e, (q - 1) * e) for q, e in errors.items()])
    assert forecaster.results["validation"]["pinball"] == pytest.approx(pinball, rel=1e-5)
