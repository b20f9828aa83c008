"""Ten steps under a plain jit on one device: what every other layout must agree with."""

import jax
import numpy as np
import pytest
from flax import nnx

import autoformer_jax as af
from tests.samples import TINY_RUN, changed, forward, metrics

# The default width and learning rate. At width 4, rounding alone passes 1e-5: reversing the rows
# of each batch moves a forecast by 2e-5 on one device.
TWO_EPOCHS = changed(
    TINY_RUN, model={"d_model": 16, "d_ff": 32, "dropout": 0.0}, train={"learning_rate": 3e-3}
)
TEN_STEPS = changed(TWO_EPOCHS, train={"max_steps": 10})


class Reference:
    def __init__(self, dataset):
        self.dataset = dataset
        self.model = af.Autoformer(TEN_STEPS.model, dataset.shapes, rngs=nnx.Rngs(0))
        loader = af.data.shuffled_origins(dataset.splits.train, batch_size=32, epochs=2, seed=0)
        self.batches = [dataset.windows(loader[step]) for step in range(10)]
        self.update = jax.jit(self.make_update())

    def make_update(self, **options):
        return af.training.make_update(self.model, TEN_STEPS.train, steps_per_epoch=12, **options)

    def steps(self, dropout=0.0):
        """The losses, and the last state."""
        hyperparams = af.training.Hyperparams(learning_rate=3e-3, weight_decay=0.0, dropout=dropout)
        state, losses = af.training.initial_state(self.model), []
        for batch in self.batches:
            state, loss = self.update(state, batch, hyperparams)
            losses.append(float(loss))
        return losses, state

    def forecasts(self, params):
        model = af.training.with_params(self.model, jax.device_get(params))
        return forward(model, self.dataset.windows(self.dataset.splits.test).inputs).forecast

    def assert_same_run(self, folder, results, dropout=0.0):
        losses, state = self.steps(dropout)
        assert metrics(folder)[0]["train_loss"] == pytest.approx(np.mean(losses), abs=1e-5)
        expected = self.forecasts(state.params)
        found = self.forecasts(af.training.params_of(af.runs.load_model(folder)))
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)
        truth = self.dataset.windows(self.dataset.splits.test).target
        assert (results["validation"]["windows"], results["test"]["windows"]) == (53, 113)
        assert results["test"]["mse"] == pytest.approx(
            float(np.mean((expected - truth) ** 2)), abs=1e-5
        )
