import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import autoformer_jax as af
from autoformer_jax.training import params_of, with_params
from tests.samples import forward, random_inputs, tiny_model

SHAPES = af.Shapes(context=24, horizon=7, channels=3, marks=4)


@jax.jit
def train_forward(model, inputs, key, rate):
    return model(inputs, training=True, key=key, dropout=rate)


@jax.jit
def gradients(model, inputs):
    def loss(params):
        return jnp.abs(with_params(model, params)(inputs).forecast - 1).mean()

    return jax.grad(loss)(params_of(model))


def test_returns_the_parts_and_each_blocks_lags():
    model = tiny_model(SHAPES, encoder_layers=2, factor=3, window=24)
    out = forward(model, inputs := random_inputs(SHAPES))
    assert out.forecast.shape == (3, 7, 3)
    # Equation 4: each part is what is left of the forecast without the other's projection.
    no_season, no_trend = params_of(model), params_of(model)
    no_season["projection"] = jax.tree.map(np.zeros_like, no_season["projection"])
    no_trend["decoder"][0]["trend_projection"]["kernel"] *= 0
    trend, rest = (forward(with_params(model, p), inputs).forecast for p in (no_season, no_trend))
    mean = inputs.history.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(out.trend, trend, atol=1e-6)
    np.testing.assert_allclose(out.seasonal, rest - mean, atol=1e-6)
    # 3 ln 24 = 9.5 in the encoder, and 3 ln (12 + 7) = 8.8 in the decoder.
    assert [lags.shape for lags in out.lags] == [(3, 9), (3, 9), (3, 8), (3, 8)]
    for weights in out.weights:
        np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-6)


def test_overlap_zero_leaves_the_decoder_the_horizon():
    out = forward(tiny_model(SHAPES, overlap=0, factor=100), random_inputs(SHAPES))
    assert out.forecast.shape == (3, 7, 3)
    assert sorted(out.lags[-1][0].tolist()) == list(range(7))


def test_overlap_beyond_the_context_is_refused():
    with pytest.raises(af.UserError, match="overlap is 30, but the context is 24"):
        tiny_model(SHAPES, overlap=30)


@pytest.mark.parametrize("targets", [(1,), (2, 0)])
def test_with_no_weights_each_target_gets_its_own_mean(targets):
    shapes = dataclasses.replace(SHAPES, targets=targets)
    model, inputs = jax.tree.map(jnp.zeros_like, tiny_model(shapes)), random_inputs(shapes)
    means = inputs.history.mean(axis=1, keepdims=True)[..., list(targets)]
    np.testing.assert_allclose(forward(model, inputs).forecast, means.repeat(7, 1), atol=1e-6)


def test_maps_by_token_are_the_circular_ones_middle_taps():
    stepwise, circular = tiny_model(SHAPES, circular=False), tiny_model(SHAPES)
    params, inputs = params_of(stepwise), random_inputs(SHAPES)
    embeddings = [params[f"{stack}_embedding"]["values"] for stack in ("encoder", "decoder")]
    for weights in (params["decoder"][0]["trend_projection"], *embeddings):
        weights["kernel"] = np.pad(weights["kernel"][None], [(1, 1), (0, 0), (0, 0)])
    expected = forward(with_params(circular, params), inputs).forecast
    np.testing.assert_allclose(forward(stepwise, inputs).forecast, expected, atol=1e-5)


def test_a_forecast_does_not_depend_on_its_batch():
    model, inputs = tiny_model(SHAPES), random_inputs(SHAPES)
    alone = forward(model, jax.tree.map(lambda x: x[1:2], inputs))
    np.testing.assert_allclose(alone.forecast[0], forward(model, inputs).forecast[1], atol=1e-5)


def test_bfloat16_at_length_192():
    shapes = dataclasses.replace(SHAPES, context=192, horizon=96)
    model, inputs = tiny_model(shapes, d_model=16), random_inputs(shapes)
    out = forward(*jax.tree.map(lambda x: x.astype(jnp.bfloat16), (model, inputs)))
    assert out.forecast.dtype == jnp.bfloat16
    assert out.weights[0].dtype == jnp.float32
    assert np.abs(np.float32(out.forecast) - forward(model, inputs).forecast).mean() < 0.02


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda x: x * np.float32([0, 1, 1]), id="a channel of zeros"),
        pytest.param(lambda x: x * np.float32([0, 1, 1]) + 5, id="a constant channel"),
        pytest.param(np.zeros_like, id="all zeros"),
        pytest.param(lambda x: 1e9 + 1e3 * x, id="near 1e9"),
        pytest.param(lambda x: 1e9 * x, id="spread over 1e9"),
    ],
)
def test_forecasts_and_gradients_stay_finite(spoil):
    model, inputs = tiny_model(SHAPES), random_inputs(SHAPES)
    inputs = dataclasses.replace(inputs, history=spoil(inputs.history))
    for array in jax.tree.leaves((forward(model, inputs), gradients(model, inputs))):
        assert np.isfinite(array).all()


def test_training_shares_lags_and_drops_by_the_key():
    model, inputs = tiny_model(SHAPES), random_inputs(SHAPES)

    def run(seed, rate):
        return train_forward(model, inputs, jax.random.key(seed), rate)

    assert all(len(np.unique(lags, axis=0)) == 1 for lags in run(0, 0.5).lags)
    np.testing.assert_array_equal(run(0, 0.5).forecast, run(0, 0.5).forecast)
    np.testing.assert_array_equal(run(0, 0.0).forecast, run(1, 0.0).forecast)
    assert not np.allclose(run(0, 0.5).forecast, run(1, 0.5).forecast, atol=0.01)
    with pytest.raises(af.UserError, match="needs a key"):
        model(inputs, training=True)


def test_vmap_over_weights():
    models, inputs = [tiny_model(SHAPES, seed) for seed in (0, 1)], random_inputs(SHAPES)
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *models)
    together = jax.vmap(forward, in_axes=(0, None))(stacked, inputs).forecast
    for model, forecast in zip(models, together, strict=True):
        np.testing.assert_allclose(forecast, forward(model, inputs).forecast, atol=1e-5)


def test_weights_start_as_pytorchs_do():
    config = af.AutoformerConfig.paper(d_model=256, d_ff=64, encoder_layers=1, embedding="learned")
    params = params_of(af.Autoformer(config, SHAPES, rngs=nnx.Rngs(0)))
    for array, fan_in in [
        (params["encoder"][0]["correlation"]["query"]["kernel"], 256),
        (params["encoder"][0]["correlation"]["query"]["bias"], 256),
        (params["encoder"][0]["feed_forward"]["contract"]["kernel"], 64),
        (params["decoder"][0]["trend_projection"]["kernel"], 3 * 256),
    ]:
        assert 0.95 < np.abs(array).max() * np.sqrt(fan_in) <= 1
    embedding = params["encoder_embedding"]
    assert np.std(embedding["values"]["kernel"]) == pytest.approx(np.sqrt(2 / 9), rel=0.05)
    assert np.std(embedding["marks"]["hour"]) == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize("field", ["history", "history_marks", "future_marks"])
def test_refuses_inputs_of_another_shape(field):
    inputs = random_inputs(SHAPES)
    with pytest.raises(AssertionError, match="Chex"):
        tiny_model(SHAPES)(dataclasses.replace(inputs, **{field: getattr(inputs, field)[..., 1:]}))
