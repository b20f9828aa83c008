"""What each model must do, whatever is inside it."""

import dataclasses

import jax
import numpy as np
import pytest
from flax import nnx

import autoformer_jax as af
from autoformer_jax.interop.exporting import input_names
from autoformer_jax.models.registry import CONFIGS, as_model
from autoformer_jax.training.prediction import with_mask
from tests import oracle
from tests.samples import TINY_RUN, changed, forward, random_inputs, shaken

pytestmark = pytest.mark.usefixtures("no_run_plots")

SHAPES = af.Shapes(context=21, horizon=7, channels=3, marks=4, targets=(2, 0))
SMALL = af.models.TransformerConfig(d_model=8, d_ff=8, encoder_layers=2, heads=2)
SLOW = ("pretrained", "patchtst", "itransformer")


@pytest.fixture(
    params=[
        pytest.param(name, marks=[pytest.mark.slow] if name in SLOW else [])
        for name in CONFIGS
        if CONFIGS[name].__module__.startswith("autoformer_jax.") and name != "zero_shot"
    ]
)
def config(request):
    return as_model(request.param, SMALL)


def trend_by_hand(model, inputs, forecast):
    history = inputs.history[..., [2, 0]]
    match model.config.name:
        case "autoformer":
            return oracle.moving_average(np.concatenate([history, forecast], axis=1), 25)[:, 21:]
        case "dlinear":
            weights, trend = (
                af.training.params_of(model)["trend"],
                oracle.moving_average(history, 25),
            )
            return np.einsum("bsc,sh->bhc", trend, weights["kernel"]) + weights["bias"][:, None]
        case "line":
            return history.mean(axis=1, keepdims=True).repeat(7, axis=1)
        case "transformer" | "informer" | "patchtst" | "itransformer":
            return forecast
        case "pretrained":  # Its seasonal part is a learned mix, which tests/pretrained checks.
            return forecast - np.asarray(forward(model, inputs).seasonal)


def test_a_forecast_has_its_models_trend_and_owes_nothing_to_its_batch(config):
    model, inputs = config.build(SHAPES, rngs=nnx.Rngs(0)), random_inputs(SHAPES)
    extra = SHAPES.of_extra_inputs(config.needs).items()
    inputs = dataclasses.replace(inputs, **{k: np.zeros((3, *x), dtype) for k, (x, dtype) in extra})
    # The others start with weights of 0 in places, which would hide what lies behind them.
    model = model if config.name == "pretrained" else shaken(model)
    out = jax.device_get(forward(model, inputs))
    assert out.forecast.shape == (3, 7, 2)
    trend = trend_by_hand(model, inputs, out.forecast)
    np.testing.assert_allclose(out.trend, trend, atol=1e-6)
    np.testing.assert_allclose(out.seasonal, out.forecast - trend, atol=1e-6)
    exported, inputs = af.interop.export(model), with_mask(inputs)
    alone = exported.call(*(getattr(inputs, name)[1:2] for name in input_names(model)))["forecast"]
    np.testing.assert_allclose(alone[0], out.forecast[1], atol=1e-5)
    with pytest.raises(AssertionError, match="Chex"):
        model(dataclasses.replace(inputs, history=inputs.history[:, 1:]))


def test_a_run_learns_and_loads_again(config, tmp_path):
    # The others' rate would wreck the shipped weights, and leave the outcome to rounding.
    tuning = {"loss": "pinball", "learning_rate": 2e-4} if config.name == "pretrained" else {}
    train = {"steps_per_epoch": 48} | tuning
    # The pretrained model finds a period in each window, which must hold some cycles.
    data = {"context": 96} if config.name == "pretrained" else {}
    run = changed(dataclasses.replace(TINY_RUN, model=config), train=train, data=data)
    results = af.runs.train(run, tmp_path)
    assert results["test"]["mse"] < 0.8 * results["test"]["baselines"]["repeat_last"]["mse"]
    assert af.runs.train(run, tmp_path) == results
    assert af.runs.evaluate(tmp_path)["test"] == results["test"]
    assert af.runs.load_model(tmp_path).config == config


def test_dlinear_adds_a_map_of_each_part():
    model = af.models.DLinearConfig(window=5).build(SHAPES, rngs=nnx.Rngs(0))
    inputs, params = random_inputs(SHAPES), jax.tree.map(np.array, af.training.params_of(model))
    history = inputs.history[..., [2, 0]]
    trend = oracle.moving_average(history, 5)
    expected = sum(
        np.einsum("bsc,sh->bhc", part, params[name]["kernel"]) + params[name]["bias"][:, None]
        for name, part in [("trend", trend), ("seasonal", history - trend)]
    )
    np.testing.assert_allclose(forward(model, inputs).forecast, expected, atol=1e-5)
