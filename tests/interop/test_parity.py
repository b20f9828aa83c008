"""The model against numbers that the authors' PyTorch code computed."""

import dataclasses
import json

import jax
import numpy as np
import pytest

import autoformer_jax as af
from tests.samples import FIXTURES, forward

CASES = [
    "equal_lengths",
    "fixed_embedding",
    "learned_embedding",
    "long_decoder",
    "short_decoder_odd",
    "transformer",
]
TOLERANCES = {"float64": 1e-6, "float32": 1e-4}


class Reference:
    def __init__(self, case, dtype):
        self.arrays = dict(np.load(FIXTURES / "reference" / f"{case}.npz"))
        self.args = json.loads(str(self.arrays["config"]))
        self.dtype = dtype
        self.model = af.interop.from_torch(self.group("weights"), self.args)
        names = ("history", "history_marks", "future_marks")
        self.batch = af.data.Batch(
            inputs=af.Inputs(**{name: self.arrays[name].astype(dtype) for name in names}),
            target=self.arrays["target"].astype(dtype),
        )

    def group(self, prefix):
        return {
            name.removeprefix(f"{prefix}/"): array.astype(self.dtype)
            for name, array in self.arrays.items()
            if name.startswith(f"{prefix}/")
        }

    def assert_close(self, actual, expected, name=""):
        assert actual.dtype == self.dtype
        assert actual.shape == expected.shape
        # Absolute, because some gradients are zero in exact arithmetic.
        np.testing.assert_allclose(
            actual, expected, rtol=0, atol=TOLERANCES[self.dtype], err_msg=name
        )


@pytest.fixture(params=[(case, dtype) for case in CASES for dtype in TOLERANCES], ids="-".join)
def reference(request):
    case, dtype = request.param
    with jax.enable_x64(dtype == "float64"):
        yield Reference(case, dtype)


def test_forecast_and_lags(reference):
    out = forward(reference.model, reference.batch.inputs)
    reference.assert_close(out.forecast, reference.arrays["eval_output"])
    assert len(out.lags) == len(reference.group("eval_lags"))
    for block, lags in enumerate(out.lags):
        np.testing.assert_array_equal(lags, reference.arrays[f"eval_lags/{block}"])


def test_training_forecast_and_gradients(reference):
    model, batch = reference.model, reference.batch

    def loss(params):
        forecast = af.training.with_params(model, params)(batch.inputs, training=True).forecast
        return ((forecast - batch.target) ** 2).mean(), forecast

    gradients, forecast = jax.jit(jax.grad(loss, has_aux=True))(af.training.params_of(model))
    reference.assert_close(forecast, reference.arrays["train_output"])

    # Gradients have the weights' layout, so the same loader brings them to ours.
    theirs = reference.group("gradients")
    expected = af.interop.from_torch(reference.group("weights") | theirs, reference.args)
    expected = dict(jax.tree.leaves_with_path(af.training.params_of(expected)))
    assert len(expected) == len(theirs) == len(jax.tree.leaves(gradients))
    for path, gradient in jax.tree.leaves_with_path(gradients):
        reference.assert_close(gradient, expected[path], jax.tree_util.keystr(path))


def test_adam_losses(reference):
    model = reference.model
    config = dataclasses.replace(
        af.Config.paper("ETTh1").train, learning_rate=1e-3, schedule="constant"
    )
    update = jax.jit(af.training.make_update(model, config, steps_per_epoch=1))
    hyperparams = af.training.Hyperparams.from_configs(model.config, config)
    state, losses = af.training.initial_state(model), []
    for _ in range(4):
        state, loss = update(state, reference.batch, hyperparams)
        losses.append(loss)
    reference.assert_close(np.array(losses), reference.arrays["adam_losses"])
