"""Any model as a candidate: what it is shown, what it borrows, and when it drops out."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import nnx

import autoformer_jax as af
from autoformer_jax.models.blend.model import with_buffers
from autoformer_jax.models.zero_shot.model import Pretrained
from autoformer_jax.runs import held_out
from autoformer_jax.runs.stored_config import from_json, to_json
from autoformer_jax.training.prediction import all_forecasts, forget_traced_models, joined
from autoformer_jax.training.sharding import DeviceMesh
from tests.extending.own import PlainConfig, config_class
from tests.samples import noise
from tests.tables import hourly, load

BlendConfig = af.models.BlendConfig
SHAPES = af.Shapes(context=32, horizon=2, channels=1, marks=0)


@config_class
class ShiftConfig(af.models.ModelConfig):
    """Forecasts the last value plus ``shift``."""

    name: str = "shift"
    shift: float = 0.0

    def build(self, shapes, *, rngs):
        return Shift(self, shapes)


@config_class
class MaskedConfig(ShiftConfig):
    name: str = "masked"
    needs = af.models.Needs(least_history=3)


class Shift(af.models.Model):
    def __init__(self, config, shapes):
        self.config, self.shapes = config, shapes

    def forward(self, inputs, options):
        last = inputs.history[:, -1:, :1].repeat(self.shapes.horizon, axis=1)
        return af.Outputs(forecast=last + self.config.shift)


@pytest.fixture
def mixed(monkeypatch):
    """Mixes the last value (25%), that plus 4 (25%) and that plus 8 (50%), with a band of 2."""

    def forward(self, inputs, options):
        last = inputs.history[:, -1:].repeat(2, axis=1)
        quantiles, extras = {0.1: last - 1, 0.9: last + 1}, {"has_floor": jnp.zeros((1, 1), bool)}
        return af.Outputs(forecast=last, quantiles=quantiles, extras=extras)

    def mix(history, shift=8.0, deviations=(0, np.inf)):
        candidates = MaskedConfig(shift=4.0), ShiftConfig(shift=shift)
        blend = BlendConfig(candidates=candidates, whole_context=8).build(SHAPES, rngs=nnx.Rngs(0))
        blend.shares[...] = jnp.array([0.25, 0.25, 0.5])
        blend.deviations[...] = blend.deviations[...].at[2].set(jnp.array(deviations))
        marks = {"history_marks": np.zeros((32, 0)), "future_marks": np.zeros((2, 0))}
        outputs = jax.jit(lambda x: blend(af.Inputs(history=x[:, None], **marks)))(history)
        np.testing.assert_allclose(outputs.quantiles[0.9] - outputs.forecast, 1, atol=1e-4)
        return outputs.forecast[0, 0] - history[~np.isnan(history)][-1]

    monkeypatch.setattr(Pretrained, "forward", forward)
    return mix


@pytest.mark.parametrize(
    ("gaps", "added"),
    [
        (np.s_[:0], 5),
        (np.s_[26:30], 5),
        (np.s_[25:30], 2),  # Over half of the whole context is missing.
        (np.s_[31:], 2),  # Its last row is.
        (np.s_[:25], 2),  # The series is shorter than it.
        (np.s_[:30], 0),  # It is shorter than the other's least history too.
    ],
)
def test_a_candidate_without_its_history_drops_out_and_the_rest_share_its_weight(
    mixed, gaps, added
):
    history = 100 + noise(32)
    history[gaps] = np.nan
    assert mixed(history) == pytest.approx(added, abs=1e-3)


def test_so_does_one_whose_forecast_is_not_finite_or_whose_training_had_no_such_window(mixed):
    assert mixed(100 + noise(32), shift=np.inf) == pytest.approx(2, abs=1e-3)
    for size, added in ((1, 5), (0.01, 2), (100, 2)):
        history = 1000 + size * noise(32)
        assert mixed(history, deviations=(0.2, 3)) == pytest.approx(added, abs=1e-3)


def test_candidates_are_named_stored_and_restored_as_they_were_given():
    given = "linear", ShiftConfig(), "dlinear", ShiftConfig(shift=1.0), af.models.PretrainedConfig()
    config = af.Config(model=BlendConfig(candidates=given))
    assert list(config.model.members) == ["pretrained", "linear", "shift", "dlinear", "shift_4"]
    assert from_json(to_json(config)).model == config.model
    assert not config.model.is_built_in
    assert BlendConfig(candidates=("recipe", "dlinear")).is_built_in


@pytest.mark.parametrize(
    ("candidate", "message"),
    [(BlendConfig(), "single models"), (af.AutoformerConfig.paper(), "cycles"), (3, "config")],
)
def test_what_cannot_be_a_candidate_is_refused(candidate, message):
    with pytest.raises(af.UserError, match=message):
        BlendConfig(candidates=[candidate])


@pytest.mark.slow
def test_a_candidate_that_knows_better_wins_and_is_refitted_updated_and_resumed(tmp_path):
    """A tenth-order recursion has no period to find, and a linear map forecasts it exactly."""
    values = noise(1500).astype(float)
    for row in range(10, 1500):
        values[row] = -0.95 * values[row - 10] + 0.3 * values[row]
    table = hourly(1500).assign(load=500 + values)
    model = BlendConfig(candidates=(PlainConfig(), "line"), whole_context=12)
    options = {"context": 64, "model": model, "verbose": False}
    train = af.TrainConfig(epochs=4, learning_rate=0.02)
    forecaster = af.Forecaster(4, train=train, **options).fit(table[:1300], workdir=tmp_path)
    losses = {name: own["loss"] for name, own in forecaster.results["candidates"].items()}
    assert max(losses["plain"], losses["line"]) < losses["pretrained"]
    assert forecaster.model.chosen["pretrained"] < 0.4
    again = af.Forecaster(4, train=train, **options).fit(table[:1300], workdir=tmp_path)
    pd.testing.assert_frame_equal(again.predict(table), forecaster.predict(table))

    scores = forecaster.update(table[:1400]).backtest(table).scores.iloc[0]
    assert scores["mae"] < 1.25 * 0.3 * np.sqrt(2 / np.pi)
    assert 0.7 < scores["coverage_80"] < 0.9
    changed = dataclasses.replace(model, candidates=(PlainConfig(gain=2.0), "line"))
    with pytest.raises(af.UserError, match=r"model\.candidates"):
        af.Forecaster(4, train=train, **options | {"model": changed}).fit(
            table[:1300], workdir=tmp_path
        )


def test_a_candidate_is_trained_by_its_own_settings_under_the_users(monkeypatch):
    @config_class
    class SlowConfig(PlainConfig):
        name: str = "slow"

        @property
        def usual_training(self):
            return {"learning_rate": 0.02, "epochs": 20}

    def stop(run, _):
        train = run.config.train
        raise af.UserError(f"{train.learning_rate} {train.epochs} {run.model.shapes.context}")

    monkeypatch.setattr("autoformer_jax.runs.blending.steps_in_memory", stop)
    model = BlendConfig(candidates=[SlowConfig()], whole_context=200)
    with pytest.raises(af.UserError, match=r"^0\.02 3 32$"):
        af.Forecaster(4, context=32, model=model, train=af.TrainConfig(epochs=3)).fit(hourly())


@pytest.mark.slow
def test_a_candidate_that_is_not_winning_stops_halfway_and_no_window_is_forecast_twice(monkeypatch):
    """At this rate it stays at its random start."""
    forecasts, windows = held_out.forecasts, []

    def counted(model, dataset, origins, *others):
        windows.extend(origins)
        return forecasts(model, dataset, origins, *others)

    monkeypatch.setattr(held_out, "forecasts", counted)
    model = BlendConfig(candidates=(PlainConfig(),), whole_context=12)
    train = af.TrainConfig(epochs=2, steps_per_epoch=64, learning_rate=1e-9)
    forecaster = af.Forecaster(4, context=64, model=model, train=train, verbose=False)
    results = forecaster.fit(hourly(300)).results
    assert (results["candidates"]["plain"]["steps"], results["stopped_by"]) == (64, "pruned")
    assert len(windows) == results["validation"]["windows"] + results["test"]["windows"]


def test_weighing_stored_candidates_gives_what_the_blend_computes(mixed):
    dataset = load(hourly(200), BlendConfig().needs, context=32, horizon=2)
    candidates = MaskedConfig(shift=4.0), ShiftConfig(shift=np.nan), ShiftConfig(shift=-1.0)
    blend = BlendConfig(candidates=candidates).build(dataset.shapes, rngs=nnx.Rngs(0))
    mesh, origins = DeviceMesh.of(), np.array([2, 50, 120])
    kept = held_out.HeldOutForecasts(dataset, 2, mesh)
    for shares in (0.1, 0.5, 0.2, 0.2), (0, 0.5, 0, 0.5):
        own = with_buffers(blend, shares=np.array(shares))
        expected = all_forecasts(own, dataset, origins, 2, mesh)
        found = joined([part.outputs for part in kept.of(own, origins)])
        np.testing.assert_allclose(found.quantiles[0.9], expected.quantiles[0.9], atol=1e-5)
    forget_traced_models()
