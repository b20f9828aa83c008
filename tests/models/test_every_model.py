"""What each model must do, whatever is inside it."""

import dataclasses

import jax
import numpy as np
import pytest
from flax import nnx

import autoformer_jax as af
from autoformer_jax.models.registry import CONFIGS, as_model
from tests import oracle
from tests.samples import TINY_RUN, changed, forward, random_inputs

SHAPES = af.Shapes(context=21, horizon=7, channels=3, marks=4, targets=(2, 0))
SMALL = af.models.TransformerConfig(d_model=8, d_ff=8, encoder_layers=2, heads=2)


@pytest.fixture(params=CONFIGS)
def config(request):
    return as_model(request.param, SMALL)


def test_the_parts_sum_to_a_forecast_that_owes_nothing_to_its_batch(config):
    model, inputs = config.build(SHAPES, rngs=nnx.Rngs(0)), random_inputs(SHAPES)
    out = forward(model, inputs)
    assert out.forecast.shape == (3, 7, 2)
    np.testing.assert_allclose(out.trend + out.seasonal, out.forecast, atol=1e-6)
    exported = af.interop.export(model)
    alone = exported.call(*(array[1:2] for array in vars(inputs).values()))["forecast"]
    np.testing.assert_allclose(alone[0], out.forecast[1], atol=1e-5)
    with pytest.raises(AssertionError, match="Chex"):
        model(dataclasses.replace(inputs, history=inputs.history[:, 1:]))


def test_a_run_learns_and_loads_again(config, tmp_path):
    run = changed(dataclasses.replace(TINY_RUN, model=config), train={"steps_per_epoch": 200})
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
