"""The model against numbers that the authors' PyTorch code computed."""

import dataclasses
import itertools
import json

import jax
import numpy as np
import pytest

import autoformer_jax as af
from autoformer_jax.interop.pytorch import REFERENCE
from tests.samples import FIXTURES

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
        path = REFERENCE if case == REFERENCE.stem else FIXTURES / "reference" / f"{case}.npz"
        self.arrays = dict(np.load(path))
        self.args = json.loads(str(self.arrays["config"]))
        self.dtype = dtype
        self.model = af.interop.from_torch(self.group("weights"), self.args)
        names = ("history", "history_marks", "future_marks")
        self.batch = af.data.Batch(
            inputs=af.Inputs(**{name: self.arrays[name].astype(dtype) for name in names}),
            target=self.arrays["target"].astype(dtype),
        )

    def compute(self):
        """Takes four steps. One program gives all that is checked, since compiling takes long."""
        model, paper = self.model, af.Config.paper("ETTh1").train
        config = dataclasses.replace(paper, learning_rate=1e-3, schedule="constant")
        update = af.training.make_update(model, config, steps_per_epoch=1)
        hyperparams = af.training.Hyperparams.from_configs(model.config, config)

        @jax.jit
        def step(state, batch):
            current = af.training.with_params(model, state.params)
            outputs = current(batch.inputs), current(batch.inputs, training=True)
            return outputs, *update(state, batch, hyperparams)

        first = jax.device_get(af.training.initial_state(model))
        (self.evaluated, self.trained), state, loss = jax.device_get(step(first, self.batch))
        # After one step, Adam's first moment is a tenth of the gradient.
        self.gradients = jax.tree.map(lambda x: 10 * x, state.optimizer_state["adam"].mu)
        self.losses = [loss]
        for _ in range(3):
            _, state, loss = jax.device_get(step(state, self.batch))
            self.losses.append(loss)
        return self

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


@pytest.fixture(scope="module", params=list(itertools.product(CASES, TOLERANCES)), ids="-".join)
def reference(request):
    case, dtype = request.param
    with jax.enable_x64(dtype == "float64"):
        return Reference(case, dtype).compute()


def test_forecast_and_lags(reference):
    out = reference.evaluated
    reference.assert_close(out.forecast, reference.arrays["eval_output"])
    assert len(out.lags) == len(reference.group("eval_lags"))
    for block, lags in enumerate(out.lags):
        np.testing.assert_array_equal(lags, reference.arrays[f"eval_lags/{block}"])


def test_training_forecast_and_gradients(reference):
    reference.assert_close(reference.trained.forecast, reference.arrays["train_output"])

    # Gradients have the weights' layout, so the same loader brings them to ours.
    gradients, theirs = reference.gradients, reference.group("gradients")
    with jax.enable_x64(reference.dtype == "float64"):
        expected = af.interop.from_torch(reference.group("weights") | theirs, reference.args)
    expected = dict(jax.tree.leaves_with_path(af.training.params_of(expected)))
    assert len(expected) == len(theirs) == len(jax.tree.leaves(gradients))
    for path, gradient in jax.tree.leaves_with_path(gradients):
        reference.assert_close(gradient, expected[path], jax.tree_util.keystr(path))


def test_adam_losses(reference):
    reference.assert_close(np.array(reference.losses), reference.arrays["adam_losses"])
