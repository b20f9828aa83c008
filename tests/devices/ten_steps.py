"""Ten steps under a plain jit on one device: what every other layout must agree with."""

import dataclasses

import jax
import numpy as np
import pytest

import autoformer_jax as af
from autoformer_jax.runs.preparation import build_model
from tests.samples import DEFAULT_RUN, TINY_RUN, changed, forward, metrics

# For runs in float64, whose rounding is far below this on any CPU.
LIMIT = 1e-10
PAPER_STEPS = changed(
    TINY_RUN,
    model={"d_model": 16, "d_ff": 32, "dropout": 0.0},
    train={"learning_rate": 3e-3, "max_steps": 10},
)
# Each target is a sequence of its own in the network, so its batch is not the windows'.
DEFAULT_STEPS = changed(
    DEFAULT_RUN,
    data={"name": "weather", "rows": None, "targets": ("c2", "c0")},
    train={"max_steps": 10},
)
TEN_STEPS = {"paper": PAPER_STEPS, "default": DEFAULT_STEPS}


class Reference:
    def __init__(self, config):
        self.config = config
        self.dataset = dataset = af.data.load_dataset(config.data, marks=config.model.marks)
        self.model = build_model(config.model, dataset.shapes)
        loader = af.data.shuffled_origins(dataset.splits.train, batch_size=32, epochs=2, seed=0)
        self.batches = [dataset.windows(loader[step]) for step in range(10)]
        self.test = dataset.host_windows(np.array(dataset.splits.test))
        self.hyperparams = af.training.Hyperparams(
            learning_rate=3e-3, weight_decay=0.0, dropout=config.model.dropout
        )
        self.update = jax.jit(self.make_update())

    def make_update(self, **options):
        return af.training.make_update(self.model, self.config.train, steps_per_epoch=12, **options)

    def steps(self, **changes):
        """The losses, and the last state."""
        hyperparams = dataclasses.replace(self.hyperparams, **changes)
        state, losses = af.training.initial_state(self.model), []
        for batch in self.batches:
            state, loss = self.update(state, batch, hyperparams)
            losses.append(float(loss))
        return losses, state

    def forecasts(self, params):
        model = af.training.with_params(self.model, jax.device_get(params))
        return forward(model, self.test.inputs).forecast

    def assert_same_run(self, folder, results, **changes):
        losses, state = self.steps(**changes)
        assert metrics(folder)[0]["train_loss"] == pytest.approx(np.mean(losses), abs=LIMIT)
        expected = self.forecasts(state.params)
        found = self.forecasts(af.training.params_of(af.runs.load_model(folder)))
        np.testing.assert_allclose(found, expected, rtol=0, atol=LIMIT)
        truth = self.test.target
        assert (results["validation"]["windows"], results["test"]["windows"]) == (53, 113)
        assert results["test"]["mse"] == pytest.approx(
            float(np.mean((expected - truth) ** 2)), abs=LIMIT
        )
